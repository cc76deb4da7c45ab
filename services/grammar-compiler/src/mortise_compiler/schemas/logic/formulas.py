"""What a schema says, with drafts, references and the many spellings of a condition taken out.

Formulas compare by identity. A document has finitely many, so it has finitely many conjunctions of them, and that is
why work on a recursive schema comes to an end.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple


class Source(NamedTuple):
    """A keyword in the schema as the client wrote it."""

    path: str
    keyword: str


@dataclass(eq=False)
class Formula:
    source: Source

    @cached_property
    def negation(self) -> "Formula":
        return Not(self.source, self)


@dataclass(eq=False)
class AllOf(Formula):
    parts: list[Formula]


@dataclass(eq=False)
class AnyOf(Formula):
    parts: list[Formula]


@dataclass(eq=False)
class OneOf(Formula):
    parts: list[Formula]


@dataclass(eq=False)
class Not(Formula):
    part: Formula

    @cached_property
    def negation(self) -> Formula:
        return self.part


@dataclass(eq=False)
class Ref(Formula):
    """A reference. Its target is set once that has been read."""

    target: Formula


@dataclass(eq=False)
class KeysFit(Formula):
    keys: Formula


@dataclass(eq=False)
class Unevaluated(Formula):
    """Holds for the members that nothing else in the enclosing `AllOf` speaks of."""

    kind: Literal["object", "array"]
    members: Formula


@dataclass(eq=False)
class Unmasked(Formula):
    """A condition that is left to the validator."""


def followed(formula: Formula) -> Formula:
    while isinstance(formula, Ref):
        formula = formula.target
    return formula


def in_place(formula: Formula) -> list[Formula]:
    """Returns the formulas directly below that speak of the same value."""
    if isinstance(formula, AllOf | AnyOf | OneOf):
        return formula.parts
    if isinstance(formula, Ref):
        return [formula.target]
    return [formula.part] if isinstance(formula, Not) else []
