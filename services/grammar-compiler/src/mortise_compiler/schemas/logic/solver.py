"""Works out the shapes of a term: its disjunctive normal form, one level of the value deep.

That form can be exponentially large. A keyword that would make it too large, or that comes when the work allowed for
the document is spent, is left to the validator.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, count
from typing import TypeVar

from mortise_compiler.schemas.logic import evaluation
from mortise_compiler.schemas.logic.containers import Array, KeyRule, Object, Rank
from mortise_compiler.schemas.logic.formulas import (
    AllOf,
    AnyOf,
    Formula,
    KeysFit,
    Not,
    OneOf,
    Ref,
    Source,
    Unevaluated,
    followed,
    in_place,
)
from mortise_compiler.schemas.logic.keywords import ANY_VALUE
from mortise_compiler.schemas.logic.overlaps import rivals
from mortise_compiler.schemas.logic.shapes import Constants, Shape, String
from mortise_compiler.schemas.logic.terms import NEVER, Fits, Term, conjunction
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.automata import is_empty

S = TypeVar("S", bound=Shape)

MAX_ALTERNATIVES = 64
_STEPS_PER_DOCUMENT, _STEPS_PER_SUBSCHEMA = 30_000, 30
# How deep to look into a value for proof that a shape has none. Looking less deep costs size, never correctness.
_PROOF_DEPTH = 3
_MAX_OPEN_TERMS = 6


class Solver:
    def __init__(self, subschemas: int) -> None:
        self._steps_left = _STEPS_PER_DOCUMENT + _STEPS_PER_SUBSCHEMA * subschemas
        self._solved: dict[Term, list[Shape]] = {}
        self._open: list[Term] = []
        self._late_ranks = count(1 << 32)

    def shapes(self, term: Term) -> list[Shape]:
        """Returns the term's shapes, none of which has anything excluded. One may still be empty, through a member."""
        if term not in self._solved:
            self._open.append(term)
            shapes = self._conjoin(ANY_VALUE, term, ())
            self._solved[term] = [settled for shape in shapes for settled in self._settle(shape)]
            self._open.pop()
        return self._solved[term]

    def _peek(self, term: Term) -> list[Shape] | None:
        """Returns the shapes, unless asking for them now could go round in a circle."""
        if term not in self._solved:
            too_deep = len(self._open) >= _MAX_OPEN_TERMS and not all(map(_is_simple, term))
            if too_deep or term in self._open:
                return None
        return self.shapes(term)

    def _conjoin(self, shapes: list[Shape], formulas: Iterable[Formula], rank: Rank) -> list[Shape]:
        # What does not branch goes first, as it may rule branches out.
        clauses = sorted(_clauses(formulas, rank, set()), key=lambda clause: not isinstance(clause[0], Fits))
        for formula, clause_rank in clauses:
            shapes = self._apply(shapes, formula, clause_rank) if shapes else shapes
        return shapes

    def _apply(self, shapes: list[Shape], formula: Formula, rank: Rank) -> list[Shape]:
        self._steps_left -= len(shapes)
        match formula:
            case Fits():
                parts = [evaluation.ranked(part, rank) for part in formula.shapes]
                return [met for part in parts for shape in shapes if (met := shape.meet(part))]
            case Not():
                return [shape.but(excluded=(*shape.excluded, formula)) for shape in shapes]
            case AnyOf() | OneOf() if self._steps_left > 0:
                return self._branch(shapes, formula, rank)
            case KeysFit():
                return self._for_each(shapes, Object, lambda shape: self._limit_keys(shape, formula))
            case Unevaluated(kind="object"):
                return self._for_each(shapes, Object, lambda shape: evaluation.close_object(shape, formula, rank))
            case Unevaluated():
                return self._for_each(shapes, Array, lambda shape: evaluation.close_array(shape, formula, rank))
        return evaluation.given_up(shapes, formula)

    def _branch(self, shapes: list[Shape], formula: AnyOf | OneOf, rank: Rank) -> list[Shape]:
        branches = [
            self._possible(self._conjoin(shapes, [part], (*rank, index))) for index, part in enumerate(formula.parts)
        ]
        if isinstance(formula, OneOf):
            others = [Not(formula.source, part) for part in formula.parts]
            result = [
                shape.but(excluded=(*shape.excluded, *(others[index] for index in indices))) if indices else shape
                for shape, indices in rivals(branches, self._peek)
            ]
        else:
            result = list(dict.fromkeys(shape for branch in branches for shape in branch))
        # Only a product of alternatives is exponential. A long list of them is as large as the client wrote it.
        if len(result) > max(MAX_ALTERNATIVES, len(shapes) + len(ANY_VALUE) * len(branches)) and _multiplies(shapes):
            return evaluation.given_up(shapes, formula)
        return result

    def _settle(self, shape: Shape) -> list[Shape]:
        """Takes away all that the shape excludes."""
        if not shape.excluded:
            return [shape]
        return self._subtract(shape.but(excluded=()), [(each.negation, each.source) for each in shape.excluded])

    def _subtract(self, whole: Shape, formulas: Iterable[tuple[Formula, Source]]) -> list[Shape]:
        """Returns shapes for the values of `whole` that fit none of the formulas.

        Each formula comes with the keyword to leave to the validator if taking it away makes too many shapes.
        """
        shapes, crowded = [whole], False
        for formula, blame in formulas:
            rest = list(
                dict.fromkeys(left for shape in shapes for left in self._minus(shape, followed(formula), blame))
            )
            crowded = crowded or len(rest) > MAX_ALTERNATIVES
            if crowded:
                # The first to go are values that break the formula only by a key that their own schema does not list.
                listed = [shape for shape in rest if not (isinstance(shape, Object) and shape.needs_unlisted_keys)]
                rest = listed or rest
            shapes = rest if len(rest) <= MAX_ALTERNATIVES else [shape.leaving([blame]) for shape in shapes]
        return shapes

    def _minus(self, shape: Shape, formula: Formula, blame: Source) -> list[Shape]:
        if self._steps_left <= 0:
            return [shape.leaving([blame])]
        if not self._possible(self._conjoin([shape], [formula], self._late_rank())):
            return [shape]
        match formula:
            case Fits():
                shapes = [shape]
                for other in formula.shapes:
                    shapes = self._possible(left for each in shapes for left in each.minus(other))
                    if len(shapes) > MAX_ALTERNATIVES:
                        return [shape.leaving([blame])]
                return shapes
            case AllOf():
                return [left for part in formula.parts for left in self._subtract(shape, [(part, blame)])]
            case AnyOf():
                return self._subtract(shape, [(part, blame) for part in formula.parts])
            case OneOf() if len(formula.parts) <= MAX_ALTERNATIVES:
                none = self._subtract(shape, [(part, blame) for part in formula.parts])
                return none + [left for pair in combinations(formula.parts, 2) for left in self._with(shape, pair)]
            case Not():
                return self._with(shape, [formula.part])
            case KeysFit() | Unevaluated(kind="object") if not isinstance(shape, Object):
                return []
            case Unevaluated(kind="array") if not isinstance(shape, Array):
                return []
            case KeysFit() if isinstance(shape, Object) and (keys := self._strings(formula.keys.negation)):
                odd_key = KeyRule((), formula.source, keys.language)
                return self._possible(filter(None, shape.leaving(keys.checked).with_some(odd_key)))
        return [shape.leaving([blame])]

    def _with(self, shape: Shape, formulas: Iterable[Formula]) -> list[Shape]:
        shapes = self._possible(self._conjoin([shape], formulas, self._late_rank()))
        return [settled for each in shapes for settled in self._settle(each)]

    def _late_rank(self) -> Rank:
        return (next(self._late_ranks),)

    def _limit_keys(self, shape: Object, formula: KeysFit) -> Shape | None:
        if not (keys := self._strings(formula.keys)):
            return shape.leaving([formula.source])
        match self._peek(conjunction(formula.keys)):
            case [Constants(values=listed)]:
                names = [name for name in listed.values() if isinstance(name, str)]
                others = KeyRule((NEVER,), formula.source, except_names=frozenset(names))
                return shape.meet(Object(dict.fromkeys(names, ()), rules=(others,), checked=keys.checked))
        others = KeyRule((NEVER,), formula.source, except_patterns=(keys.language,))
        return shape.meet(Object(rules=(others,), checked=keys.checked))

    def _strings(self, formula: Formula) -> String | None:
        """Returns all strings that fit, as one shape."""
        shapes = self._peek(conjunction(formula))
        if shapes is None:
            return None
        checked = frozenset(source for shape in shapes for source in shape.checked)
        return String(string_language(shapes), checked=checked)

    def _possible(self, shapes: Iterable[Shape]) -> list[Shape]:
        return [shape for shape in shapes if not self._is_empty(shape, _PROOF_DEPTH)]

    def _is_empty(self, shape: Shape, depth: int) -> bool:
        self._steps_left -= 1
        if isinstance(shape, String):
            return is_empty(shape.language)
        for term in needed_terms(shape).values() if depth else ():
            shapes = self._peek(term)
            if shapes is not None and all(self._is_empty(member, depth - 1) for member in shapes):
                return True
        return False

    @staticmethod
    def _for_each(shapes: list[Shape], kind: type[S], change: Callable[[S], Shape | None]) -> list[Shape]:
        return [changed for shape in shapes if (changed := change(shape) if isinstance(shape, kind) else shape)]


