"""Notices a repeated key as soon as it is written. No grammar can prevent one where the model chooses the keys."""

import json
import re
from dataclasses import dataclass

# The compiler's name for this among the `checked` keywords.
UNIQUE_KEYS = "uniqueKeys"
_SIGNIFICANT = re.compile(r'[][{},"\\]')


@dataclass(frozen=True)
class Repeat:
    key: str
    # Where each of the object's keys starts in the text, after its quote. The last is the repeat.
    starts: tuple[int, ...]


class KeyWatch:
    """Reads JSON in pieces. What is not JSON it leaves to the validator."""

    def __init__(self) -> None:
        self._text = ""
        # For each open object its keys and their starts, and None for each open array.
        self._containers: list[dict[str, int] | None] = []
        self._key_is_next = False
        self._string_start: int | None = None
        self._escaped = -1

    @property
    def in_key(self) -> bool:
        return self._key_is_next and self._string_start is not None

    def feed(self, text: str) -> Repeat | None:
        read = len(self._text)
        self._text += text
        for match in _SIGNIFICANT.finditer(self._text, read):
            sign, place = match[0], match.start()
            if self._string_start is None:
                self._on_structure(sign, place)
            elif place == self._escaped:
                continue
            elif sign == "\\":
                self._escaped = place + 1
            elif sign == '"' and (repeat := self._end_string(self._string_start, place)):
                return repeat
        return None

    def _on_structure(self, sign: str, place: int) -> None:
        if sign == '"':
            self._string_start = place + 1
            return
        if sign in "{[":
            self._containers.append({} if sign == "{" else None)
        elif sign in "}]":
            del self._containers[-1:]
        self._key_is_next = sign in "{," and bool(self._containers) and self._containers[-1] is not None

    def _end_string(self, start: int, end: int) -> Repeat | None:
        keys = self._containers[-1] if self._key_is_next else None
        self._string_start, self._key_is_next = None, False
        if keys is None:
            return None
        try:
            key = json.loads(self._text[start - 1 : end + 1])
        except ValueError:
            return None
        return None if keys.setdefault(key, start) == start else Repeat(key, (*keys.values(), start))
