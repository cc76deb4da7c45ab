"""Turns a client's rules into llguidance's Lark, with all that is not recursive folded into regexes."""

from dataclasses import dataclass

from mortise_grammar.expressions import (
    Chain,
    Choice,
    Expression,
    Lexeme,
    Literal,
    Loop,
    Rule,
    chain,
    choice,
    is_text,
    leaves,
    substitute,
    to_lark,
    to_regex,
)
from mortise_grammar.patterns import NO_CHARACTER, PatternError, bounded
from mortise_grammar.user_grammars.lexemes import with_safe_lexemes
from mortise_grammar.user_grammars.reader import Rules

# A rule that is used twice by a rule that is used twice, and so on, would grow without end.
_LONGEST_REGEX = 200_000
# Lexemes are compared with each other, which is quick for short ones.
_LONGEST_LEXEME = 1_000


@dataclass(frozen=True)
class Lowered:
    lark: str
    # The same language, where it is regular.
    regex: str | None = None


def lower_rules(rules: Rules, then: str) -> Lowered:
    bodies = _productive(rules)
    if rules.ignored:
        _refuse_empty_classes(bodies)
        return Lowered(_tokenized(chain([Rule(rules.start), Literal(then)]), bodies, rules))
    start = chain([bodies[rules.start], Literal(then)])
    if is_text(whole := bounded(_Folder(bodies, _LONGEST_REGEX).fold(start))):
        regex = to_regex(whole)
        return Lowered(f"start: {to_lark(Lexeme(regex))}", regex)
    _refuse_empty_classes(bodies)
    folder = _Folder(bodies, _LONGEST_LEXEME)
    start = folder.fold(start)
    return Lowered(_write(with_safe_lexemes({"": start} | folder.kept)))


def _refuse_empty_classes(bodies: dict[str, Expression]) -> None:
    """A regex leaves out a way that leads to one. The parser would let the model take it, and find no way on."""
    if any(NO_CHARACTER in leaves(body) for body in bodies.values()):
        raise PatternError("it has a class that matches no character")


def _tokenized(start: Expression, bodies: dict[str, Expression], rules: Rules) -> str:
    """With `%ignore`, the author has said what the terminals are, and each takes its longest match."""
    folder = _Folder(bodies, _LONGEST_REGEX)

    def terminal(expression: Expression) -> Lexeme:
        if not is_text(folded := bounded(folder.fold(expression))):
            raise PatternError("a terminal is recursive or too large")
        return Lexeme(to_regex(folded))

    def replace(leaf: Expression) -> Expression:
        return terminal(bodies[leaf.name]) if isinstance(leaf, Rule) and leaf.name in rules.terminals else leaf

    named = {name: substitute(body, replace) for name, body in bodies.items() if name not in rules.terminals}
    return f"{_write({'': start} | named)}\n%ignore {to_lark(terminal(choice(rules.ignored)))}"


def _write(bodies: dict[str, Expression]) -> str:
    """The rule named "" is the start."""
    names = {name: f"r{number}" if name else "start" for number, name in enumerate(bodies)}

    def rename(leaf: Expression) -> Expression:
        return Rule(names[leaf.name]) if isinstance(leaf, Rule) else leaf

    return "\n".join(f"{names[name]}: {to_lark(substitute(body, rename))}" for name, body in bodies.items())


class _Folder:
    def __init__(self, bodies: dict[str, Expression], longest: int) -> None:
        self._bodies = bodies
        self._longest = longest
        self._replacements: dict[str, Expression] = {}
        self.kept: dict[str, Expression] = {}

    def fold(self, expression: Expression) -> Expression:
        return substitute(expression, lambda leaf: self._replacement(leaf) if isinstance(leaf, Rule) else leaf)

    def _replacement(self, rule: Rule) -> Expression:
        if rule.name not in self._replacements:
            self._replacements[rule.name] = rule
            body = bounded(self.fold(self._bodies[rule.name]))
            if is_text(body) and len(to_regex(body)) <= self._longest:
                self._replacements[rule.name] = body
            else:
                self.kept[rule.name] = body
        return self._replacements[rule.name]


def _productive(rules: Rules) -> dict[str, Expression]:
    """The rules in use. One that can never end would lead the model where no reply can be finished."""
    used = [rules.start, *(leaf.name for part in rules.ignored for leaf in leaves(part) if isinstance(leaf, Rule))]
    bodies: dict[str, Expression] = {}
    for name in used:
        if name not in bodies:
            bodies[name] = rules.bodies[name]
            used += (leaf.name for leaf in leaves(bodies[name]) if isinstance(leaf, Rule))
    endless = dict.fromkeys(reversed(bodies))

    def ends(expression: Expression) -> bool:
        match expression:
            case Chain(parts) | Choice(parts):
                return (all if isinstance(expression, Chain) else any)(map(ends, parts))
            case Loop(part, least):
                return not least or ends(part)
        return not (isinstance(expression, Rule) and expression.name in endless)

    while endless:
        count = len(endless)
        for name in list(endless):
            if ends(bodies[name]):
                del endless[name]
        if len(endless) == count:
            raise PatternError(f"the rule {next(iter(endless))} can never end")
    return bodies
