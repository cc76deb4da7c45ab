"""Strings as other notations than JSON write them: in single quotes, or as they are, between tags."""

from functools import cache, lru_cache

from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular import ranges
from mortise_grammar.regular.automata import flattened, is_empty

_ESCAPES = {"\\": "\\\\", "'": "\\'", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}
# Some templates escape nothing, so their models have learnt to break a line inside a string.
_UNESCAPED = ranges.union([*ranges.complement([(0, 0x1F), *ranges.of("\\'")]), *ranges.of("\n\t")])


def without_text(content: rx.Expr, end: str) -> rx.Expr:
    """Returns the texts of the content that do not have `end` in them."""
    if content is rx.ANY_TEXT and (plain := _any_text_without(end)):
        return plain
    holding = rx.containing(rx.text(end))
    if not is_empty(rx.both(content, holding)):
        content = rx.both(content, rx.without(holding))
    return rx.NOTHING if is_empty(content) else content


def in_apostrophes(content: rx.Expr) -> rx.Expr:
    """Returns Python's strings in single quotes. There are none under a "not", which an escape would get round."""
    content = flattened(content) or content
    if any(isinstance(part, rx.Without) for part in rx.subexpressions(content)):
        return rx.NOTHING
    return rx.concat(rx.text("'"), _escaped(content), rx.text("'"))


@cache
def _any_text_without(end: str) -> rx.Expr | None:
    """Splits text at the end's first character: no stretch but the first may begin with the rest of it."""
    if end[0] in end[1:]:
        return None
    stretch = rx.repeat(rx.char_class(ranges.of(end[0]), negated=True))
    later = flattened(rx.both(stretch, rx.without(rx.concat(rx.text(end[1:]), rx.ANY_TEXT))))
    return later and rx.concat(stretch, rx.repeat(rx.concat(rx.text(end[0]), later)))


@lru_cache(maxsize=4096)
def _escaped(expr: rx.Expr) -> rx.Expr:
    if isinstance(expr, rx.Text):
        return rx.concat(*(_spellings(ranges.of(character)) for character in expr.text))
    if isinstance(expr, rx.Chars):
        return _spellings(expr.ranges)
    return rx.rebuilt(expr, [_escaped(part) for part in rx.operands(expr)])


def _spellings(members: ranges.Ranges) -> rx.Expr:
    escapes = (text for character, text in _ESCAPES.items() if ranges.intersection(members, ranges.of(character)))
    return rx.either(rx.chars(ranges.intersection(members, _UNESCAPED)), *map(rx.text, escapes))
