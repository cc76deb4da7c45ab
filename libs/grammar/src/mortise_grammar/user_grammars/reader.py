"""What Lark and GBNF have in common: rules made of alternatives, sequences and repeats."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.classes import PatternError
from mortise_grammar.regular.expressions import Expr
from mortise_grammar.regular.symbols import reference

LONGEST_GRAMMAR = 2**20

_REPEAT = re.compile(r"([*+?])|\{\s*(\d{0,12})\s*(,\s*(\d{0,12})\s*)?\}|~\s*(\d{1,12})(?:\s*\.\.\s*(\d{1,12}))?")
_ESCAPE = re.compile(r"\\(?:x([0-9A-Fa-f]{2})|u([0-9A-Fa-f]{4})|U(000[0-9A-Fa-f]{5}|0010[0-9A-Fa-f]{4})|(.))", re.S)
_LETTER_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v"}


@dataclass
class Rules:
    start: str
    bodies: dict[str, Expr] = field(default_factory=dict)
    # What may stand between any two terminals.
    ignored: list[Expr] = field(default_factory=list)
    terminals: set[str] = field(default_factory=set)


class Reader(ABC):
    language: ClassVar[str]
    start: ClassVar[str]
    # Blanks and comments.
    space: ClassVar[re.Pattern[str]]
    # Matches where a sequence ends.
    sequence_end: ClassVar[re.Pattern[str]]
    # Syntax that is known and not supported, with what to say.
    refused: ClassVar[dict[str, str]]

    def __init__(self, text: str) -> None:
        self.rules = Rules(self.start)
        self._text = text
        self._offset = self._last_taken = 0
        self._references: dict[str, int] = {}

    @abstractmethod
    def statement(self) -> None: ...

    @abstractmethod
    def atom(self) -> Expr: ...

    def read(self) -> Rules:
        if len(self._text) > LONGEST_GRAMMAR:
            raise PatternError(f"it is over the limit of {LONGEST_GRAMMAR:,} characters")
        self.take("")
        while self._offset < len(self._text):
            self.statement()
        if self.start not in self.rules.bodies:
            raise PatternError(f"it has no rule named {self.start}")
        for name, offset in self._references.items():
            if name not in self.rules.bodies:
                self._offset = offset
                raise self.error(f"{name} is not defined")
        return self.rules

    def define(self, name: str, body: Expr) -> None:
        if self.rules.bodies.setdefault(name, body) is not body:
            raise PatternError(f"{name} is defined twice")

    def refer(self, name: str) -> Expr:
        self._references.setdefault(name, self._last_taken)
        return reference(name)

    def alternatives(self, closing: str = "") -> Expr:
        options = [self.sequence()]
        while self.take(r"\|"):
            options.append(self.sequence())
        if closing:
            self.expect(re.escape(closing), closing)
        return rx.choice(options)

    def sequence(self) -> Expr:
        parts = []
        while not self.sequence_end.match(self._text, self._offset):
            part = self.atom()
            # In Lark, a `?` may also begin the next rule's name.
            while not self.sequence_end.match(self._text, self._offset) and (repeat := self.take(_REPEAT)):
                part = rx.repeat(part, *self._counts(repeat))
            parts.append(part)
        return rx.concat(*parts)

    def take(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        """Takes the pattern if it comes next, and skips the space after it."""
        if match := re.compile(pattern).match(self._text, self._offset):
            space = self.space.match(self._text, match.end())
            self._last_taken, self._offset = self._offset, (space or match).end()
        return match

    def expect(self, pattern: str, what: str) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        for syntax, message in self.refused.items():
            if found := re.compile(syntax).match(self._text, self._offset):
                raise self.error(message.format(found[0][:40]))
        rest = self._text[self._offset : self._offset + 20].partition("\n")[0]
        raise self.error(f"expected {what}, found {rest!r}" if rest else f"expected {what} before the end")

    def error(self, message: str) -> PatternError:
        line = self._text[: self._offset + 1].rstrip().count("\n") + 1
        return PatternError(f"line {line}: {message}")

    def unescape(self, text: str) -> str:
        def replace(match: re.Match[str]) -> str:
            if (other := match[4]) is None:
                return chr(int(match[1] or match[2] or match[3], 16))
            if other.isalnum() and other not in _LETTER_ESCAPES:
                raise self.error(f"{match[0]} is not an escape")
            return _LETTER_ESCAPES.get(other, other)

        try:
            return _ESCAPE.sub(replace, text).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise self.error("half of a surrogate pair is not a character") from None

    def _counts(self, repeat: re.Match[str]) -> tuple[int, int | None]:
        if repeat[1]:
            return rx.REPEAT_SIGNS[repeat[1]]
        least = int(repeat[2] or repeat[5] or 0)
        most = None if repeat[3] else least
        if upper := repeat[4] or repeat[6]:
            most = int(upper)
        if most is not None and most < least:
            raise self.error(f"{repeat[0]} counts backwards")
        if (most or least) > rx.LONGEST_MINIMUM:
            raise self.error(f"{repeat[0]} is over the limit of {rx.LONGEST_MINIMUM:,}")
        return least, most
