"""Checks text against a regex or a grammar."""

from functools import cache

import jsonschema_rs
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, grammar_from

from mortise_grammar.validation.document import SchemaError, shorten
from mortise_grammar.validation.violation import Violation
from mortise_grammar.vocabulary import control_spelling, engine_for


class RegexValidator:
    """Runs the pattern on another engine than the mask's."""

    def __init__(self, pattern: str) -> None:
        schema = {"pattern": rf"\A(?:{pattern})\z"}
        self.may_stall = False
        try:
            self._validator = jsonschema_rs.validator_for(schema, pattern_options=_LINEAR)
        except jsonschema_rs.ValidationError:
            self.may_stall = True
            try:
                self._validator = jsonschema_rs.validator_for(schema, pattern_options=_BACKTRACKING)
            except jsonschema_rs.ValidationError as error:
                raise SchemaError("#", shorten(f"{pattern!r} is not a valid regex")) from error

    def check(self, text: str) -> Violation | None:
        return None if self._validator.is_valid(text) else Violation("the text does not match the regex")


class GrammarValidator:
    """Parses the bytes afresh, with no tokenizer between them and the grammar."""

    # The parser's fuel bounds each step, but an ambiguous grammar makes every step cost that much.
    may_stall = True

    def __init__(self, definition: str) -> None:
        self._definition = definition

    def check(self, text: str) -> Violation | None:
        limits = LLParserLimits(precompute_large_lexemes=False, verbose_errors=False)
        matcher = LLMatcher(_bytes_engine(), grammar_from("lark", self._definition), log_level=0, limits=limits)
        data = list(text.encode())
        parsed = matcher.try_consume_tokens(data)
        if matcher.is_error():
            return Violation(shorten(f"the text cannot be parsed: {matcher.get_error()}"))
        if parsed < len(data):
            return Violation(f"the text leaves the grammar at byte {parsed}")
        return None if matcher.is_accepting() else Violation("the text ends before the grammar does")


_LINEAR = jsonschema_rs.RegexOptions(syntax="engine")
_BACKTRACKING = jsonschema_rs.FancyRegexOptions(syntax="engine")


@cache
def _bytes_engine() -> LLTokenizer:
    return engine_for([*(bytes([byte]) for byte in range(256)), control_spelling(256)], [256], slices=[])
