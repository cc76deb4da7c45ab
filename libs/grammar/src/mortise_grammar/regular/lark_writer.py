"""Writes a grammar as llguidance's Lark."""

from mortise_common.errors import InvalidConstraintError
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.json_strings import quoted
from mortise_grammar.regular.regex_writer import RegexWriter, atom, quantifier
from mortise_grammar.regular.symbols import Arrangement, Control, Lexeme, Reference, Rule, Written

# llguidance numbers its symbols in 16 bits, and adds some of its own.
MAX_RULES = 30_000
TOO_MANY_RULES = f"the schema needs more grammar rules than the limit of {MAX_RULES:,}"
# It reads definitions by recursion, and a stack overflow would take its process down.
MAX_CHAIN = 1_500
_SIGNS: dict[type[rx.Expr], str] = {rx.Choice: " | ", rx.Both: " & "}


class GrammarLimitError(InvalidConstraintError):
    """A grammar has more rules, or longer chains of them, than llguidance can take."""


class LarkWriter:
    """Collects definitions. The names that it makes up begin with the `prefix`, in upper case for terminals.

    A regex that is longer than `max_regex_length` is split into terminals, which can share their parts.
    """

    def __init__(self, prefix: str = "", max_regex_length: float = 2_000) -> None:
        self.signposts: dict[str, str] = {}
        self._prefix = prefix
        self._regexes = RegexWriter(max_regex_length)
        self._rules: dict[rx.Expr, str] = {}
        self._terminals: dict[rx.Expr, str] = {}
        self._definitions: dict[str, str] = {}
        self._uses: list[tuple[str, rx.Expr]] = []

    @property
    def text(self) -> str:
        return "\n".join(self._definitions.values()) + "\n"

    def define(self, name: str, body: rx.Expr) -> None:
        """Adds a rule, and all that it uses, depth first as llguidance reads them. Its text must stand in lexemes."""
        pending = [(name, body, 0)]
        most_definitions = len(self._definitions) + MAX_RULES
        while pending:
            name, expr, depth = pending.pop()
            if name in self._definitions:
                continue
            if depth > MAX_CHAIN:
                raise GrammarLimitError(f"references or prefixItems chain more rules than the limit of {MAX_CHAIN:,}")
            if len(self._definitions) == most_definitions:
                raise GrammarLimitError(TOO_MANY_RULES)
            is_terminal = self._terminals.get(expr) == name
            self._definitions[name] = f"{name}: {self._terminal_body(expr)}" if is_terminal else self._rule(name, expr)
            pending += ((*use, depth + 1) for use in reversed(self._uses))
            self._uses.clear()

    def ignore(self, text: rx.Expr) -> None:
        """Lets the text stand between any two lexemes."""
        self.define(name := self._terminal(text), text)
        self._definitions["%ignore"] = f"%ignore {name}"

    def _rule(self, name: str, expr: rx.Expr) -> str:
        if isinstance(expr, Arrangement):
            self.signposts |= expr.signposts(name)
            return expr.lark_rules(name, self._sequence)
        body = expr.body if isinstance(expr, Rule) else expr
        return f"{name}: " + " | ".join(map(self._sequence, body.options if isinstance(body, rx.Choice) else [body]))

    def _sequence(self, expr: rx.Expr) -> str:
        return " ".join(
            self._symbol(part.part) + quantifier(part) if isinstance(part, rx.Repeat) else self._symbol(part)
            for part in (expr.parts if isinstance(expr, rx.Concat) else [expr])
        )

    def _symbol(self, expr: rx.Expr) -> str:
        if expr is rx.EMPTY:
            return '""'
        if isinstance(expr, Reference):
            return expr.name
        if isinstance(expr, Control):
            return f"<[{expr.token}]>"
        if isinstance(expr, Lexeme):
            return self._terminal(quoted(expr.content) if expr.quoted else expr.content)
        return self._named(expr, self._rules, f"{self._prefix}r")

    def _terminal(self, expr: rx.Expr) -> str:
        return self._named(expr, self._terminals, f"{self._prefix.upper()}T")

    def _terminal_body(self, expr: rx.Expr) -> str:
        if expr.plain and (regex := self._regexes.write(expr)) is not None:
            return _slashed(regex)
        match expr:
            case rx.Text() | rx.Chars():
                return _inline(expr)
            case Written():
                return _slashed(expr.regex)
            case rx.Repeat():
                return self._terminal(expr.part) + quantifier(expr)
            case rx.Without():
                # On its own, `~` would also match bytes that are not UTF-8.
                return f"{self._terminal(rx.ANY_TEXT)} & ~{self._terminal(expr.part)}"
            case rx.Both() if not all(isinstance(part, rx.Without) for part in expr.parts):
                return " & ".join(
                    f"~{self._terminal(part.part)}" if isinstance(part, rx.Without) else self._terminal(part)
                    for part in expr.parts
                )
        sign, parts = _SIGNS.get(type(expr), " "), rx.operands(expr)
        return sign.join(_inline(part) if isinstance(part, rx.Text) else self._terminal(part) for part in parts)

    def _named(self, expr: rx.Expr, names: dict[rx.Expr, str], stem: str) -> str:
        if expr not in names:
            names[expr] = f"{stem}{len(names)}"
        self._uses.append((names[expr], expr))
        return names[expr]


def _inline(expr: rx.Text | rx.Chars) -> str:
    return _slashed(atom(expr))


def _slashed(regex: str) -> str:
    return f"/{regex}/" if regex else '""'
