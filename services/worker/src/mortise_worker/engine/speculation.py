"""Speculative decoding by prompt lookup: a reply's next tokens are guessed from where its last few came before.

A guess only saves steps. Every token is still sampled from the model's own logits, and compared with it afterwards.
JSON's layout is so seldom guessed wrong that it is worth drafting in a full batch, where other guesses are not.
"""

import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np

from mortise_grammar.index import DEAD, FsmIndex
from mortise_grammar.refusals import may_cut_a_value
from mortise_model.reply import allows
from mortise_worker.engine.chunks import Chunk, Mask

# Runs of tokens. Logits are needed after the last token of each, and the grammar forces the others.
Draft = list[list[int]]

# The length of the match, and the most tokens guessed on the strength of it.
_TRUST = [(3, 15), (2, 5), (1, 3)]
# The latest match may go on with a token that the grammar does not allow here.
_MOST_MATCHES = 8
_TOKEN_BYTES = array("I").itemsize
# What stands between a key and its value, or a string and the next key.
_LAYOUT = re.compile(rb'"[:,]?\s*"?|\s+"?')
# How far back the model's layout is looked for, in tokens.
_LAYOUT_MEMORY = 32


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


class PromptLookup:
    """Drafts for one reply. `tokens` is the prompt and the reply so far, a list that its owner only adds to."""

    def __init__(self, tokens: list[int], token_bytes: Sequence[bytes], watched: bool = False) -> None:
        self._tokens = tokens
        self._token_bytes = token_bytes
        self._watched = watched
        # The tokens as bytes, for their fast search.
        self._history = bytearray()

    def guess(self, most: int, allowed: Mask | None = None, guessed: Sequence[int] = ()) -> list[int]:
        """Guesses what follows the tokens and those already `guessed`."""
        tokens = self._tokens
        self._history += array("I", tokens[len(self._history) // _TOKEN_BYTES :])
        for length, trusted in _TRUST:
            for start in islice(self._after([*tokens[-length:], *guessed][-length:]), _MOST_MATCHES):
                if allowed is None or allows(allowed, tokens[start]):
                    # A match close behind means a loop, which is followed round again.
                    return list(islice(cycle(tokens[start : start + trusted]), min(most, trusted)))
        return []

    def guess_layout(self, allowed: Mask, guessed: Sequence[int] = ()) -> list[int]:
        """Guesses the next token if it is layout: the one that the lookup finds, or else the latest that is allowed."""
        if 2 * np.count_nonzero(allowed) > len(allowed):
            return []  # free text, which may end at any token
        likely = self.guess(1, allowed, guessed) or reversed(self._tokens[-_LAYOUT_MEMORY:])
        # Spaces that follow spaces would be guessed for as long as the grammar takes them.
        after_space = self._spelling((guessed or self._tokens)[-1]).isspace()
        for token in likely:
            spelling = self._spelling(token)
            if _LAYOUT.fullmatch(spelling) and not (after_space and spelling.isspace()) and allows(allowed, token):
                return [token]
        return []

    def draft_within(self, index: FsmIndex, state: int, most: int, most_unsure: int) -> Draft:
        """Drafts only what the grammar allows, and goes on through what it forces.

        In JSON that carries a draft from the space after a comma, which is the model's choice, over the next key. A
        draft that holds a guess at anything but layout has at most `most_unsure` tokens.
        """
        draft: Draft = []
        tokens: list[int] = []
        after_forced = False
        while len(tokens) < most:
            run = forced = index.forced(state)
            if not forced and not (run := self.guess_layout(allowed := index.mask(state), tokens)):
                most = max(len(tokens), min(most, most_unsure))
                run = self.guess(1, allowed, tokens) if len(tokens) < most else []
            run = run[: most - len(tokens)]
            for token in run:
                state = index.after(state, token)
            if not run or state == DEAD:
                break
            if forced and draft and (after_forced or not self._is_weighed(tokens, run)):
                draft[-1] += run
            else:
                draft.append(run)
            tokens += run
            after_forced = bool(forced)
        return draft

    def _spelling(self, token: int) -> bytes:
        """Gives a token's bytes, or none for an id that the model has and the tokenizer does not."""
        return self._token_bytes[token] if token < len(self._token_bytes) else b""

    def _is_weighed(self, guessed: list[int], forced: list[int]) -> bool:
        """Whether the watch for refused tokens will want the logits before this forced run."""
        written = b"".join(map(self._spelling, [*self._tokens[-1:], *guessed][-2:]))
        return self._watched and may_cut_a_value(written, self._spelling(forced[0]))

    def _after(self, ending: list[int]) -> Iterator[int]:
        """Yields the positions that follow these tokens in the history, the latest first."""
        wanted, end = array("I", ending).tobytes(), len(self._history) - _TOKEN_BYTES
        while (found := self._history.rfind(wanted, 0, end)) >= 0:
            if found % _TOKEN_BYTES == 0:
                yield found // _TOKEN_BYTES + len(ending)
            end = found + len(wanted) - 1
