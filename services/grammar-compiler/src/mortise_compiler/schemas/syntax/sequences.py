"""Grammars for one or more members with a separator between them."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

from mortise_grammar.regular import expressions as rx

State = TypeVar("State", bound=Hashable)

_MAX_STATES = 2_000
# Longer paths nest too deeply for what walks a grammar.
_MAX_PATH = 100


class Slot(NamedTuple):
    member: rx.Expr
    low: int
    high: int | None


def in_order(slots: list[Slot], separator: rx.Expr) -> rx.Expr:
    """Returns each slot's member as often as the slot says, and at least one in all."""
    slots = [slot for slot in slots if slot.low or (slot.member is not rx.NOTHING and slot.high != 0)]
    needed = next((index for index, slot in enumerate(slots) if slot.low), None)
    if needed is None:
        return _some_of(slots, separator)
    before = (rx.repeat(rx.concat(slot.member, separator), 0, slot.high) for slot in slots[:needed])
    return rx.concat(*before, _run(slots[needed], separator), _following(slots[needed + 1 :], separator))


def by_states(
    start: State,
    moves: Callable[[State], Iterable[tuple[rx.Expr, State]]],
    may_end: Callable[[State], bool],
    separator: rx.Expr,
) -> rx.Expr | None:
    """Returns the sequences that a small state machine writes, which is how members are counted.

    A move writes a member, or skips one if it is `EMPTY`. No state may be entered again once it is left. The result is
    None if there are too many states.
    """
    states, graph = [(start, 0)], {}
    for state, distance in states:
        if state not in graph:
            graph[state] = [(member, target) for member, target in moves(state) if member is not rx.NOTHING]
            states += [(target, distance + 1) for _, target in graph[state]]
            if len(graph) > _MAX_STATES or distance > _MAX_PATH:
                return None
    tails: dict[State, rx.Expr] = {}

    def tail(state: State) -> rx.Expr:
        if state not in tails:
            loop = rx.choice(member for member, target in graph[state] if target == state)
            ways = (
                rx.concat(member if member is rx.EMPTY else rx.concat(separator, member), tail(target))
                for member, target in graph[state]
                if target != state
            )
            onward = rx.choice([*ways, rx.EMPTY if may_end(state) else rx.NOTHING])
            tails[state] = rx.concat(rx.repeat(rx.concat(separator, loop)), onward)
        return tails[state]

    def head(state: State) -> rx.Expr:
        return rx.choice(
            head(target) if member is rx.EMPTY else rx.concat(member, tail(target)) for member, target in graph[state]
        )

    return head(start)


def _some_of(slots: list[Slot], separator: rx.Expr) -> rx.Expr:
    """Returns one or more of the optional slots, in order.

    Whichever member comes first has no separator. Halving keeps the regex at n log n, and shallow.
    """
    if len(slots) < 2:
        return _run(slots[0], separator) if slots else rx.NOTHING
    left, right = slots[: len(slots) // 2], slots[len(slots) // 2 :]
    return rx.either(rx.concat(_some_of(left, separator), _following(right, separator)), _some_of(right, separator))


def _run(slot: Slot, separator: rx.Expr) -> rx.Expr:
    more = Slot(slot.member, max(slot.low - 1, 0), None if slot.high is None else slot.high - 1)
    return rx.concat(slot.member, _following([more], separator))


def _following(slots: list[Slot], separator: rx.Expr) -> rx.Expr:
    return rx.concat(*(rx.repeat(rx.concat(separator, slot.member), slot.low, slot.high) for slot in slots))
