"""From the values of strings to the way in which JSON writes them."""

import json
from functools import lru_cache

from mortise_compiler.schemas.regular import expressions as rx
from mortise_compiler.schemas.regular import ranges
from mortise_compiler.schemas.regular.patterns import whole

_ESCAPED = ranges.union([(0, 0x1F), *ranges.of('"\\')])
_BARE = ranges.complement(_ESCAPED)
_QUOTE = rx.text('"')
_HEX = "[0-9a-fA-F]"
_ANY_SPELLING = whole(
    rf'[^"\\\x00-\x1f]|\\(?:["\\/bfnrt]|u(?:[0-9a-ce-fA-CE-F]{_HEX}{{3}}'
    rf"|[dD](?:[0-7]{_HEX}{{2}}|[89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}})))"
)


def quoted(content: rx.Expr) -> rx.Expr:
    """Free text may use any escape. Elsewhere each character has one spelling, or an escape would get round a "not"."""
    if content is rx.ANY_CHAR:
        return rx.concat(_QUOTE, _ANY_SPELLING, _QUOTE)
    if isinstance(content, rx.Repeat) and content.part is rx.ANY_CHAR:
        return rx.concat(_QUOTE, rx.repeat(_ANY_SPELLING, content.low, content.high), _QUOTE)
    return _quoted(content)


def _quoted(content: rx.Expr) -> rx.Expr:
    # With the quotes inside an intersection, llguidance sees where it can allow whole slices of the vocabulary.
    if isinstance(content, rx.Both):
        return rx.both(*map(_quoted, content.parts))
    if isinstance(content, rx.Without):
        return rx.both(_quoted(rx.ANY_TEXT), rx.without(_quoted(content.part)))
    return rx.concat(_QUOTE, _escaped(content), _QUOTE)


@lru_cache(maxsize=4096)
def _escaped(expr: rx.Expr) -> rx.Expr:
    match expr:
        case rx.Text():
            return rx.text(_escape(expr.text))
        case rx.Chars():
            points = (
                point for first, last in ranges.intersection(expr.ranges, _ESCAPED) for point in range(first, last + 1)
            )
            return rx.either(
                rx.chars(ranges.intersection(expr.ranges, _BARE)), _escapes([_escape(chr(point)) for point in points])
            )
        case rx.Without():
            return rx.both(_escaped(rx.ANY_TEXT), rx.without(_escaped(expr.part)))
    return rx.rebuilt(expr, [_escaped(part) for part in rx.operands(expr)])


def _escapes(spellings: list[str]) -> rx.Expr:
    """Those that differ only in their last character share a class."""
    stems = dict.fromkeys(spelling[:-1] for spelling in spellings)
    endings = {stem: ranges.of(spelling[-1] for spelling in spellings if spelling[:-1] == stem) for stem in stems}
    return rx.concat(
        rx.text("\\"), rx.choice(rx.concat(rx.text(stem[1:]), rx.chars(last)) for stem, last in endings.items())
    )


def _escape(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)[1:-1]
