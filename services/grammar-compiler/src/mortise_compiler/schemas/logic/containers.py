"""The shapes of arrays and objects. Their members are terms, which are worked out only when they are needed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

from mortise_compiler.schemas.logic.formulas import Source
from mortise_compiler.schemas.logic.shapes import UNBOUNDED, Shape, finite
from mortise_compiler.schemas.logic.terms import NEVER, Term, conjunction, negation
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.automata import matches

# The way to a keyword through the conjunctions, branches and references around it. Ranks sort as the schema reads.
Rank: TypeAlias = tuple[int, ...]


class Quota(NamedTuple):
    """How many items from `start` on must fit the term."""

    term: Term
    source: Source
    low: int = 1
    high: float = UNBOUNDED
    start: int = 0


@dataclass(eq=False)
class Array(Shape):
    prefix: tuple[Term, ...] = ()
    rest: Term = ()
    min_items: int = 0
    max_items: float = UNBOUNDED
    unique: Source | None = None
    quotas: tuple[Quota, ...] = ()
    # How many leading items each schema speaks of, for `unevaluatedItems`.
    evaluated: tuple[tuple[Rank, float], ...] = ()

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.rest

    def _meet(self, other: "Array") -> Self | None:
        if other is ANY_ARRAY:
            return self
        low, high = max(self.min_items, other.min_items), min(self.max_items, other.max_items)
        if low > high:
            return None
        indices = range(max(len(self.prefix), len(other.prefix)))
        return self.but(
            prefix=tuple(conjunction(*self.item(index), *other.item(index)) for index in indices),
            rest=conjunction(*self.rest, *other.rest),
            min_items=low,
            max_items=high,
            unique=self.unique or other.unique,
            quotas=self.quotas + other.quotas,
            evaluated=self.evaluated + other.evaluated,
        )

    def _minus(self, other: Self) -> Iterator[Shape | None]:
        if other.unique and not self.unique and self.max_items > 1:
            repeating = self._meet(Array(min_items=2))
            yield repeating and repeating.leaving([other.unique])
        yield self._meet(Array(max_items=other.min_items - 1))
        if (most := finite(other.max_items)) is not None:
            yield self._meet(Array(min_items=most + 1))
        for index, term in enumerate(other.prefix):
            yield self._meet(Array(((),) * index + (negation(term),), min_items=index + 1))
        if other.rest:
            start = len(other.prefix)
            odd_one = Quota(negation(other.rest), other.rest[0].source, start=start)
            yield self._meet(Array(min_items=start + 1, quotas=(odd_one,)))
        for quota in other.quotas:
            if quota.low:
                yield self._meet(Array(quotas=(quota._replace(low=0, high=quota.low - 1),)))
            if (most := finite(quota.high)) is not None:
                yield self._meet(Array(quotas=(quota._replace(low=most + 1, high=UNBOUNDED),)))


class KeyRule(NamedTuple):
    """A term for the values under some keys: those that match `pattern` but no exception."""

    term: Term
    source: Source
    pattern: rx.Expr = rx.ANY_TEXT
    except_names: frozenset[str] = frozenset()
    except_patterns: tuple[rx.Expr, ...] = ()

    def covers(self, key: str) -> bool:
        return (
            key not in self.except_names
            and matches(self.pattern, key)
            and not any(matches(pattern, key) for pattern in self.except_patterns)
        )

    @property
    def keys(self) -> rx.Expr:
        """The keys that it covers. `except_names` are not taken out, as members are never written as other keys."""
        return rx.both(self.pattern, *map(rx.without, self.except_patterns))

    @property
    def other_keys(self) -> rx.Expr:
        return rx.either(rx.without(self.pattern), *self.except_patterns)


class Declaration(NamedTuple):
    """The keys that one schema speaks of. They decide the order of keys, which are unevaluated, and which are extra."""

    rank: Rank = ()
    # None without a `properties` keyword.
    names: tuple[str, ...] | None = None
    patterns: tuple[rx.Expr, ...] = ()
    others: bool = False
    # The keys of an object in `enum` or `const` have an order, but do not count as evaluated.
    evaluates: bool = True
    # Those of a keyword that is left to the validator come from several schemas, and have no one order.
    ordered: bool = True


@dataclass(eq=False)
class Object(Shape):
    members: dict[str, Term] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    # Required only so that the value breaks an excluded schema.
    intruders: frozenset[str] = frozenset()
    rules: tuple[KeyRule, ...] = ()
    # Some key that is not a member must be there and obey this.
    witness: KeyRule | None = None
    min_keys: int = 0
    max_keys: float = UNBOUNDED
    count_source: Source | None = None
    declarations: tuple[Declaration, ...] = ()

    def value(self, key: str) -> Term:
        by_rule = (formula for rule in self.rules if rule.covers(key) for formula in rule.term)
        return conjunction(*self.members.get(key, ()), *by_rule)

    @cached_property
    def declared(self) -> dict[str, None]:
        """The declared keys as they were met: those that always apply, and then those of branches."""
        return _names(self.declarations)

    @property
    def placed(self) -> set[str]:
        """The keys that have a fixed place."""
        return {*_names(declaration for declaration in self.declarations if declaration.ordered), *self.required}

    @property
    def key_orders(self) -> list[tuple[str, ...]]:
        """The orders in which the keys may be written.

        From top to bottom. Where branches stand above the keys that always apply, those may come first instead.
        """
        from_the_top = _names(sorted(self.declarations, key=lambda declaration: declaration.rank))
        unlisted = dict.fromkeys(self.members)
        return list(dict.fromkeys(tuple(names | unlisted) for names in (from_the_top, self.declared)))

    @property
    def needs_unlisted_keys(self) -> bool:
        return self.witness is not None or any(key not in self.declared for key in self.intruders)

    def _meet(self, other: "Object") -> Self | None:
        if other is ANY_OBJECT:
            return self
        required = self.required | other.required
        low, high = max(self.min_keys, other.min_keys), min(self.max_keys, other.max_keys)
        members = self.members | other.members
        for key in self.members.keys() & other.members.keys():
            members[key] = conjunction(*self.members[key], *other.members[key])
        if max(low, len(required)) > high:
            return None
        return self.but(
            members=members,
            required=required,
            intruders=required - (self.required - self.intruders) - (other.required - other.intruders),
            rules=self.rules + other.rules,
            min_keys=low,
            max_keys=high,
            count_source=other.count_source or self.count_source,
            declarations=self.declarations + other.declarations,
        )

    def _minus(self, other: Self) -> Iterator[Shape | None]:
        for key, term in other.members.items():
            # One shape says both that a required key is missing and that its value is wrong.
            wrong = negation(term)
            yield self._meet(Object({key: wrong})) if key in other.required else self._with(key, wrong)
        for rule in other.rules:
            yield from self.with_some(rule._replace(term=negation(rule.term)))
        yield self._meet(Object(max_keys=other.min_keys - 1, count_source=other.count_source))
        if (most := finite(other.max_keys)) is not None:
            yield self._meet(Object(min_keys=most + 1, count_source=other.count_source))

    def with_some(self, rule: KeyRule) -> Iterator[Shape | None]:
        """Yields shapes in which some key that the rule covers has a value that fits it."""
        if NEVER in rule.term:
            return
        yield from (self._with(key, rule.term) for key in self.members if rule.covers(key))
        if any(NEVER in own.term and own.keys is rx.ANY_TEXT for own in self.rules):
            return
        if self.witness:
            yield self.leaving([rule.source])
        else:
            yield self.but(witness=rule, members=dict.fromkeys(sorted(rule.except_names), ()) | self.members)

    def _with(self, key: str, term: Term) -> Self | None:
        if NEVER in term:
            return None
        return self._meet(Object({key: term}, required=frozenset([key]), intruders=frozenset([key])))


def _names(declarations: Iterable[Declaration]) -> dict[str, None]:
    return dict.fromkeys(name for declaration in declarations for name in declaration.names or ())


ANY_ARRAY, ANY_OBJECT = Array(), Object()
