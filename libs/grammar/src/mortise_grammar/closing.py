"""close_on_budget: keeps a valid ending in hand for the longest start of the reply that leaves room for one.

Masks are not touched, so a reply that fits is the reply that the model would have given anyway. Both tiers use this.
"""

import re
from collections.abc import Iterator

from mortise_grammar.byte_parser import ByteParser
from mortise_grammar.cfg import ANSWER, CALLS, GrammarError, branches, start_parser
from mortise_grammar.closing_hints import Guide
from mortise_grammar.endings import Effort, endings
from mortise_grammar.spellings import CONTROL_PREFIX, Spellings
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2.grammar_pb2 import GrammarText

# The first search runs before the reply starts; the others hold up a batch.
_FIRST_EFFORT = Effort(to_find=20_000, to_shorten=5_000)
_STEP_EFFORT = Effort(to_find=400, to_shorten=30)

_IN_NUMBER = re.compile(rb"(?:[0-9][.eE]?|[0-9][eE]\+|-)\Z")
_MORE_OF_NUMBER = frozenset(b"0123456789.eE+-")
_IN_CHARACTER = re.compile(rb"(?:[\xc0-\xf7]|[\xe0-\xf7][\x80-\xbf]|[\xf0-\xf7][\x80-\xbf]{2})\Z")


def shortest_reply(spellings: Spellings, text: GrammarText) -> int | None:
    """Returns the least budget for which a `Closer` has an ending from the start."""
    if not (answer := branches(text).get(ANSWER)):
        return None
    guide = Guide(text.closing_hints)
    found = _spelled(spellings, endings(guide.parser(answer), _FIRST_EFFORT, guide))
    return min((len(tokens) for _, tokens in found), default=None)


def _spelled(spellings: Spellings, texts: Iterator[bytes]) -> Iterator[tuple[bytes, list[int]]]:
    """Yields each text that the vocabulary can spell, with its tokens."""
    for text in texts:
        tokens = spellings.cover(text)
        if spellings.join(tokens) == text:
            yield text, tokens


class Closer:
    def __init__(self, vocabulary: Vocabulary, text: GrammarText, budget: int) -> None:
        ways = branches(text)
        self._spellings = vocabulary.spellings
        self._budget = budget
        self._guide = Guide(text.closing_hints)
        # Each is dropped when the reply leaves it.
        self._answer = self._guide.parser(ways[ANSWER]) if ANSWER in ways else None
        self._calls = start_parser(vocabulary.engine, ways[CALLS]) if self._answer and CALLS in ways else None
        self._count = 0
        self._recent = b""
        self._known = b""
        # How many tokens to keep, and what to add. The second waits to see that the number before it is whole.
        self._plan: tuple[int, list[int]] | None = None
        self._after_number: tuple[int, list[int]] | None = None
        self._plan_ending(_FIRST_EFFORT)

    @property
    def settled(self) -> int:
        return self._plan[0] if self._plan else self._count

    def ending(self) -> list[int] | None:
        """Returns the planned ending, or None for what may be a call: a client would act on made-up arguments."""
        return self._plan[1] if self._plan and not (self._calls and self._count) else None

    def advance(self, token: int) -> None:
        self._count += 1
        spelling = self._spellings.of[token]
        if self._calls and not self._calls.try_consume_tokens([token]):
            self._calls = None
        if not self._answer:
            return
        if spelling.startswith(CONTROL_PREFIX) or self._answer.fitting(spelling) < len(spelling):
            self._answer = self._plan = None
            return
        if self._after_number and spelling[0] not in _MORE_OF_NUMBER:
            self._plan = self._after_number
        self._after_number = None
        self._answer.take(spelling)
        self._recent = (self._recent + spelling)[-4:]
        self._known = self._known.removeprefix(spelling)
        if not self._calls and not _IN_CHARACTER.search(self._recent):
            self._plan_ending(_STEP_EFFORT)

    def _plan_ending(self, effort: Effort) -> None:
        if not (parser := self._answer):
            return
        try:
            for text, tokens in _spelled(self._spellings, self._endings(parser, effort)):
                self._known = text
                if self._count + len(tokens) <= self._budget:
                    if _IN_NUMBER.search(self._recent) and not _MORE_OF_NUMBER.isdisjoint(parser.allowed()):
                        self._after_number = self._count, tokens
                    else:
                        self._plan = self._count, tokens
                    return
        except GrammarError:
            self._answer = None  # the search met a limit or a dead end, which the reply itself may never meet

    def _endings(self, parser: ByteParser, effort: Effort) -> Iterator[bytes]:
        if parser.accepting:
            yield b""
        elif self._known and parser.completed_by(self._known):
            yield self._known
        yield from endings(parser, effort, self._guide, self._known)
