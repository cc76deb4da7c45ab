"""What the compiler tells the search that ends a reply, where the allowed bytes alone would not lead it to an end.

Examples are texts that the constraint's patterns match. Under `.*\\.png` no byte looks better than another until the
last, so the search has to be told what to try.

Signposts show which keys are required where keys may come in any order. A signpost is one more option of a rule, which
only the search is given: a special byte, after which only a required key can come.
"""

import re
from collections.abc import Iterable

from mortise_grammar.byte_parser import ByteParser
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular import ranges
from mortise_proto.v2.grammar_pb2 import ClosingHints

SIGNPOST = b"\x01"  # which JSON never holds
SIGNPOST_LARK = r"/\x01/"

_RULE_NAME = re.compile(r"^(\S+): ", re.MULTILINE)
_MOST_EXAMPLES = 100
_LONGEST_EXAMPLE = 500
# The plainest characters come first, since a JSON string would need others escaped.
_PREFERRED = ((ord("0"), ord("9")), (ord("A"), ord("Z")), (ord("a"), ord("z")), (ord("#"), ranges.LAST))


class Guide:
    """The hints of one grammar, as the search uses them."""

    def __init__(self, hints: ClosingHints) -> None:
        self.examples = [example.encode() for example in hints.examples]
        self.signposts = dict(hints.signposts)

    def parser(self, lark: str) -> ByteParser:
        """Returns a parser for the grammar with its signposts."""

        def with_signpost(head: re.Match[str]) -> str:
            return f"{head[0]}{self.signposts[head[1]]} | " if head[1] in self.signposts else head[0]

        return ByteParser(_RULE_NAME.sub(with_signpost, lark) if self.signposts else lark)

    def unmarked(self, path: bytes) -> bytes:
        """Returns the bytes that a reply would hold, which are those without signposts."""
        return path.replace(SIGNPOST, b"") if self.signposts else path


def examples(languages: Iterable[rx.Expr]) -> list[str]:
    """Returns a shortest match of each language, with the shortest of them first."""
    usable = [each for each in dict.fromkeys(languages) if each.plain and 1 < each.shortest <= _LONGEST_EXAMPLE]
    return sorted(set(map(_example, usable[:_MOST_EXAMPLES])), key=lambda text: (len(text), text))


def _example(expr: rx.Expr) -> str:
    match expr:
        case rx.Text():
            return expr.text
        case rx.Chars():
            held = (ranges.intersection(expr.ranges, (span,)) for span in _PREFERRED)
            return chr(next(filter(None, held), expr.ranges)[0][0])
        case rx.Choice():
            return _example(min(expr.options, key=lambda option: option.shortest))
        case rx.Repeat():
            return _example(expr.part) * expr.low if expr.low else ""
    return "".join(map(_example, rx.operands(expr)))
