"""Parses a client's JSON within a bound on its values, and without keeping other threads waiting.

A value takes up to a hundred times the memory of its text. A parser in C holds the GIL until it has finished, which for
a large text is up to half a second. So a large text is read here in Python, a value at a time, and counted on the way.
"""

import re
from dataclasses import dataclass
from typing import Any, NoReturn

from pydantic_core import from_json

from mortise_gateway.core import limits
from mortise_grammar import exact_json

# A text up to this size cannot pass the limits, and the parser in C takes some tens of milliseconds over it at worst.
SMALL_BYTES = limits.COSTLY_VALUES
_LEVELS = 200
_TOKEN = re.compile(
    rb"[ \t\n\r]*+(?:(?P<integer>-?(?:0|[1-9]\d*+)(?![.eE]))"
    rb"|(?P<decimal>-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][-+]?\d++)?)"
    rb"|(?P<other>true|false|null|.|\Z))",
    re.DOTALL,
)
_WORDS = {b"true": True, b"false": False, b"null": None}
# Part of a string, short enough to decode in a moment. It does not end inside a character or a surrogate pair.
_STRETCH = re.compile(
    rb'(?:[^"\\]{1,256}+[\x80-\xbf]{0,3}+|\\u[dD][89abAB]..\\u....|\\u....|\\.){1,1024}+',
    re.DOTALL,
)


class TooManyValuesError(ValueError):
    def __init__(self) -> None:
        others = f"{limits.COSTLY_VALUES:,} may be keys, strings, arrays, objects or decimals"
        super().__init__(f"the limit is {limits.VALUES:,} values of JSON in a body, of which {others}")


@dataclass
class ValueCount:
    """Counts the values of the texts that share one limit."""

    values: int = 0
    costly: int = 0

    def add(self, *, costly: bool) -> None:
        self.values += 1
        if costly:
            self.costly += 1
        if self.values > limits.VALUES or self.costly > limits.COSTLY_VALUES:
            raise TooManyValuesError


def loads(text: str | bytes | bytearray, count: ValueCount | None = None) -> Any:
    """Parses as `exact_json.loads` does. Without a `count` the text has the limits to itself. Raises `ValueError`."""
    if count is None and len(text) <= SMALL_BYTES:
        return exact_json.loads(text)
    return _Reader(text.encode() if isinstance(text, str) else text, count or ValueCount()).whole()


class _Reader:
    def __init__(self, data: bytes | bytearray, count: ValueCount) -> None:
        self._data = data
        self._count = count
        self._position = 0
        # The kind and the bytes of the token that ends at the position.
        self._kind = ""
        self._token = b""

    def whole(self) -> Any:
        self._advance()
        value = self._value(0)
        if self._token:
            self._fail("trailing characters")
        return value

    def _advance(self) -> None:
        match = _TOKEN.match(self._data, self._position)
        assert match
        self._kind, self._position = match.lastgroup or "", match.end()
        self._token = bytes(match[self._kind])

    def _take(self, token: bytes) -> bool:
        if found := self._token == token:
            self._advance()
        return found

    def _value(self, depth: int) -> Any:
        kind, token = self._kind, self._token
        self._count.add(costly=kind != "integer" and token not in _WORDS)
        if depth > _LEVELS:
            self._fail("recursion limit exceeded")
        if token == b'"':
            return self._string()
        if token in (b"[", b"{"):
            self._advance()
            return self._array(depth + 1) if token == b"[" else self._object(depth + 1)
        if kind == "other" and token not in _WORDS:
            self._fail("expected a value")
        self._advance()
        if kind == "other":
            return _WORDS[token]
        return int(token) if kind == "integer" else exact_json.number(token.decode())

    def _array(self, depth: int) -> list[Any]:
        items: list[Any] = []
        while not self._take(b"]"):
            if items and not self._take(b","):
                self._fail("expected `,` or `]`")
            items.append(self._value(depth))
        return items

    def _object(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        while not self._take(b"}"):
            if members and not self._take(b","):
                self._fail("expected `,` or `}`")
            if self._token != b'"':
                self._fail("a key must be a string")
            key = self._value(depth)
            if not self._take(b":"):
                self._fail("expected `:`")
            members[key] = self._value(depth)
        return members

    def _string(self) -> str:
        pieces = []
        while stretch := _STRETCH.match(self._data, self._position):
            try:
                pieces.append(from_json(b'"%b"' % stretch[0]))
            except ValueError as error:
                self._fail(f"{str(error).partition(' at line')[0]}, in the string")
            self._position = stretch.end()
        if not self._data.startswith(b'"', self._position):
            self._fail("a string does not end")
        self._position += 1
        self._advance()
        return "".join(pieces)

    def _fail(self, cause: str) -> NoReturn:
        raise ValueError(f"{cause} at byte {self._position}")
