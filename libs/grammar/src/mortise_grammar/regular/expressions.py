"""Regular expressions with intersection and complement.

Build them with the functions here, which simplify as they go and return the same object for the same expression. So
identity is equality, a repeated part costs nothing, and a plain expression matches nothing only if it is `NOTHING`.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from math import inf
from weakref import WeakValueDictionary

from mortise_grammar.regular import ranges
from mortise_grammar.regular.ranges import Ranges

# llguidance follows text that a grammar forces to its end, in one step and without a limit of its own.
LONGEST_MINIMUM = 100_000
REPEAT_SIGNS: dict[str, tuple[int, int | None]] = {"*": (0, None), "+": (1, None), "?": (0, 1)}


@dataclass(eq=False, repr=False)
class Expr:
    nullable: bool
    # Bounds on the length of a match. They are exact if the expression is plain.
    shortest: float
    longest: float
    # Free of intersection, complement, references and control tokens, so that any regex engine can run it.
    plain: bool


@dataclass(eq=False, repr=False)
class Chars(Expr):
    ranges: Ranges


@dataclass(eq=False, repr=False)
class Text(Expr):
    text: str


@dataclass(eq=False, repr=False)
class Concat(Expr):
    parts: tuple[Expr, ...]


@dataclass(eq=False, repr=False)
class Choice(Expr):
    options: tuple[Expr, ...]


@dataclass(eq=False, repr=False)
class Repeat(Expr):
    part: Expr
    low: int
    high: int | None


@dataclass(eq=False, repr=False)
class Both(Expr):
    parts: tuple[Expr, ...]


@dataclass(eq=False, repr=False)
class Without(Expr):
    """Any text that the part does not match."""

    part: Expr


# Keys hold operands by id. Otherwise a recursive rule would be kept alive by its own entry.
_known: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()

NOTHING: Expr = Chars(False, inf, 0, True, ())
EMPTY: Expr = Text(True, 0, 0, True, "")


def known(key: Hashable) -> Expr | None:
    return _known.get(key)


def remember(key: Hashable, expr: Expr) -> Expr:
    _known[key] = expr
    return expr


def chars(members: Ranges) -> Expr:
    if not members:
        return NOTHING
    if ranges.is_single(members):
        return text(chr(members[0][0]))
    return known(members) or remember(members, Chars(False, 1, 1, True, members))


def char_class(members: Iterable[tuple[int, int]], *, negated: bool = False) -> Expr:
    """Returns one character of the ranges as a client wrote them: in any order, and perhaps with surrogates."""
    others = ranges.complement(members)
    return chars(others if negated else ranges.complement(others))


def text(value: str) -> Expr:
    if not value:
        return EMPTY
    return known(value) or remember(value, Text(False, len(value), len(value), True, value))


def concat(*parts: Expr) -> Expr:
    flat: list[Expr] = []
    for part in parts:
        if isinstance(part, Concat):
            flat += part.parts
        elif part is NOTHING:
            return NOTHING
        elif part is not EMPTY:
            flat.append(part)
    if len(flat) < 2:
        return flat[0] if flat else EMPTY
    if found := known(key := (Concat, *map(id, flat))):
        return found
    nullable, shortest, longest, plain = True, 0.0, 0.0, True
    for part in parts:
        nullable &= part.nullable
        shortest += part.shortest
        longest += part.longest
        plain &= part.plain
    return remember(key, Concat(nullable, shortest, longest, plain, tuple(flat)))


def choice(options: Iterable[Expr]) -> Expr:
    flat = dict.fromkeys(
        inner for option in options for inner in (option.options if isinstance(option, Choice) else (option,))
    )
    flat.pop(NOTHING, None)
    if ANY_TEXT in flat:
        return ANY_TEXT
    if len(flat) < 2:
        return next(iter(flat), NOTHING)
    if found := known(key := (Choice, frozenset(map(id, flat)))):
        return found
    nullable, plain = any(option.nullable for option in flat), all(option.plain for option in flat)
    shortest, longest = min(option.shortest for option in flat), max(option.longest for option in flat)
    return remember(key, Choice(nullable, shortest, longest, plain, tuple(flat)))


def either(*options: Expr) -> Expr:
    return choice(options)


def repeat(part: Expr, low: int = 0, high: int | None = None) -> Expr:
    if high is not None and high < low:
        return NOTHING
    if part is NOTHING:
        return NOTHING if low else EMPTY
    if part is EMPTY or high == 0:
        return EMPTY
    if high == 1 and (low == 1 or part.nullable):
        return part
    if isinstance(part, Repeat) and (part.low, part.high) == (0, None):
        return part
    if found := known(key := (Repeat, id(part), low, high)):
        return found
    shortest, longest = float(part.shortest) * low if low else 0, inf if high is None else float(part.longest) * high
    return remember(key, Repeat(part.nullable or not low, shortest, longest, part.plain, part, low, high))


def optional(part: Expr) -> Expr:
    return repeat(part, 0, 1)


def both(*parts: Expr) -> Expr:
    flat = dict.fromkeys(inner for part in parts for inner in (part.parts if isinstance(part, Both) else (part,)))
    flat.pop(ANY_TEXT, None)
    if len(flat) < 2:
        return next(iter(flat), ANY_TEXT)
    nullable = all(part.nullable for part in flat)
    shortest, longest = max(part.shortest for part in flat), min(part.longest for part in flat)
    if shortest > longest or any(isinstance(part, Without) and part.part in flat for part in flat):
        return NOTHING
    if longest == 0:
        return EMPTY if nullable else NOTHING
    key = Both, frozenset(map(id, flat))
    return known(key) or remember(key, Both(nullable, shortest, longest, False, tuple(flat)))


def if_nullable(expr: Expr) -> Expr:
    """Returns the empty text if the expression matches that, and otherwise nothing."""
    return EMPTY if expr.nullable else NOTHING


def containing(part: Expr) -> Expr:
    return concat(ANY_TEXT, part, ANY_TEXT)


def without(part: Expr) -> Expr:
    if isinstance(part, Without):
        return part.part
    if part is NOTHING or part is ANY_TEXT:
        return ANY_TEXT if part is NOTHING else NOTHING
    key = Without, id(part)
    return known(key) or remember(key, Without(not part.nullable, int(part.nullable), inf, False, part))


def operands(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, Concat | Both):
        return expr.parts
    if isinstance(expr, Choice):
        return expr.options
    return (expr.part,) if isinstance(expr, Repeat | Without) else ()


def rebuilt(expr: Expr, parts: list[Expr]) -> Expr:
    """Returns the same operator over other operands."""
    match expr:
        case Concat():
            return concat(*parts)
        case Choice():
            return choice(parts)
        case Repeat():
            return repeat(parts[0], expr.low, expr.high)
        case Both():
            return both(*parts)
        case Without():
            return without(parts[0])
    return expr


def subexpressions(expr: Expr) -> Iterator[Expr]:
    """Yields the expression and everything in it, each once, from left to right."""
    pending, seen = [expr], set()
    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            pending += reversed(operands(part))
            yield part


def substitute(expr: Expr, replace: Callable[[Expr], Expr]) -> Expr:
    """Returns the expression with each leaf replaced."""
    parts = operands(expr)
    return rebuilt(expr, [substitute(part, replace) for part in parts]) if parts else replace(expr)


def leading(expr: Expr) -> tuple[Expr, ...]:
    """Returns the operands in which a match may begin."""
    if isinstance(expr, Concat):
        for count, part in enumerate(expr.parts, 1):
            if not part.nullable:
                return expr.parts[:count]
    return operands(expr)


def with_length(expr: Expr, low: int, high: int | None) -> Expr:
    """Folds the bounds into the expression where one repeat decides its length, as in `[A-Z][a-z]*`."""
    if low <= expr.shortest and (high is None or expr.longest <= high):
        return expr
    parts = expr.parts if isinstance(expr, Concat) else (expr,)
    varying = [part for part in parts if part.shortest != part.longest]
    if len(varying) == 1 and isinstance(run := varying[0], Repeat) and run.part.shortest == run.part.longest:
        fixed, width = int(expr.shortest - run.shortest), int(run.part.shortest)
        highs = [bound for bound in (run.high, None if high is None else (high - fixed) // width) if bound is not None]
        bounded = repeat(run.part, max(run.low, -((fixed - low) // width)), min(highs, default=None))
        return concat(*(bounded if part is run else part for part in parts))
    if isinstance(expr, Choice):
        options = [with_length(option, low, high) for option in expr.options]
        if all(option.plain for option in options):
            return choice(options)
    needless = high is not None and expr.longest <= high
    return both(expr, repeat(ANY_CHAR, 0 if low <= expr.shortest else low, None if needless else high))


ANY_CHAR = chars(ranges.complement(()))
ANY_TEXT = repeat(ANY_CHAR)
