"""Finds where a value starts in a JSON text."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

_DECODER = json.JSONDecoder()
_BETWEEN_VALUES = re.compile(r"[\s,:]*")


def offset_of(text: str, path: Sequence[str | int]) -> int:
    """Where the text does not go on as the path says, the start of the innermost value that was found."""
    found = _skip_to_value(text, 0)
    with suppress(ValueError, IndexError):
        for step in path:
            found = _child(text, found, step)
    return found


def _child(text: str, start: int, wanted: str | int) -> int:
    is_object = "[{".index(text[start])
    position, index = _skip_to_value(text, start + 1), 0
    while True:
        label: object = index
        if is_object:
            label, position = _DECODER.raw_decode(text, position)
            position = _skip_to_value(text, position)
        if str(label) == str(wanted):
            return position
        position, index = _skip_to_value(text, _DECODER.raw_decode(text, position)[1]), index + 1


def _skip_to_value(text: str, position: int) -> int:
    match = _BETWEEN_VALUES.match(text, position)
    return match.end() if match else position
