"""llama.cpp's GBNF."""

import re
from typing import ClassVar

from mortise_grammar.expressions import ANY_CHARACTER, Expression, Literal
from mortise_grammar.patterns import character_class
from mortise_grammar.user_grammars.reader import Reader

_CHARACTER = r"\\x..|\\u....|\\U........|\\.|[^\\]"
_RANGE = re.compile(rf"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)


class GbnfReader(Reader):
    language = "GBNF"
    start = "root"
    space = re.compile(r"(?:\s+|#.*)*")
    sequence_end = re.compile(r"[|)]|[\w-]+\s*::=|\Z")
    refused: ClassVar = {r"!?<[^\s>]+>": "{} is a token, and a grammar can only describe text"}

    def statement(self) -> None:
        name = self.expect(r"([\w-]+)\s*::=", "a rule")[1]
        self.define(name, self.alternatives())

    def atom(self) -> Expression:
        if text := self.take(r'(?s)"((?:[^"\\]|\\.)*)"'):
            return Literal(self.unescape(text[1]))
        if members := self.take(r"(?s)\[(\^?)((?:[^\]\\]|\\.)*)\]"):
            ranges = [self._range(low, high or low) for low, high in _RANGE.findall(members[2])]
            return character_class(ranges, negated=bool(members[1]))
        if self.take(r"\("):
            return self.alternatives(")")
        if self.take(r"\."):
            return ANY_CHARACTER
        return self.refer(self.expect(r"[\w-]+", "a string, a class, a rule or a group")[0])

    def _range(self, low: str, high: str) -> tuple[int, int]:
        first, last = ord(self.unescape(low)), ord(self.unescape(high))
        if first > last:
            raise self.error(f"the range {low}-{high} runs backwards")
        return first, last
