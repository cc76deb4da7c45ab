"""Terms, which are conjunctions of formulas, and the formulas that stand at their leaves."""

from dataclasses import dataclass
from typing import TypeAlias

from mortise_compiler.schemas.logic.formulas import AllOf, Formula, Source, followed
from mortise_compiler.schemas.logic.shapes import Shape

# A conjunction. The empty one allows any value.
Term: TypeAlias = tuple[Formula, ...]


@dataclass(eq=False)
class Fits(Formula):
    """The value has one of these shapes."""

    shapes: list[Shape]


ALWAYS: Formula = AllOf(Source("#", "true"), [])
NEVER: Formula = Fits(Source("#", "false"), [])


def conjunction(*formulas: Formula) -> Term:
    """Returns the term of the formulas.

    It follows references, so that equal conjunctions more often give equal terms.
    """
    parts = dict.fromkeys(map(followed, formulas))
    parts.pop(ALWAYS, None)
    return (NEVER,) if NEVER in parts else tuple(parts)


def negation(term: Term) -> Term:
    """Negates the term of one keyword, which has at most one formula."""
    [formula] = conjunction(*term) or [ALWAYS]
    if formula is NEVER:
        return ()
    return (NEVER if formula is ALWAYS else formula.negation,)
