"""Members that may come in any order, as parametric rules and, where there are few, as a plain expression."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from math import inf

from mortise_grammar.closing_hints import SIGNPOST_LARK
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.symbols import Arrangement

# The width of a rule's parameter, in which llguidance notes what has been written.
PARAMETER_BITS = 64
# Beyond this many places in the order, an expression would be too large whatever the members are.
_MAX_STATES_TO_SPELL = 128


@dataclass(eq=False, repr=False)
class Shuffle(Arrangement):
    """One or more members, with a separator between them."""

    # These bound the cost of the grammar text and of its index.
    max_regex_length = 24_000
    max_regex_states = 12_000

    # Each once, and in this order among themselves.
    ordered: tuple[rx.Expr, ...]
    # Each once.
    needed: tuple[rx.Expr, ...]
    # Each at most once.
    optional: tuple[rx.Expr, ...]
    # Any number of times.
    repeatable: rx.Expr
    separator: rx.Expr
    # Bounds on the optional and repeatable members together.
    low: int
    high: int | None
    # A repeatable member comes only once the ordered ones are there.
    late: bool

    def changed(self, change: Callable[[rx.Expr], rx.Expr]) -> rx.Expr:
        """Returns the same arrangement of other members."""
        ordered, needed, optional = (map(change, group) for group in (self.ordered, self.needed, self.optional))
        repeatable = change(self.repeatable)
        return shuffle(ordered, needed, optional, repeatable, self.separator, self.low, self.high, late=self.late)

    def spelled_out(self) -> rx.Expr | None:
        """Returns a branch for each order, or None if there are many or only rules can lead a reply to its end."""
        free = (*self.needed, *self.optional)
        if (len(self.ordered) + 1) << len(free) > _MAX_STATES_TO_SPELL:
            return None
        if self.repeatable is not rx.NOTHING and (self.ordered or self.needed or self.low or self.high is not None):
            return None
        others = rx.repeat(rx.concat(self.separator, self.repeatable))

        @cache
        def pick(position: int, unused: tuple[int, ...]) -> rx.Expr:
            full = extras(unused) == self.high
            ways = [rx.concat(member, more(position + 1, unused)) for member in self.ordered[position : position + 1]]
            ways += (
                rx.concat(free[chosen], more(position, tuple(other for other in unused if other != chosen)))
                for chosen in unused
                if chosen < len(self.needed) or not full
            )
            return rx.choice(ways)

        def extras(unused: tuple[int, ...]) -> int:
            return len(self.optional) - sum(each >= len(self.needed) for each in unused)

        def more(position: int, unused: tuple[int, ...]) -> rx.Expr:
            whole = position == len(self.ordered) and all(each >= len(self.needed) for each in unused)
            onward = rx.concat(self.separator, pick(position, unused))
            return rx.concat(others, rx.optional(onward) if whole and extras(unused) >= self.low else onward)

        everything = tuple(range(len(free)))
        return rx.either(pick(0, everything), rx.concat(self.repeatable, more(0, everything)))

    def lark_rules(self, name: str, write: Callable[[rx.Expr], str]) -> str:
        """Writes rules whose parameter notes what has been written.

        It has a bit for each needed and optional member, then counts the ordered ones, then the extra ones.
        A separator is allowed only where a member can follow it: the parser would not see the dead end.
        """
        needed, flags = len(self.needed), len(self.needed) + len(self.optional)
        position, placed, whole = self._conditions()
        counts_from = flags + len(self.ordered).bit_length()
        count = f"[{counts_from}:{flags + counter_bits(len(self.ordered), self.low, self.high)}]"

        due = [
            f"{write(one)} {name}_more::incr({position}) %if eq({position}, {at})"
            for at, one in enumerate(self.ordered)
        ]
        once = once_each(name, map(write, (*self.needed, *self.optional)))
        due, extra = due + once[:needed], once[needed:]
        room = f"lt({count}, {self.high})" if self.high else ""
        picks, goes_on, lines = [], [], []
        if due:
            picks.append(f"{name}_due::_")
            goes_on.append(f"not({whole})")
            lines.append(f"{name}_due::_: {' | '.join(due)}")
        if self.repeatable is not rx.NOTHING:
            extra.append(_if(f"{write(self.repeatable)} {name}_more::_", placed if self.late else ""))
            goes_on.append(room)
        elif extra:
            goes_on.append(_all(f"not(is_ones([{needed}:{flags}]))", room))
        if extra:
            # It is counted first, as llguidance misses a change of the parameter in a rule that can be empty.
            picks.append(_if(f"{name}_extra::{f'incr({count})' if self.low or self.high else '_'}", room))
            lines.append(f"{name}_extra::_: {' | '.join(extra)}")

        ending = _if('""', _all(whole, f"ge({count}, {self.low})" if self.low else ""))
        return "\n".join(
            [
                f"{name}: {name}_pick::0x0",
                f"{name}_more::_: {ending} | {_if(f'{write(self.separator)} {name}_pick::_', _any(*goes_on))}",
                f"{name}_pick::_: {' | '.join(picks)}",
                *lines,
            ]
        )

    def signposts(self, name: str) -> dict[str, str]:
        *_, whole = self._conditions()
        return {f"{name}_pick::_": f"{SIGNPOST_LARK} {name}_due::_ %if not({whole})"} if whole else {}

    def _conditions(self) -> tuple[str, str, str]:
        """Returns the bits that count ordered members, the test that all are there, and that for all required ones."""
        flags = len(self.needed) + len(self.optional)
        position = f"[{flags}:{flags + len(self.ordered).bit_length()}]"
        placed = f"eq({position}, {len(self.ordered)})" if self.ordered else ""
        return position, placed, _all(placed, f"is_ones([0:{len(self.needed)}])" if self.needed else "")


def shuffle(
    ordered: Iterable[rx.Expr],
    needed: Iterable[rx.Expr],
    optional: Iterable[rx.Expr],
    repeatable: rx.Expr,
    separator: rx.Expr,
    low: int,
    high: int | None,
    *,
    late: bool,
) -> rx.Expr:
    ordered, needed = tuple(ordered), tuple(needed)
    optional = tuple(member for member in optional if member is not rx.NOTHING)
    most = min(len(optional) if repeatable is rx.NOTHING else inf, inf if high is None else high)
    if rx.NOTHING in (*ordered, *needed) or most < max(low, not ordered and not needed):
        return rx.NOTHING
    if not most:
        optional, repeatable, high = (), rx.NOTHING, None
    return Shuffle(False, 1, inf, True, ordered, needed, optional, repeatable, separator, low, high, late)


def once_each(name: str, members: Iterable[str]) -> list[str]:
    """Returns an option of a rule for each member, which takes the member's bit and goes on with `name`_more."""
    return [f"{member} {name}_more::set_bit({bit}) %if bit_clear({bit})" for bit, member in enumerate(members)]


def counter_bits(ordered: int, low: int, high: int | None) -> int:
    """Returns how many bits of the parameter count members. Each needed or optional member takes one of the rest."""
    return ordered.bit_length() + max(low, high or 0).bit_length()


def _if(symbols: str, condition: str) -> str:
    """Puts a condition on an option of a rule. An empty condition always holds."""
    return f"{symbols} %if {condition}" if condition else symbols


def _all(one: str, other: str) -> str:
    return f"and({one}, {other})" if one and other else one or other


def _any(*conditions: str) -> str:
    if not all(conditions):
        return ""
    return conditions[0] if len(conditions) == 1 else f"or({', '.join(conditions)})"
