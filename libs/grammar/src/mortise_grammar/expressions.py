"""The one tree that patterns, clients' grammars and constraints are read into, and how it is written out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias


@dataclass(frozen=True)
class Literal:
    text: str


@dataclass(frozen=True)
class Character:
    """One character of a class."""

    regex: str


@dataclass(frozen=True)
class Lexeme:
    """A regex that llguidance matches in one go, without its parser."""

    regex: str


@dataclass(frozen=True)
class Control:
    token: int


@dataclass(frozen=True)
class Rule:
    name: str


@dataclass(frozen=True)
class Chain:
    parts: tuple["Expression", ...]


@dataclass(frozen=True)
class Choice:
    parts: tuple["Expression", ...]


@dataclass(frozen=True)
class Loop:
    part: "Expression"
    least: int
    most: int | None

    @property
    def suffix(self) -> str:
        shorthands: dict[tuple[int, int | None], str] = {(0, None): "*", (1, None): "+", (0, 1): "?"}
        return shorthands.get((self.least, self.most), f"{{{self.least},{'' if self.most is None else self.most}}}")


Expression: TypeAlias = Literal | Character | Lexeme | Control | Rule | Chain | Choice | Loop

EMPTY = Literal("")
ANY_CHARACTER = Character(r"[\x00-\x{10FFFF}]")
_PLAIN = frozenset(" \"_:,=<>!@%;'")


def chain(parts: Iterable[Expression]) -> Expression:
    flat = (inner for part in parts for inner in (part.parts if isinstance(part, Chain) else [part]) if inner != EMPTY)
    joined: list[Expression] = []
    for _, group in groupby(flat, type):
        run = list(group)
        texts = [part.text for part in run if isinstance(part, Literal)]
        joined += [Literal("".join(texts))] if texts else run
    return Chain(tuple(joined)) if len(joined) > 1 else joined[0] if joined else EMPTY


def choice(options: Iterable[Expression]) -> Expression:
    parts = tuple(options)
    return parts[0] if len(parts) == 1 else Choice(parts)


def loop(part: Expression, least: int, most: int | None) -> Expression:
    return EMPTY if most == 0 or part == EMPTY else Loop(part, least, most)


def children(expression: Expression) -> tuple[Expression, ...]:
    if isinstance(expression, Loop):
        return (expression.part,)
    return expression.parts if isinstance(expression, Chain | Choice) else ()


def leaves(expression: Expression) -> Iterator[Expression]:
    pending = [expression]
    while pending:
        if inner := children(last := pending.pop()):
            pending += reversed(inner)
        else:
            yield last


def substitute(expression: Expression, replace: Callable[[Expression], Expression]) -> Expression:
    """With each leaf replaced."""
    match expression:
        case Chain(parts):
            return chain(substitute(part, replace) for part in parts)
        case Choice(parts):
            return choice(substitute(part, replace) for part in parts)
        case Loop(part, least, most):
            return loop(substitute(part, replace), least, most)
    return replace(expression)


def is_text(expression: Expression) -> bool:
    """It can be written as one regex."""
    return not any(isinstance(leaf, Rule | Control) for leaf in leaves(expression))


def as_lexemes(expression: Expression, lexeme: Callable[[Expression], Expression]) -> Expression:
    """With each longest stretch of text replaced: fewer lexemes make faster masks, and fewer places to misread."""
    if is_text(expression):
        return expression if expression == EMPTY else lexeme(expression)
    match expression:
        case Chain(parts):
            runs = ([chain(run)] if text else run for text, run in groupby(parts, is_text))
            return Chain(tuple(as_lexemes(part, lexeme) for run in runs for part in run))
        case Choice(parts):
            texts, others = [part for part in parts if is_text(part)], [part for part in parts if not is_text(part)]
            return choice(as_lexemes(part, lexeme) for part in ([choice(texts), *others] if texts else others))
        case Loop(part, least, most):
            return Loop(as_lexemes(part, lexeme), least, most)
    return expression


def escape(character: str) -> str:
    if character in _PLAIN or (character.isascii() and character.isalnum()):
        return character
    return f"\\x{ord(character):02X}" if character.isascii() else f"\\x{{{ord(character):X}}}"


def to_regex(expression: Expression) -> str:
    """In the syntax that llguidance and outlines-core share, with no anchors and no bare slash."""
    match expression:
        case Literal(text):
            return "".join(map(escape, text))
        case Character(regex):
            return regex
        case Lexeme(regex):
            return f"(?:{regex})"
        case Chain(parts):
            return "".join(map(to_regex, parts))
        case Choice(parts):
            return f"(?:{'|'.join(map(to_regex, parts))})"
        case Loop(part):
            body = to_regex(part)
            return (body if isinstance(part, Character | Lexeme | Choice) else f"(?:{body})") + expression.suffix
    raise TypeError(f"{expression} is not text")


def to_lark(expression: Expression) -> str:
    """The body of a rule or a terminal. Each leaf of text is a lexeme of its own in a rule."""
    match expression:
        case Control(token):
            return f"<[{token}]>"
        case Rule(name):
            return name
        case Chain(parts):
            return " ".join(map(to_lark, parts))
        case Choice(parts):
            return f"({' | '.join(map(to_lark, parts))})"
        case Loop(part):
            return f"({to_lark(part)}){expression.suffix}"
    regex = expression.regex if isinstance(expression, Lexeme) else to_regex(expression)
    return f"/{regex}/" if regex else '""'


def longest_demand(expression: Expression) -> int:
    """The most characters that any one part of it demands, however optional that part is. Rules count as none."""

    def measure(node: Expression) -> tuple[int, int]:
        inner = [measure(part) for part in children(node)]
        match node:
            case Chain():
                own = sum(least for least, _ in inner)
            case Choice():
                own = min(least for least, _ in inner)
            case Loop():
                own = inner[0][0] * node.least
            case _:
                own = len(node.text) if isinstance(node, Literal) else int(isinstance(node, Character))
        return own, max([own, *(worst for _, worst in inner)])

    return measure(expression)[1]
