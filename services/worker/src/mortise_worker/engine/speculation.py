"""Speculative decoding: drafts a reply's next tokens, so that one step can confirm several.

A draft only saves steps. Every token is still sampled from the model's own logits, and compared with it afterwards.
A draft follows the grammar, and goes on through what it forces. Each guess in it has a rough chance of being right, and
it ends where the chance of them all is no longer worth a token's arithmetic.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from time import thread_time
from typing import NamedTuple

from mortise_grammar.index import FsmCursor
from mortise_grammar.matchers import Cursor, GrammarError, Matcher
from mortise_grammar.refusals import may_cut_a_value
from mortise_grammar.spellings import Spellings
from mortise_model.reply import allows
from mortise_worker.engine.chunks import Chunk
from mortise_worker.engine.habits import Guess, Habits, is_free_text
from mortise_worker.engine.prompt_lookup import PromptLookup

# Runs of tokens. Logits are needed after the last token of each, and the grammar forces the others.
Draft = list[list[int]]

# The chance of a guess from the prompt, by the length of its match.
_MATCH_CHANCES = {1: 0.45, 2: 0.65, 3: 0.85}
_LAYOUT_CHANCE = 0.95
# A key's earlier value, such as the one in an example, is seldom its next one.
_NEW_VALUE_CHANCE = 0.15
# The least chance that is worth a token which the step has to spare, and one which makes the step longer.
_WORTH_A_SPARE_TOKEN = 0.17
_WORTH_ANY_TOKEN = 0.88
# The whole batch waits for a draft, and an ambiguous grammar's masks are slow. So a reply has an allowance of
# processor time for its drafts, which each step tops up.
_ALLOWANCE_SECONDS = 0.02
_SECONDS_PER_STEP = 0.003

# What stands between a key and its value, or a string and the next key.
_LAYOUT = re.compile(rb'"[:,]?\s*"?|\s+"?')
_COMMON_LAYOUT = (b'":', b' "')
_BEFORE_A_VALUE = re.compile(rb':\s*"?\Z')
# How far back the model's layout is looked for, in tokens.
_LAYOUT_MEMORY = 32


class _Run(NamedTuple):
    tokens: list[int]
    chance: float
    is_forced: bool = False


def with_draft(chunk: Chunk, draft: Draft) -> list[Chunk]:
    """Continues a chunk with a draft. A chunk gives logits only at its end, so a forced run begins a new one."""
    chunks = [chunk]
    for run in draft:
        last = chunks[-1]
        if len(run) == 1:
            chunks[-1] = Chunk(last.tokens + run, last.start, last.pages, last.outputs + 1, last.adapter)
        else:
            chunks.append(Chunk(run, last.end, last.pages, 1, last.adapter))
    return chunks


class Drafter:
    """Drafts for one reply. `tokens` is the prompt and the reply so far, a list that its owner only adds to."""

    def __init__(self, tokens: list[int], matcher: Matcher | None, habits: Habits, watched: bool) -> None:
        self._tokens = tokens
        self._matcher = matcher
        self._habits = habits
        self._watched = watched
        self._seconds_left = _ALLOWANCE_SECONDS
        self._lookup = PromptLookup(tokens, matcher.spellings if matcher else None)

    def draft(self, most: int, spare: int) -> Draft:
        """Drafts up to `most` tokens, or only up to the `spare` ones once it is no longer nearly sure of them."""
        self._seconds_left = min(self._seconds_left + _SECONDS_PER_STEP, _ALLOWANCE_SECONDS)
        if self._seconds_left <= 0:
            return []
        deadline = thread_time() + self._seconds_left
        draft = self._draft_until(deadline, most, spare)
        self._seconds_left = deadline - thread_time()
        return draft

    def note(self, token: int) -> None:
        """Learns from the token that the model has chosen, before the grammar moves on."""
        if self._matcher and (place := self._matcher.fsm_state):
            self._habits.note(*place, token)

    def _draft_until(self, deadline: float, most: int, spare: int) -> Draft:
        draft: Draft = []
        drafted: list[int] = []
        chance, was_forced = 1.0, False
        for run in self._runs_within(self._matcher, drafted) if self._matcher else self._free_runs(drafted):
            chance *= run.chance
            room = most if chance >= _WORTH_ANY_TOKEN else min(most, spare)
            if chance < _WORTH_A_SPARE_TOKEN or room <= len(drafted):
                break
            fitting = run.tokens[: room - len(drafted)]
            if run.is_forced and draft and (was_forced or not self._is_weighed(drafted, fitting)):
                draft[-1] += fitting
            else:
                draft.append(fitting)
            drafted += fitting
            if len(drafted) == room or thread_time() > deadline:
                break
            was_forced = run.is_forced
        return draft

    def _free_runs(self, drafted: list[int]) -> Iterator[_Run]:
        """Yields guesses for a reply that has no grammar. The caller adds each to `drafted`."""
        while match := next(self._lookup.matches(drafted), None):
            yield _Run([match.token], _MATCH_CHANCES[match.length])

    def _runs_within(self, matcher: Matcher, drafted: list[int]) -> Iterator[_Run]:
        """Yields what the grammar forces, and a guess wherever it does not. The caller adds each to `drafted`."""
        ahead = matcher.fork()
        # The reply itself may never come to a limit that a guess has met.
        with suppress(GrammarError):
            while True:
                run = _Run(ahead.forced(), 1, is_forced=True)
                if not run.tokens:
                    guess = self._guess(ahead, matcher.spellings, drafted)
                    if not guess or guess.token in matcher.spellings.end_tokens:
                        return
                    run = _Run([guess.token], guess.chance)
                yield run
                ahead.advance(run.tokens)

    def _guess(self, ahead: Cursor, spellings: Spellings, drafted: list[int]) -> Guess | None:
        """Guesses the model's choice: its habit here, or else its layout, or else what the prompt suggests."""
        if isinstance(ahead, FsmCursor) and (habit := self._habits.usual(ahead.state)):
            return habit
        allowed, written = ahead.mask(), self._lookup.text_of([*self._tokens[-2:], *drafted][-2:])
        match = next((match for match in self._lookup.matches(drafted) if allows(allowed, match.token)), None)
        if not is_free_text(allowed):
            for token in [match.token] if match else self._likely_layout(spellings):
                if allows(allowed, token) and _is_layout_after(written, spellings.of[token]):
                    return Guess(token, _LAYOUT_CHANCE)
        if not match:
            return None
        is_new_value = _BEFORE_A_VALUE.search(written)
        return Guess(match.token, _NEW_VALUE_CHANCE if is_new_value else _MATCH_CHANCES[match.length])

    def _likely_layout(self, spellings: Spellings) -> Iterator[int]:
        yield from reversed(self._tokens[-_LAYOUT_MEMORY:])
        for text in _COMMON_LAYOUT:
            yield from spellings.cover(text)[:1]

    def _is_weighed(self, drafted: list[int], forced: list[int]) -> bool:
        """Tells whether the watch for refused tokens will want the logits before this forced run."""
        if not self._watched:
            return False
        written = self._lookup.text_of([*self._tokens[-1:], *drafted][-2:])
        return may_cut_a_value(written, self._lookup.text_of(forced[:1]))


def _is_layout_after(written: bytes, spelling: bytes) -> bool:
    if spelling == b" ":
        return written.endswith((b":", b","))
    # Spaces that follow spaces would be guessed for as long as the grammar takes them.
    return bool(_LAYOUT.fullmatch(spelling)) and not (spelling.isspace() and written[-1:].isspace())
