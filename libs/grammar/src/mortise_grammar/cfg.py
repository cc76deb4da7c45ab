"""The grammar-text tier: llguidance, with its silent failures turned into errors."""

from collections.abc import Iterable
from copy import copy
from functools import reduce
from operator import or_
from os.path import commonprefix
from time import monotonic, thread_time

import numpy as np
from llguidance import LLExecutor, LLMatcher, LLParserLimits, LLTokenizer
from llguidance.numpy import fill_next_token_bitmask_par

from mortise_common.errors import MortiseError
from mortise_grammar.forcing import forced_tokens
from mortise_grammar.spellings import Mask
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2.grammar_pb2 import Branch, GrammarText

CALLS, ANSWER, OTHER = Branch.KIND_CALLS, Branch.KIND_ANSWER, Branch.KIND_OTHER

# Work at the start is bounded by the compiler's time cap. These limits bound the work of one step.
_LIMITS = LLParserLimits(
    initial_lexer_fuel=50_000_000,
    max_grammar_size=5_000_000,
    max_items_in_row=20_000,
    step_lexer_fuel=1_000_000,
    step_max_items=250_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)
# They do not see all of it: under an ambiguous grammar, each mask costs more than the last. So a reply also has an
# allowance of processor time, which each mask tops up.
ALLOWANCE_SECONDS = 1.0
SECONDS_PER_MASK = 0.05
# Otherwise, on forced text, the mask would hold only the token that llguidance prefers.
_EXACT_MASKS = '%llguidance {"no_forcing": true}'


class GrammarError(MortiseError):
    """A grammar cannot be read, does not allow a token that it was given, or has run into a limit."""


def answer_text(start: str, rules: str = "") -> GrammarText:
    """Returns the grammar whose one way to reply is an answer, with `start` as the body of its start rule."""
    return GrammarText(branches=[Branch(kind=ANSWER, start=start)], rules=rules)


def branches(text: GrammarText) -> dict[Branch.Kind.ValueType, str]:
    """Returns the whole Lark grammar of each way to reply.

    Each gets a parser of its own. In one, the greedy lexer would follow a call's `{"name": ` past the point where an
    answer's `{` has ended, or the reverse, and lose the other.
    """
    if not text.branches:
        raise GrammarError("it has no way to reply")
    return {branch.kind: f"start: {branch.start}\n{text.rules}" for branch in text.branches}


def start_parser(engine: LLTokenizer, text: str) -> LLMatcher:
    parser = LLMatcher(engine, f"{text}\n{_EXACT_MASKS}", log_level=0, limits=_LIMITS)
    check(parser)
    return parser


def check(parser: LLMatcher) -> None:
    if parser.is_error():
        raise GrammarError(_summary(parser.get_error()))


def _summary(error: str) -> str:
    """Returns the cause of llguidance's error, without the excerpt of our grammar text, which the client never saw."""
    lines = error.strip().splitlines()
    cause = next((line.removeprefix("error: ") for line in lines if line.startswith("error: ")), lines[0])
    return "no text fits here" if cause.startswith("NoExtension") else cause[:300]


class Allowance:
    """The processor time that one reply's masks may take."""

    def __init__(self) -> None:
        self._seconds = ALLOWANCE_SECONDS

    def spend(self, seconds: float) -> None:
        self._seconds = min(self._seconds + SECONDS_PER_MASK - seconds, ALLOWANCE_SECONDS)
        if self._seconds < 0:
            raise GrammarError("the grammar is too slow to follow, which usually means that it is ambiguous")


class CfgCursor:
    """One reply's place in a grammar text. It has a parser for each way to reply that is still open."""

    def __init__(self, vocabulary: Vocabulary, text: GrammarText) -> None:
        self._vocabulary = vocabulary
        self._spellings = vocabulary.spellings
        self._parsers = [start_parser(vocabulary.engine, branch) for branch in branches(text).values()]
        self._mask: Mask | None = None
        self._allowance = Allowance()
        # Its last mask may have cost more than a mask earns, so the next is to be timed by itself.
        self._was_slow = False

    def fork(self) -> "CfgCursor":
        other = copy(self)
        other._parsers = [parser.deep_copy() for parser in self._parsers]
        other._allowance = Allowance()
        return other

    def mask(self) -> Mask:
        if self._mask is None:
            began = thread_time()
            self._mask = reduce(or_, map(self._mask_of, self._parsers))
            seconds = thread_time() - began
            self._allowance.spend(seconds)
            self._was_slow = seconds > SECONDS_PER_MASK
        return self._mask

    @staticmethod
    def fill_together(cursors: Iterable["CfgCursor"], executor: LLExecutor) -> None:
        """Works out the masks of the simple and quick cursors in one call without the GIL. `mask` raises any error."""
        due = [one for one in cursors if one._mask is None and len(one._parsers) == 1 and not one._was_slow]
        if len(due) < 2:
            return
        masks, began = np.empty((len(due), due[0]._spellings.mask_words), np.uint32), monotonic()
        parsers = [(cursor._parsers[0], row) for row, cursor in enumerate(due)]
        fill_next_token_bitmask_par(executor, parsers, masks.view(np.int32))
        seconds = monotonic() - began
        for cursor, mask in zip(due, masks, strict=True):
            cursor._mask = None if cursor._parsers[0].is_error() else mask
            cursor._was_slow = seconds > SECONDS_PER_MASK
            cursor._allowance.spend(min(seconds, SECONDS_PER_MASK))

    def advance(self, tokens: list[int]) -> None:
        self._mask = None
        if len(self._parsers) > 1:
            fitting = [parser for parser in self._parsers if parser.validate_tokens(tokens) == len(tokens)]
            self._parsers = fitting or self._parsers
        for parser in self._parsers:
            parser.consume_tokens(tokens)
            check(parser)

    def forced(self) -> list[int]:
        runs = [parser.compute_ff_bytes() for parser in self._parsers]
        for parser in self._parsers:
            check(parser)
        forced = commonprefix(runs) if len(runs) > 1 else runs[0]  # noqa: RUF071 - these are not paths
        return forced_tokens(self._vocabulary, forced, self.mask) if forced else []

    @property
    def finished(self) -> bool:
        whole = all(parser.is_accepting() for parser in self._parsers)
        return whole and np.array_equal(self.mask(), self._spellings.end_mask)

    def _mask_of(self, parser: LLMatcher) -> Mask:
        bits = parser.compute_bitmask()
        check(parser)
        return np.frombuffer(bits, np.uint32, self._spellings.mask_words)
