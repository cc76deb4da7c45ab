"""Clients' context-free grammars, as input for llguidance."""

from functools import cache

from llguidance import LLMatcher, LLTokenizer
from llguidance.gbnf_to_lark import any_to_lark

from mortise_common.errors import InvalidConstraintError
from mortise_grammar.constraint import Grammar, Regex
from mortise_grammar.patterns import lark_regex, portable
from mortise_grammar.vocabulary import control_spelling, engine_for


def as_lark(node: Grammar) -> str:
    try:
        return any_to_lark(node.definition)
    except Exception as error:
        raise InvalidConstraintError(f"the grammar cannot be used: {error}", node.origin) from None


def reparse(node: Regex | Grammar, text: str) -> str | None:
    """Why the text is not in the node's language, or None if it is."""
    lark = f"start: {lark_regex(portable(node))}" if isinstance(node, Regex) else as_lark(node)
    matcher = LLMatcher(_bytes_as_tokens(), lark, log_level=0)
    data = text.encode()
    if (read := matcher.try_consume_tokens(list(data))) < len(data):
        return f"the text departs from the grammar at byte {read}"
    return None if matcher.is_accepting() else "the text ends before the grammar does"


@cache
def _bytes_as_tokens() -> LLTokenizer:
    return engine_for(
        [*(bytes([byte]) if byte < 255 else b"" for byte in range(256)), control_spelling(256)], [256], []
    )
