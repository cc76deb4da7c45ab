"""Builds the grammar of a term: one rule for each term that can be reached, without those that no value satisfies."""

from collections import defaultdict

from mortise_compiler.schemas.logic.containers import Array, Object
from mortise_compiler.schemas.logic.formulas import Source
from mortise_compiler.schemas.logic.shapes import Constants, Number, Shape, String
from mortise_compiler.schemas.logic.solver import Solver, needed_terms
from mortise_compiler.schemas.logic.terms import Term, conjunction
from mortise_compiler.schemas.syntax import objects
from mortise_compiler.schemas.syntax.arrays import array
from mortise_compiler.schemas.syntax.notations import Members, bracketed_members
from mortise_compiler.schemas.syntax.numbers import numeral
from mortise_compiler.schemas.syntax.shuffles import Shuffle
from mortise_compiler.schemas.syntax.style import MOST_LEVELS, Style, other_spellings
from mortise_grammar.constraint import KeyOrder
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.automata import is_empty
from mortise_grammar.regular.lark_writer import MAX_RULES, TOO_MANY_RULES
from mortise_grammar.regular.symbols import Rule, lexeme, new_rule
from mortise_grammar.validation.document import SchemaError


class GrammarBuilder:
    def __init__(self, solver: Solver, style: Style, key_order: KeyOrder, *, extra_keys: bool) -> None:
        self.solver = solver
        self.style = style
        self.key_order = key_order
        self.checked: set[Source] = set()
        self._extra_keys = extra_keys
        self._parameters: Term | None = None
        self._values: dict[Term, rx.Expr] = {}
        self._rules: list[tuple[Rule, Term]] = []
        self._users: defaultdict[Rule, list[Rule]] = defaultdict(list)
        self._current = new_rule()
        self._productive: set[rx.Expr] = set()

    def build(self, term: Term, arguments: Members | None, *, of_tool: bool) -> Rule:
        """Returns the start rule of the term's grammar.

        With `arguments`, the value is an object whose members are written in that notation, without brackets.
        """
        self._parameters = term if of_tool else None
        start = self._current
        start.body = self._bare_members(term, arguments) if arguments else self.value(term)
        # The list grows as rules are built. A loop, unlike recursion, takes references of any depth.
        for rule, rule_term in self._rules:
            self._current = rule
            rule.body = self._alternatives(self._shapes(rule_term))
        self._drop_unproductive([start, *(rule for rule, _ in self._rules)])
        if start not in self._productive:
            raise self._unsatisfiable(term)
        self.style.make_room(self._depth())
        return start

    def value(self, term: Term) -> rx.Expr:
        term = conjunction(*term)
        if term not in self._values:
            shapes = self.solver.shapes(term)
            if any(isinstance(shape, Array | Object) for shape in shapes):
                self._values[term] = self._later(term)
            else:
                self._values[term] = self._alternatives(shapes)
        if isinstance(value := self._values[term], Rule):
            self._users[value].append(self._current)
        return value

    def leave(self, source: Source) -> None:
        self.checked.add(source)

    def _later(self, term: Term) -> Rule:
        if len(self._rules) == MAX_RULES:
            raise SchemaError("#", TOO_MANY_RULES)
        self._rules.append((rule := new_rule(), term))
        return rule

    def _depth(self) -> int:
        """Returns how many arrays and objects can stand one inside another, as far as indentation cares."""
        level = {rule for rule, _ in self._rules}
        for depth in range(MOST_LEVELS):
            if not level:
                return depth
            level = {user for rule in level for user in self._users[rule]}
        return MOST_LEVELS

    def _shapes(self, term: Term) -> list[Shape]:
        shapes = self.solver.shapes(term)
        return shapes if self._extra_keys else objects.without_extra_keys(shapes, of_tool=term == self._parameters)

    def _alternatives(self, shapes: list[Shape]) -> rx.Expr:
        listed = [value for shape in shapes if isinstance(shape, Constants) for value in shape.values.values()]
        options = [self.style.constants(listed, other_spellings(listed))]
        conditional = objects.conditional_keys(shapes)
        for shape in shapes:
            self.checked |= shape.checked
            match shape:
                case String() if not is_empty(shape.language):
                    options.append(self.style.string(shape.language))
                case Number():
                    options.append(lexeme(numeral(shape, self.leave)))
                case Array():
                    options.append(array(shape, self))
                case Object():
                    members = objects.members(shape, self, bracketed_members(self), conditional[shape])
                    options.append(self.style.enclosed("{}", members, may_be_empty=objects.may_be_empty(shape)))
        return rx.choice(options)

    def _bare_members(self, term: Term, notation: Members) -> rx.Expr:
        options, shapes = [], self._shapes(term)
        conditional = objects.conditional_keys(shapes)
        for shape in shapes:
            assert isinstance(shape, Object)
            self.checked |= shape.checked
            members = objects.members(shape, self, notation, conditional[shape])
            filled = rx.either(members, self.style.tagged(blank)) if (blank := self.style.notation.blank) else members
            options.append(rx.optional(filled) if objects.may_be_empty(shape) else members)
        return rx.choice(options)

    def _drop_unproductive(self, rules: list[Rule]) -> None:
        """Removes the rules that can never be finished, which would lead a model into a dead end, or on for ever."""
        pending = dict.fromkeys(rules)
        while pending:
            rule, _ = pending.popitem()
            if rule not in self._productive and self._can_finish(rule.body):
                self._productive.add(rule)
                pending |= dict.fromkeys(self._users[rule])
        pruned: dict[rx.Expr, rx.Expr] = {}
        for rule in {user for dead in rules if dead not in self._productive for user in self._users[dead]}:
            rule.body = self._pruned(rule.body, pruned)

    def _can_finish(self, body: rx.Expr) -> bool:
        stuck: set[rx.Expr] = set()

        def visit(expr: rx.Expr) -> bool:
            if expr.nullable or expr in self._productive:
                return True
            if expr is rx.NOTHING or isinstance(expr, Rule) or expr in stuck:
                return False
            if isinstance(expr, Shuffle):
                finishes = expr.changed(lambda member: member if visit(member) else rx.NOTHING) is not rx.NOTHING
            else:
                finishes = (any if isinstance(expr, rx.Choice) else all)(map(visit, rx.operands(expr)))
            (self._productive if finishes else stuck).add(expr)
            return finishes

        return visit(body)

    def _pruned(self, expr: rx.Expr, done: dict[rx.Expr, rx.Expr]) -> rx.Expr:
        if isinstance(expr, Rule):
            return expr if expr in self._productive else rx.NOTHING
        if expr not in done and isinstance(expr, Shuffle):
            done[expr] = expr.changed(lambda member: self._pruned(member, done))
        elif expr not in done:
            done[expr] = rx.rebuilt(expr, [self._pruned(part, done) for part in rx.operands(expr)])
        return done[expr]

    def _unsatisfiable(self, term: Term) -> SchemaError:
        """Follows what is required down to the place that has no value."""
        path, seen = "#", set()
        places: list[str] = []
        while term not in seen:
            seen.add(term)
            path = next((formula.source.path for formula in term if formula.source.path != "#"), path)
            needs = (need for shape in self.solver.shapes(term) for need in needed_terms(shape).items())
            lacking = next(((place, need) for place, need in needs if self._has_no_value(need)), None)
            if lacking is None:
                where = f" for the required {', '.join(places)}" if places else ""
                return SchemaError(path, f"no value satisfies the schema{where}", unsatisfiable=True)
            places.append(lacking[0])
            term = lacking[1]
        cause = f"no finite value satisfies the schema: its {places[-1]} needs another such value"
        return SchemaError(path, cause, unsatisfiable=True)

    def _has_no_value(self, term: Term) -> bool:
        return term in self._values and not self._can_finish(self._values[term])
