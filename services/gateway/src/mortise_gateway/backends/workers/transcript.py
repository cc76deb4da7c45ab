"""Keeps the tokens of a reply, and where each stands in its text."""

import codecs
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from mortise_gateway.core.events import Spans, Token
from mortise_gateway.prompts.model import Model
from mortise_grammar.refusals import Refusal
from mortise_proto.v2.worker_pb2 import GenerateResponse, TokenLogprobs

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Step(NamedTuple):
    """One token of a reply. `refusal` is the token that the model wanted instead, if the mask forbade that."""

    token: int
    forced: bool
    logprobs: TokenLogprobs | None
    refusal: Refusal | None = None


class Resumption(NamedTuple):
    """How the next attempt begins: with steps of the last, then with tokens of ours, and then with none of `avoid`."""

    kept: Sequence[Step] = ()
    spliced: Sequence[int] = ()
    avoid: Sequence[int] = ()


def steps_of(response: GenerateResponse) -> Iterator[Step]:
    logprobs = response.logprobs or [None] * len(response.tokens)
    refusals = {each.index: Refusal(each.token, each.probability) for each in response.refusals}
    return map(Step, response.tokens, response.forced, logprobs, map(refusals.get, count()))


def certain_step(token: int, alternatives: int | None) -> Step:
    """Makes a step that was not sampled, with logprobs if the client has asked for them."""
    if alternatives is None:
        return Step(token, False, None)
    return Step(token, False, TokenLogprobs(top_tokens=[token][:alternatives], top_logprobs=[0.0][:alternatives]))


def scored_token(token: int, logprobs: TokenLogprobs, token_bytes: Sequence[bytes]) -> Token:
    top = zip(logprobs.top_tokens, logprobs.top_logprobs, strict=True)
    alternatives = tuple(Token(other, token_bytes[other], logprob) for other, logprob in top)
    return Token(token, token_bytes[token], logprobs.logprob, alternatives)


class Transcript:
    def __init__(self, model: Model) -> None:
        self.steps: list[Step] = []
        self.text = ""
        self._bytes = model.vocabulary.token_bytes
        self._silent = model.silent_tokens
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._ends = [0]
        self._claimed = 0

    def add(self, step: Step) -> str:
        """Adds a step, and returns the text that it completes. A character may span several tokens."""
        text = "" if step.token in self._silent else self._decoder.decode(self._bytes[step.token])
        self.steps.append(step)
        self.text += text
        self._ends.append(len(self.text))
        return text

    def spell(self, tokens: Iterable[int]) -> str:
        """Returns the text that these tokens would make."""
        return b"".join(self._bytes[token] for token in tokens if token not in self._silent).decode(errors="replace")

    def length_of(self, steps: int) -> int:
        """Returns the length of the text of the first so many steps."""
        return self._ends[steps]

    def count_before(self, offset: int) -> int:
        """Counts the tokens that lie wholly before this offset, less any with the first bytes of its character."""
        return bisect_left(self._ends, self.token_start(offset))

    def steps_before(self, offset: int) -> list[Step]:
        return self.steps[: self.count_before(offset)]

    def token_start(self, offset: int) -> int:
        """Returns the last boundary between tokens that is not after this offset."""
        return self._ends[bisect_right(self._ends, offset) - 1]

    def claim(self, start: int, end: int) -> tuple[Token, ...]:
        """Takes the logprobs of the tokens in this span. A token that straddles two spans goes with the first."""
        tokens = []
        while self._claimed < len(self.steps) and (token_start := self._ends[self._claimed]) < end:
            token, _, logprobs, _ = self.steps[self._claimed]
            self._claimed += 1
            if logprobs and token not in self._silent and (token_start >= start or self._ends[self._claimed] > start):
                tokens.append(scored_token(token, logprobs, self._bytes))
        return tuple(tokens)

    def forced_between(self, start: int, end: int) -> Spans:
        """Returns what the grammar forced of this span of the text, counted from its start."""
        spans: list[tuple[int, int]] = []
        for index in range(bisect_right(self._ends, start) - 1, bisect_left(self._ends, end)):
            if not self.steps[index].forced:
                continue
            chosen = 1 if self._finishes_a_chosen_character(index) else 0
            first = max(self._ends[index] + chosen, start) - start
            last = min(self._ends[index + 1], end) - start
            if first < last:
                if spans and spans[-1][1] == first:
                    first = spans.pop()[0]
                spans.append((first, last))
        return tuple(spans)

    def _finishes_a_chosen_character(self, index: int) -> bool:
        """Whether the step ends a character of which the model chose an earlier byte. Such a one is not forced."""
        inside = self._bytes[self.steps[index].token][:1] in _CONTINUATION_BYTES
        while inside and index:
            index -= 1
            if not self.steps[index].forced:
                return True
            inside = not self._bytes[self.steps[index].token].strip(_CONTINUATION_BYTES)
        return False
