"""Texts that a constraint's patterns match, for the search that ends a reply.

Under `.*\\.png` no byte looks better than another until the last, so the search has to be told what to try. The
patterns travel in a comment of the grammar text, and are read only if a search gets stuck.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from mortise_grammar.byte_parser import ByteParser
from mortise_grammar.cfg import GrammarError
from mortise_grammar.expressions import Chain, Choice, Expression, Literal, Loop, to_lark
from mortise_grammar.patterns import PatternError, read_pattern

_COMMENT = "\n// patterns: "
_MOST_PATTERNS = 100
_LONGEST_PATTERN = 500
_LONGEST_EXAMPLE = 500


def comment_on(patterns: Iterable[str]) -> str:
    """To be added at the end of the grammar text."""
    kept = [pattern for pattern in dict.fromkeys(patterns) if 0 < len(pattern) <= _LONGEST_PATTERN][:_MOST_PATTERNS]
    return _COMMENT + json.dumps(kept) if kept else ""


def patterns_in(text: str) -> str:
    _, found, patterns = text.rpartition(_COMMENT)
    return patterns if found else "[]"


@lru_cache(64)
def examples(patterns: str) -> list[bytes]:
    """Shortest first."""
    found = set()
    for pattern in json.loads(patterns):
        with suppress(PatternError, GrammarError, RecursionError):
            found.add(_example(read_pattern(pattern)))
    return sorted((text for text in found if 1 < len(text) <= _LONGEST_EXAMPLE), key=lambda text: (len(text), text))


def _example(expression: Expression) -> bytes:
    match expression:
        case Literal(text):
            return text.encode()
        case Chain(parts):
            return b"".join(map(_example, parts))
        case Choice(parts):
            return min(map(_example, parts), key=len)
        case Loop(part, least):
            return _example(part) * least
    parser, character = ByteParser(f"start: {to_lark(expression)}"), b""
    while not parser.accepting:
        # The plainest, since a JSON string would need others escaped.
        byte = bytes([min(parser.allowed(), key=lambda byte: (not chr(byte).isalnum(), byte < 35, byte))])
        parser.take(byte)
        character += byte
    return character
