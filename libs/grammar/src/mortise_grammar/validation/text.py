"""Checks text against a regex or a grammar."""

import jsonschema_rs

from mortise_grammar.constraint import Grammar, Regex
from mortise_grammar.patterns import portable
from mortise_grammar.user_grammars import reparse
from mortise_grammar.validation.violation import Violation


class ParsingValidator:
    """Parses the bytes afresh, with no tokenizer between them and the grammar."""

    # The parser's fuel bounds each step, but an ambiguous grammar makes every step cost that much.
    may_stall = True

    def __init__(self, node: Regex | Grammar) -> None:
        self._node = node

    def check(self, text: str) -> Violation | None:
        reason = reparse(self._node, text)
        return Violation(reason) if reason else None


class RegexValidator:
    """Runs the pattern on another engine than the mask's, in linear time."""

    may_stall = False

    def __init__(self, compiled: "jsonschema_rs.Validator") -> None:
        self._compiled = compiled

    def check(self, text: str) -> Violation | None:
        return None if self._compiled.is_valid(text) else Violation("the text does not match the regex")


def regex_validator(node: Regex) -> RegexValidator | ParsingValidator:
    # The linear engine compiles a counted repeat to that many copies. Past this size, building it would be slow.
    options = jsonschema_rs.RegexOptions(syntax="engine", size_limit=1 << 20)
    try:
        return RegexValidator(
            jsonschema_rs.validator_for({"pattern": rf"\A(?:{portable(node)})\z"}, pattern_options=options)
        )
    except jsonschema_rs.ValidationError:
        return ParsingValidator(node)
