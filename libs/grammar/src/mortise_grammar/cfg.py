"""The grammar-text tier: llguidance, with its silent failures turned into errors."""

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from mortise_common.errors import MortiseError
from mortise_grammar.vocabulary import Mask, Vocabulary

# Work at the start is bounded by the compiler's time cap. The limits on a step keep it to tens of milliseconds.
_LIMITS = LLParserLimits(
    initial_lexer_fuel=50_000_000,
    max_grammar_size=5_000_000,
    max_items_in_row=20_000,
    step_lexer_fuel=1_000_000,
    step_max_items=500_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)
# Otherwise, on forced text, the mask would hold only the token that llguidance prefers.
_EXACT_MASKS = '%llguidance {"no_forcing": true}'


class GrammarError(MortiseError):
    """A grammar cannot be read, does not allow a token that it was given, or has run into a limit."""


def start_parser(engine: LLTokenizer, text: str) -> LLMatcher:
    parser = LLMatcher(engine, f"{text}\n{_EXACT_MASKS}", log_level=0, limits=_LIMITS)
    if parser.is_error():
        raise GrammarError(parser.get_error().strip())
    return parser


class CfgCursor:
    def __init__(self, vocabulary: Vocabulary, text: str) -> None:
        self._vocabulary = vocabulary
        self._parser = start_parser(vocabulary.engine, text)
        self._mask: Mask | None = None

    def mask(self) -> Mask:
        if self._mask is None:
            bits = self._parser.compute_bitmask()
            self._check()
            self._mask = np.frombuffer(bits, np.uint32, self._vocabulary.mask_words)
        return self._mask

    def advance(self, tokens: list[int]) -> None:
        self._mask = None
        self._parser.consume_tokens(tokens)
        self._check()

    def forced_bytes(self) -> bytes:
        forced = self._parser.compute_ff_bytes()
        self._check()
        return forced

    @property
    def finished(self) -> bool:
        return self._parser.is_accepting() and np.array_equal(self.mask(), self._vocabulary.end_mask)

    def _check(self) -> None:
        if self._parser.is_error():
            raise GrammarError(self._parser.get_error().strip().partition("\n")[0])
