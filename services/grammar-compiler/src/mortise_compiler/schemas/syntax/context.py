"""The part of the grammar's builder that the writers of arrays and objects see."""

from typing import Protocol

from mortise_compiler.schemas.logic.formulas import Source
from mortise_compiler.schemas.logic.solver import Solver
from mortise_compiler.schemas.logic.terms import Term
from mortise_compiler.schemas.syntax.style import Style
from mortise_grammar.constraint import KeyOrder
from mortise_grammar.regular.expressions import Expr


class Context(Protocol):
    """What writing a container needs from the grammar that it is part of."""

    solver: Solver
    style: Style
    key_order: KeyOrder

    def value(self, term: Term) -> Expr: ...

    def leave(self, source: Source) -> None:
        """Notes a keyword that the validator has to hold."""
