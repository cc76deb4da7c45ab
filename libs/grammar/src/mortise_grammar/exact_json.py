"""Reads and writes JSON without rounding or respelling a number.

A number is a plain `int` or `float` wherever that gives its text back. Any other is an `Exact`, which is a float too.
"""

import json
import math
import operator
import re
import secrets
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, Self

import orjson
from pydantic_core import from_json

# From here on, a float's shortest spelling is another number than the float itself.
WHOLE_FLOATS = 2**53
# `Decimal` takes no exponent of more digits.
_EXPONENT_DIGITS = 17
_ENDS = rb"\s*+(?:[,\]}]|\Z)"
# Each begins with a literal, which `re` finds fast. They may also match inside a string, which only costs time.
_ODD_FRACTION = re.compile(rb"\.(?:\d+0|\d{8,}|0000\d+|(?<=\d{8}\.)\d+)" + _ENDS)
_EXPONENT = re.compile(rb"0e[-+]?0++" + _ENDS)
_ALL_ZEROS = bytes.maketrans(b"123456789E", b"000000000e")
# A search holds the GIL, so a longer text is read again without asking.
_SEARCHED_BYTES = 2**20
_MARK = secrets.token_hex(16)
_MARKED = re.compile(rf'"{_MARK}([^"]*)"')


def _comparison(holds: Callable[[Decimal, Decimal], bool]) -> Callable[["Exact", object], bool]:
    def compare(self: "Exact", other: object) -> Any:
        return holds(Decimal(self.text), decimal(other)) if isinstance(other, int | float) else NotImplemented

    return compare


class Exact(float):
    """A number with the text that it was written in. It prints, compares and rounds as that decimal."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)

    def __hash__(self) -> int:
        return hash(float(self) if self == float(self) else Decimal(self.text))

    def __neg__(self) -> "Exact":
        return Exact(self.text[1:] if self.text.startswith("-") else f"-{self.text}")

    def __int__(self) -> int:
        return int(Fraction(self.text))

    def __floor__(self) -> int:
        return math.floor(Fraction(self.text))

    def __ceil__(self) -> int:
        return math.ceil(Fraction(self.text))

    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)


def decimal(value: float | Decimal) -> Decimal:
    """Returns the number as its author wrote it: 0.1 is a tenth."""
    spelled = isinstance(value, Exact) or (isinstance(value, float) and abs(value) < WHOLE_FLOATS)
    return Decimal(repr(value)) if spelled else Decimal(value)


def number(text: str) -> float:
    """Reads a JSON number that has a point or an exponent. Raises `ValueError` for an absurd exponent."""
    near = float(text)
    if len(text) > _EXPONENT_DIGITS and len(text.lower().partition("e")[2].lstrip("+-0")) > _EXPONENT_DIGITS:
        raise ValueError(f"an exponent has more than {_EXPONENT_DIGITS} digits")
    return near if repr(near) == text and abs(near) < WHOLE_FLOATS else Exact(text)


_DECODER = json.JSONDecoder(parse_float=number)


def loads(text: str | bytes | bytearray) -> Any:
    """Parses JSON, from UTF-8 if it is bytes. NaN, half a surrogate pair and over 200 levels are a `ValueError`."""
    data = text.encode() if isinstance(text, str) else text
    # This parser is the faster and the stricter one, but it has no hook for numbers.
    value = from_json(data, allow_inf_nan=False)
    if isinstance(value, str) or (len(data) <= _SEARCHED_BYTES and not _may_be_respelled(data)):
        return value
    del value
    return _DECODER.decode(text if isinstance(text, str) else text.decode())


def dumps(value: object, **layout: Any) -> str:
    """Writes JSON as `json.dumps` does, with its arguments, but each `Exact` as it was read."""
    if is_plain(value):
        return json.dumps(value, **layout)
    return _MARKED.sub(r"\1", json.dumps(_marked(value), **layout))


def is_plain(value: object) -> bool:
    """Returns True only if the value holds no `Exact`."""
    try:
        orjson.dumps(value)  # the quickest way to look: it takes no subclass of float
    except TypeError:
        return False
    return True


def encode(value: object) -> bytes:
    """Returns compact JSON in UTF-8, for the body of a request or for a key."""
    try:
        return orjson.dumps(value)
    except TypeError:
        # Half a surrogate pair has no UTF-8, and Python's escape for it is JSON's too.
        return dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def _may_be_respelled(data: bytes | bytearray) -> bool:
    return bool(_ODD_FRACTION.search(data) or _EXPONENT.search(data.translate(_ALL_ZEROS)))


def _marked(value: object) -> object:
    if isinstance(value, dict):
        return {key: _marked(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_marked(item) for item in value]
    return _MARK + value.text if isinstance(value, Exact) else value
