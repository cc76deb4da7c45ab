"""Reads the value that the model writes when no mask holds it, which need not be JSON."""

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from mortise_gateway.core.scanner import Slot

_WORDS = {"true": True, "false": False, "null": None, "none": None, "nil": None, "nan": None, "undefined": None}
_NOTHING = ("", "n/a", "null", "none", "unknown")
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, strict=False)

_TAIL = r"(?P<tail> *[,\]})\n])"
_QUOTED = re.compile(rf"""(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'){_TAIL}""", re.DOTALL)
_ITEM = re.compile(rf"(?P<text>[^,\]}})\n]*?){_TAIL}")
# A digit cannot begin a key, so a comma before one belongs to the number.
_MEMBER = re.compile(rf"(?P<text>(?:[^,\]}})\n]|(?<=\d),(?=\d))*?)(?!,\d|,\Z){_TAIL}")

_CURRENCIES = "USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|KRW|SGD|HKD|AED"
_UNIT = rf"\s?(?:[$€£¥₹%]|(?:{_CURRENCIES})(?!-))?\s?"
_AMOUNT = re.compile(rf"(?P<sign>[-+]?){_UNIT}(?P<digits>-?[\d.][\d.,' _]*?(?:[eE][-+]?\d{{1,3}})?){_UNIT}")
_WITH_POINT = re.compile(r"-?(?:\d*|[1-9]\d{0,2}(?:[,' _]\d{3})+)(?:\.\d*)?(?:[eE][-+]?\d+)?")
_WITH_COMMA = re.compile(r"-?(?:\d+,\d{1,2}|[1-9]\d{0,2}(?:[. ]\d{3})+,\d+|[1-9]\d{0,2}(?:\.\d{3}){2,})")
_DIGIT = re.compile(r"\d")
_QUANTITY = re.compile(r"(?P<sign>-?)(?<!\d)(?<!\d[:.,])(?P<digits>\d++(?:[.,]\d+)*+)(?!:\d)")


@dataclass(frozen=True)
class OwnValue:
    """What the model wrote in a value's place."""

    text: str
    # A Decimal for any number. Where the text is no JSON value, the text.
    value: Any
    quoted: bool = False
    # The comma, bracket or line break that the model put after it. None if the value had not ended.
    tail: str | None = None

    @property
    def number(self) -> Decimal | None:
        if self.tail is None:
            return None
        if isinstance(self.value, str):
            return number_in(self.value)
        return self.value if isinstance(self.value, Decimal) else None

    @property
    def is_nothing(self) -> bool:
        """Whether it says that there is no value."""
        says_so = self.value is None or (isinstance(self.value, str) and self.value.strip().lower() in _NOTHING)
        return says_so and self.tail is not None

    @property
    def is_something(self) -> bool:
        """Whether it is a value, however its text goes on."""
        if self.tail is not None:
            return not self.is_nothing
        return not any(word.startswith(self.text.lower().rstrip(',"')) for word in (*_NOTHING, *_WORDS))

    @property
    def has_digits(self) -> bool:
        return not isinstance(self.value, list | dict) and bool(_DIGIT.search(self.text))


def read_own(text: str, slot: Slot) -> OwnValue:
    """Reads the slot's value from the whole text, as far as that goes."""
    rest = text[slot.lead :]
    if slot.raw:
        body, tail, _ = rest.partition(slot.raw_end)
        return OwnValue(body, body, True, tail or None)
    if slot.within == "tags":
        rest = rest.replace(slot.closer, "\n", 1)
    rest = rest.lstrip()
    if rest.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            value, end = _DECODER.raw_decode(rest)
            return OwnValue(rest[:end], value, tail="")
        return OwnValue(rest, [] if rest[0] == "[" else {})
    if rest.startswith(('"', "'")):
        found = _QUOTED.match(rest)
        body = found["text"][1:-1] if found else rest[1:]
        return OwnValue(body, _unescaped(body), True, found["tail"] if found else None)
    if not (found := (_ITEM if slot.within == "array" else _MEMBER).match(rest)):
        return OwnValue(rest, rest)
    word = found["text"]
    number = number_in(word)
    return OwnValue(word, _WORDS.get(word.lower(), word) if number is None else number, tail=found["tail"])


def read_json(text: str) -> Any:
    """Parses a valid value, with its numbers as Decimals, as an own value has them."""
    return _DECODER.decode(text)


def number_in(text: str) -> Decimal | None:
    """Reads the number that the text is, with or without a currency and separators: `$4,889.50`, or `4.889,50 EUR`."""
    if not (found := _AMOUNT.fullmatch(text.strip())):
        return None
    digits = found["digits"]
    with suppress(ArithmeticError):
        if _WITH_POINT.fullmatch(digits):
            return Decimal(found["sign"] + re.sub(r"[,' _]", "", digits))
        if _WITH_COMMA.fullmatch(digits):
            return Decimal(found["sign"] + re.sub(r"[. ]", "", digits).replace(",", "."))
    return None


def mentions(text: str, number: Decimal, *, signed: bool = False) -> bool:
    """Whether the number stands in the text, with any separators. A part of a time of day does not count.

    Unless it must be `signed`, a negative number needs no minus there, as in "30 below zero".
    """
    wanted = number.copy_abs()
    # -1 is how a model says that it found nothing.
    needs_minus = number == -1 or (signed and number < 0)
    for found in _QUANTITY.finditer(text):
        whole = number_in(found["digits"])
        parts = map(number_in, found["digits"].split(",")) if whole is None else [whole]
        if wanted in parts and (found["sign"] or not needs_minus):
            return True
    return False


async def is_mentioned(number: Decimal, texts: Sequence[str], *, signed: bool = False) -> bool:
    """Whether any of the texts mentions the number. They may be long, so they are searched off the event loop."""
    return await asyncio.to_thread(any, (mentions(text, number, signed=signed) for text in texts))


def _unescaped(body: str) -> str:
    try:
        return str(_DECODER.decode(f'"{body}"'))
    except ValueError:
        return body.replace("\\'", "'").replace('\\"', '"')
