"""Turns an expression for the values of strings into one for the ways in which JSON writes them."""

import json
from functools import lru_cache

from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular import ranges
from mortise_grammar.regular.patterns import whole

_ESCAPED = ranges.union([(0, 0x1F), *ranges.of('"\\')])
_BARE = ranges.complement(_ESCAPED)
_QUOTE = rx.text('"')
_HEX = "[0-9a-fA-F]"
# The surrogate pairs of all characters that need one, and those of emoji.
_PAIRS = (
    ((0x10000, ranges.LAST), whole(rf"[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}")),
    ((0x1F000, 0x1FBFF), whole(rf"[dD]83[c-eC-E]\\u[dD][c-fC-F]{_HEX}{{2}}")),
)
_DASHES_TO_CURRENCIES = (0x2000, 0x20FF)
_MAX_NUMBERED_RANGES = 32
# The first character that may be written with `\u`.
_FROM_SPACE, _BEYOND_ASCII, _NEVER = 0x20, 0x80, ranges.LAST + 1
_ANY_SPELLING = whole(
    rf'[^"\\\x00-\x1f]|\\(?:["\\/bfnrt]|u(?:[0-9a-ce-fA-CE-F]{_HEX}{{3}}'
    rf"|[dD](?:[0-7]{_HEX}{{2}}|[89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}})))"
)


def quoted(content: rx.Expr) -> rx.Expr:
    """Returns the JSON strings whose values match.

    Free text may use any escape, and text beyond ASCII may be written with `\\u`. Under a "not" each character has one
    spelling, or an escape would get round it.
    """
    if content is rx.ANY_CHAR:
        return rx.concat(_QUOTE, _ANY_SPELLING, _QUOTE)
    if isinstance(content, rx.Repeat) and content.part is rx.ANY_CHAR:
        return rx.concat(_QUOTE, rx.repeat(_ANY_SPELLING, content.low, content.high), _QUOTE)
    return _quoted(content, _FROM_SPACE)


def between_quotes(content: rx.Expr) -> rx.Expr:
    """Returns the texts as JSON writes them inside a string, without the quotes. Other leaves than text stay."""
    return _escaped(content, _BEYOND_ASCII)


def _quoted(content: rx.Expr, numbered_from: int) -> rx.Expr:
    # With the quotes inside an intersection, llguidance sees where it can allow whole slices of the vocabulary.
    if isinstance(content, rx.Both):
        return rx.both(*(_quoted(part, numbered_from) for part in content.parts))
    if isinstance(content, rx.Without):
        return rx.both(_quoted(rx.ANY_TEXT, _NEVER), rx.without(_quoted(content.part, _NEVER)))
    return rx.concat(_QUOTE, _escaped(content, numbered_from), _QUOTE)


@lru_cache(maxsize=4096)
def _escaped(expr: rx.Expr, numbered_from: int) -> rx.Expr:
    by_number = numbered_from != _NEVER
    match expr:
        case rx.Text():
            return rx.either(rx.text(_escape(expr.text)), rx.text(json.dumps(expr.text, ensure_ascii=by_number)[1:-1]))
        case rx.Chars():
            points = (
                point for first, last in ranges.intersection(expr.ranges, _ESCAPED) for point in range(first, last + 1)
            )
            shortest = _escapes([_escape(chr(point)) for point in points])
            beyond_ascii = bool(expr.ranges) and expr.ranges[-1][1] >= _BEYOND_ASCII
            numbered = _numbered(expr.ranges, numbered_from) if by_number and beyond_ascii else rx.NOTHING
            return rx.either(rx.chars(ranges.intersection(expr.ranges, _BARE)), shortest, numbered)
        case rx.Without():
            return rx.both(_escaped(rx.ANY_TEXT, _NEVER), rx.without(_escaped(expr.part, _NEVER)))
    return rx.rebuilt(expr, [_escaped(part, numbered_from) for part in rx.operands(expr)])


def _numbered(members: ranges.Ranges, lowest: int) -> rx.Expr:
    """Returns the members as `\\u` escapes. A class has pairs only if it holds all that need one, or all emoji."""

    def holds_all(first: int, last: int) -> bool:
        return any(low <= first and last <= high for low, high in members)

    pairs = next((spelling for span, spelling in _PAIRS if holds_all(*span)), rx.NOTHING)
    # A class such as `\p{L}` has hundreds of ranges. Models escape the first alphabets, large scripts and punctuation.
    large = [(low, high) for low, high in members if high - low >= 0xFF]
    usual = [*members[:_MAX_NUMBERED_RANGES], *large, *ranges.intersection(members, (_DASHES_TO_CURRENCIES,))]
    single = ranges.intersection(ranges.union(usual), ((lowest, 0xFFFF),))
    return rx.concat(rx.text("\\u"), rx.either(_hex_numbers(single, 4), pairs))


def _hex_numbers(numbers: ranges.Ranges, digits: int) -> rx.Expr:
    if not numbers or not digits:
        return rx.EMPTY if numbers else rx.NOTHING
    unit = 16 ** (digits - 1)
    leading: dict[ranges.Ranges, str] = {}
    for digit in range(16):
        low, high = digit * unit, (digit + 1) * unit - 1
        rests = tuple((max(a, low) - low, min(b, high) - low) for a, b in numbers if a <= high and b >= low)
        leading[rests] = f"{leading.get(rests, '')}{digit:x}{digit:X}"
    return rx.choice(
        rx.concat(rx.chars(ranges.of(first)), _hex_numbers(rests, digits - 1)) for rests, first in leading.items()
    )


def _escapes(spellings: list[str]) -> rx.Expr:
    """Returns a choice of the escapes. Those that differ only in their last character share a class."""
    stems = dict.fromkeys(spelling[:-1] for spelling in spellings)
    endings = {stem: ranges.of(spelling[-1] for spelling in spellings if spelling[:-1] == stem) for stem in stems}
    return rx.concat(
        rx.text("\\"), rx.choice(rx.concat(rx.text(stem[1:]), rx.chars(last)) for stem, last in endings.items())
    )


def _escape(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)[1:-1]