def needed_terms(shape: Shape) -> dict[str, Term]:
    """Returns what every value of the shape must hold a value of, by a name for its place."""
    if isinstance(shape, Object):
        return {f"property {key!r}": shape.value(key) for key in shape.members if key in shape.required}
    if isinstance(shape, Array):
        indices = range(min(shape.min_items, len(shape.prefix) + 1))
        items = {f"item {index}": shape.item(index) for index in indices}
        for number, quota in enumerate(shape.quotas, 1):
            if quota.low and quota.start >= len(shape.prefix):
                items[f"contained item {number}"] = conjunction(*shape.rest, *quota.term)
        return items
    return {}


def string_language(shapes: list[Shape]) -> rx.Expr:
    listed = (value for shape in shapes if isinstance(shape, Constants) for value in shape.values.values())
    described = (shape.language for shape in shapes if isinstance(shape, String))
    return rx.choice([*described, *(rx.text(value) for value in listed if isinstance(value, str))])


def _clauses(formulas: Iterable[Formula], rank: Rank, seen: set[Formula]) -> Iterator[tuple[Formula, Rank]]:
    """Flattens conjunctions and references. Each clause comes once, however many references lead to it."""
    for index, formula in enumerate(formulas):
        if formula not in seen:
            seen.add(formula)
            if isinstance(formula, AllOf | Ref):
                yield from _clauses(in_place(formula), (*rank, index), seen)
            else:
                yield formula, (*rank, index)


def _is_simple(formula: Formula) -> bool:
    """Tells whether solving it looks at no other term."""
    return all(isinstance(clause, Fits) for clause, _ in _clauses([formula], (), set()))


def _multiplies(shapes: list[Shape]) -> bool:
    return len(shapes) > len({type(shape) for shape in shapes})
