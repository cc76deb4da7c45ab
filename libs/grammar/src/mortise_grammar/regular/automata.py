"""Questions about an expression that take its automaton, which is explored lazily by Brzozowski's derivatives.

An automaton can be exponentially larger than its expression, so each search gives up after a fixed amount of work.
"""

import heapq
from collections import defaultdict
from functools import lru_cache
from itertools import count, pairwise

from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular import ranges
from mortise_grammar.regular.expressions import Expr
from mortise_grammar.regular.ranges import Ranges

_MAX_DERIVATIVES_TO_DECIDE = 20_000
_MAX_DERIVATIVES_TO_FLATTEN = 3_000
_MAX_STATES_TO_FLATTEN = 80


class _Derivatives:
    def __init__(self) -> None:
        self.taken: dict[tuple[Expr, int], Expr] = {}
        self._heads: dict[Expr, frozenset[Ranges]] = {}

    def after(self, expr: Expr, point: int) -> Expr:
        """Returns what is left to match after one character."""
        if isinstance(expr, rx.Chars):
            return rx.EMPTY if ranges.holds(expr.ranges, point) else rx.NOTHING
        if isinstance(expr, rx.Text):
            return rx.text(expr.text[1:]) if expr.text.startswith(chr(point)) else rx.NOTHING
        if found := self.taken.get((expr, point)):
            return found
        if isinstance(expr, rx.Concat):
            starts = enumerate(rx.leading(expr), 1)
            rest = rx.choice(rx.concat(self.after(part, point), *expr.parts[index:]) for index, part in starts)
        elif isinstance(expr, rx.Repeat):
            more = rx.repeat(expr.part, max(expr.low - 1, 0), expr.high and expr.high - 1)
            rest = rx.concat(self.after(expr.part, point), more)
        else:
            rest = rx.rebuilt(expr, [self.after(part, point) for part in rx.operands(expr)])
        self.taken[expr, point] = rest
        return rest

    def moves(self, expr: Expr) -> list[tuple[Ranges, Expr]]:
        moves = ((group, self.after(expr, group[0][0])) for group in _partition(self._first_sets(expr)))
        return [(group, rest) for group, rest in moves if rest is not rx.NOTHING]

    def _first_sets(self, expr: Expr) -> frozenset[Ranges]:
        if isinstance(expr, rx.Chars | rx.Text):
            return frozenset([expr.ranges if isinstance(expr, rx.Chars) else ranges.of(expr.text[:1])])
        if expr not in self._heads:
            self._heads[expr] = frozenset().union(*map(self._first_sets, rx.leading(expr)))
        return self._heads[expr]


def matches(expr: Expr, value: str) -> bool:
    derivatives = _Derivatives()
    for character in value:
        if expr is rx.NOTHING or expr is rx.ANY_TEXT:
            break
        expr = derivatives.after(expr, ord(character))
    return expr.nullable


@lru_cache(maxsize=1024)
def is_empty(expr: Expr) -> bool:
    """Returns True only if it is certain that nothing matches."""
    derivatives, seen, order = _Derivatives(), {expr}, count(0, -1)
    # Nearest to a match first, and then the newest, so that the usual answer comes without a wide search.
    pending = [(expr.shortest, 0, expr)] if expr is not rx.NOTHING else []
    while pending:
        state = heapq.heappop(pending)[2]
        if state.nullable or state.plain or len(derivatives.taken) > _MAX_DERIVATIVES_TO_DECIDE:
            return False
        for _, rest in derivatives.moves(state):
            if rest not in seen:
                seen.add(rest)
                heapq.heappush(pending, (rest.shortest, next(order) - 1, rest))
    return True


@lru_cache(maxsize=1024)
def flattened(expr: Expr) -> Expr | None:
    """Returns a plain expression for the same language, or None if none is found soon."""
    if expr.plain:
        return expr
    if not isinstance(expr, rx.Both | rx.Without):
        parts = [flat for part in rx.operands(expr) if (flat := flattened(part))]
        return rx.rebuilt(expr, parts) if len(parts) == len(rx.operands(expr)) else None
    return _by_elimination(expr)


def _by_elimination(expr: Expr) -> Expr | None:
    derivatives, states, numbers = _Derivatives(), [expr], {expr: 0}
    edges: list[dict[int, Expr]] = []
    for state in states:
        groups: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        for group, rest in [] if state.plain else derivatives.moves(state):
            if numbers.setdefault(rest, len(states)) == len(states):
                states.append(rest)
            groups[numbers[rest]] += group
        edges.append({target: rx.chars(ranges.union(group)) for target, group in groups.items()})
        if len(states) > _MAX_STATES_TO_FLATTEN or len(derivatives.taken) > _MAX_DERIVATIVES_TO_FLATTEN:
            return None
    return expression_of(edges, [state if state.plain else rx.if_nullable(state) for state in states])


def expression_of(edges: list[dict[int, Expr]], endings: list[Expr]) -> Expr:
    """Returns the texts that lead from state 0 along the edges to some state, and then match that state's ending."""
    start, end = -1, -2
    leaving = {state: {**edges[state], end: ending} for state, ending in enumerate(endings)} | {start: {0: rx.EMPTY}}
    entering: defaultdict[int, dict[int, None]] = defaultdict(dict)
    for state, targets in leaving.items():
        for target in targets:
            entering[target][state] = None
    remaining = list(reversed(range(len(endings))))
    while remaining:
        # Removing the least connected state first keeps the expression short.
        state = min(remaining, key=lambda state: (len(entering[state]) - 1) * (len(leaving[state]) - 1))
        remaining.remove(state)
        targets = leaving.pop(state)
        loop = rx.repeat(targets.pop(state, rx.NOTHING))
        entering[state].pop(state, None)
        for source in entering[state]:
            way_in = rx.concat(leaving[source].pop(state), loop)
            for target, way_out in targets.items():
                leaving[source][target] = rx.either(leaving[source].get(target, rx.NOTHING), rx.concat(way_in, way_out))
                entering[target][source] = None
        for target in targets:
            del entering[target][state]
    return leaving[start][end]


@lru_cache(maxsize=1024)
def _partition(sets: frozenset[Ranges]) -> list[Ranges]:
    """Groups the characters that no set tells apart."""
    toggles: defaultdict[int, int] = defaultdict(int)
    for index, members in enumerate([ranges.complement(()), *sets]):
        for first, last in members:
            toggles[first] ^= 1 << index
            toggles[last + 1] ^= 1 << index
    groups: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    inside = 0
    for first, following in pairwise(sorted(toggles)):
        inside ^= toggles[first]
        if inside & 1:
            groups[inside].append((first, following - 1))
    return [tuple(group) for group in groups.values()]
