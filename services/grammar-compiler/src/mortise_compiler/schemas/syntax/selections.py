"""The items of an array that are chosen from a list, in any order and each at most once."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from mortise_compiler.schemas.syntax.shuffles import once_each
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.symbols import Arrangement

_MAX_OPTIONS_TO_PERMUTE = 5


@dataclass(eq=False, repr=False)
class Selection(Arrangement):
    """From `low` to `high` of the options, with a separator between them. `low` is at least 1."""

    options: tuple[rx.Expr, ...]
    separator: rx.Expr
    low: int
    high: int

    def spelled_out(self) -> rx.Expr | None:
        return self._permutations(self.options) if len(self.options) <= _MAX_OPTIONS_TO_PERMUTE else None

    def lark_rules(self, name: str, write: Callable[[rx.Expr], str]) -> str:
        """Writes rules whose parameter has a bit for each option that has been used."""
        separator = write(self.separator)
        picks = once_each(name, map(write, self.options))
        return (
            f"{name}: {name}_pick::0x0\n"
            f"{name}_pick::_: {' | '.join(picks)}\n"
            f'{name}_more::_: "" %if bit_count_gt(_, {self.low - 1})'
            f" | {separator} {name}_pick::_ %if bit_count_le(_, {self.high - 1})"
        )

    def _permutations(self, unused: tuple[rx.Expr, ...]) -> rx.Expr:
        count = len(self.options) - len(unused) + 1
        ways = []
        for option in unused if count <= self.high else ():
            more = rx.concat(self.separator, self._permutations(tuple(each for each in unused if each is not option)))
            ways.append(rx.concat(option, rx.optional(more) if count >= self.low else more))
        return rx.choice(ways)


def selection(options: list[rx.Expr], separator: rx.Expr, low: int, high: int) -> rx.Expr:
    return Selection(False, 1, inf, True, tuple(options), separator, low, high) if low <= high else rx.NOTHING
