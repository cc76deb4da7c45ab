"""The grammar of an array shape."""

from collections.abc import Iterator
from itertools import product

from mortise_compiler.schemas.logic.containers import Array
from mortise_compiler.schemas.logic.shapes import UNBOUNDED, Constants, Number, Scalar, finite
from mortise_compiler.schemas.logic.terms import Term, conjunction, negation
from mortise_compiler.schemas.syntax.context import Context
from mortise_compiler.schemas.syntax.numbers import listed_units
from mortise_compiler.schemas.syntax.selections import selection
from mortise_compiler.schemas.syntax.sequences import Slot, by_states, in_order
from mortise_compiler.schemas.syntax.shuffles import PARAMETER_BITS
from mortise_grammar.regular import expressions as rx

# A parametric rule notes each value that has been used in one bit.
MAX_UNIQUE_VALUES = PARAMETER_BITS
_MAX_QUOTAS = 4

# The items so far, and how many of them count towards each quota. Each stops where more makes no difference.
_Tally = tuple[int, tuple[int, ...]]


def array(shape: Array, context: Context) -> rx.Expr:
    if not context.solver.shapes(shape.rest):
        shape = shape.but(max_items=min(shape.max_items, len(shape.prefix)))
    may_be_empty = not shape.min_items and not any(quota.low for quota in shape.quotas)
    return context.style.enclosed("[]", _items(shape, context), may_be_empty=may_be_empty)


def _items(shape: Array, context: Context) -> rx.Expr:
    if shape.max_items < max(shape.min_items, 1):
        return rx.NOTHING
    if shape.unique and shape.max_items > 1:
        if not shape.prefix and not shape.quotas and (distinct := _distinct(shape, context)):
            return distinct
        context.leave(shape.unique)
    if shape.quotas:
        if len(shape.quotas) <= _MAX_QUOTAS and (counted := _counted(shape, context)):
            return counted
        for quota in shape.quotas:
            context.leave(quota.source)
    return _positional(shape, context)


def _positional(shape: Array, context: Context) -> rx.Expr:
    comma, fixed = context.style.comma, int(min(len(shape.prefix), shape.max_items))
    rest = Slot(context.value(shape.rest), max(shape.min_items - fixed, 0), finite(shape.max_items - fixed))
    if not fixed:
        return in_order([rest], comma)
    following = rx.repeat(rx.concat(comma, rest.member), rest.low, rest.high)
    for index in reversed(range(1, fixed)):
        following = rx.concat(comma, context.value(shape.prefix[index]), following)
        following = following if index < shape.min_items else rx.optional(following)
    return rx.concat(context.value(shape.prefix[0]), following)


def _distinct(shape: Array, context: Context) -> rx.Expr | None:
    values: list[Scalar] = []
    for item in context.solver.shapes(shape.rest):
        if item.checked:
            return None
        if isinstance(item, Constants):
            values += item.values.values()
        elif isinstance(item, Number) and item.integer and (units := listed_units(item, MAX_UNIQUE_VALUES)):
            values += units
        else:
            return None
    options = [context.style.constants([value]) for value in Constants.of(values).values.values()]
    if len(options) > MAX_UNIQUE_VALUES:
        return None
    return selection(options, context.style.comma, max(shape.min_items, 1), int(min(shape.max_items, len(options))))


def _counted(shape: Array, context: Context) -> rx.Expr | None:
    starts = (quota.start for quota in shape.quotas)
    last_index = finite(shape.max_items) or max(len(shape.prefix), shape.min_items, *starts)

    def moves(tally: _Tally) -> Iterator[tuple[rx.Expr, _Tally]]:
        index, counts = tally
        if index == shape.max_items:
            return
        ways: list[list[tuple[Term, int]]] = []
        for quota, count in zip(shape.quotas, counts, strict=True):
            bounded = quota.high != UNBOUNDED
            if index < quota.start or (count >= quota.low and not bounded):
                ways.append([((), count)])
            else:
                # Without an upper bound, an item that fits may go uncounted.
                passed = (negation(quota.term) if bounded else (), count)
                ways.append([passed, (quota.term, count + 1)] if count < quota.high else [passed])
        for way in product(*ways):
            term = conjunction(*shape.item(index), *(formula for term, _ in way for formula in term))
            yield context.value(term), (min(index + 1, last_index), tuple(count for _, count in way))

    def may_end(tally: _Tally) -> bool:
        index, counts = tally
        return index >= shape.min_items and all(n >= quota.low for quota, n in zip(shape.quotas, counts, strict=True))

    return by_states((0, (0,) * len(shape.quotas)), moves, may_end, context.style.comma)
