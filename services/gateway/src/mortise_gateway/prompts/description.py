"""Describes the answer's schema in words. Shown the schema itself, a small model copies it.

Bounds on numbers are left out, and an integer is called a number. A model that is told of them bends its value to fit,
in a way that nobody can see. One that is not writes what it read, and the mask can tell that it does not fit.
"""

import re
from collections.abc import Iterator, Sequence

from mortise_common.errors import InvalidRequestError
from mortise_gateway.tool_formats.notations import to_json
from mortise_grammar.constraint import Schema
from mortise_grammar.outline import Outline

FORMATS = {
    "date": "date as YYYY-MM-DD",
    "date-time": "date and time as YYYY-MM-DDTHH:MM:SSZ",
    "time": "time as HH:MM:SSZ",
    "duration": "ISO 8601 duration, such as P1DT2H",
    "email": "email address",
    "idn-email": "email address",
    "hostname": "host name",
    "ipv4": "IPv4 address",
    "ipv6": "IPv6 address",
    "uri": "URL",
    "url": "URL",
    "uuid": "UUID",
}
_MOST_OPTIONS = 64
# References can make a small schema stand for a vast tree.
_MOST_KEYS = 512
_DEEPEST = 8
# Twice what a schema may have, so only one that repeats long texts by reference gets there.
_MOST_CHARACTERS = 2 * 2**20
_PART_CHARACTERS = 2**16
_PLAIN = ("string", "number", "boolean", "any value")


def describe_answer(schema: Schema, said: Sequence[str], *, beside_tools: bool = False) -> str:
    """Returns what the model must be told of the answer, beyond what the messages have `said`. It may be nothing."""
    verb = "When you call no function, answer" if beside_tools else "Answer"
    about_json = [text for text in said if any("json" in part.lower() for part in _parts(text, overlap=3))]
    if schema in (True, {}, {"type": "object"}):
        return "" if about_json else f"{verb} in JSON."
    squeezed = _squeeze(to_json(schema))
    if any(squeezed in _squeeze(text) for text in said if len(text) >= len(squeezed)):
        return ""

    outline, writer = Outline.of(schema), _Writer()
    purpose = f"\n{note}" if (note := writer.note(outline)) else ""
    if len(outline.branches) != 1 or not outline.keys:
        kind, lines = writer.value(outline)
        return "\n".join([f"{verb} with one JSON value: {kind}{':' if lines else '.'}", *lines]) + purpose

    members = list(writer.members(outline))
    # The mask holds a required key. One that is optional, and only named in passing, a model may skip.
    if set(outline.keys) <= set(outline.required) and any(_names_all(text, outline.keys) for text in about_json):
        if not (members := [member for member in members if not member.is_plain]):
            return purpose.strip()
        opening = "In the JSON answer"
    else:
        opening = f"{verb} with one JSON object that has {_which(outline)}"
    if any(member.note or member.lines for member in members):
        return "\n".join([f"{opening}:", *(line for member in members for line in member.as_lines())]) + purpose
    return f"{opening}: {', '.join(member.heading for member in members)}.{purpose}"


class _Member:
    def __init__(self, key: str, kind: str, note: str, lines: list[str]) -> None:
        self.heading = f"{key} ({kind})"
        self.note = note
        self.lines = lines
        self.is_plain = kind in _PLAIN and not note

    def as_lines(self) -> list[str]:
        return [f"- {self.heading}" + (f": {self.note}" if self.note else ""), *(f"  {line}" for line in self.lines)]


class _Writer:
    def __init__(self) -> None:
        self._keys_left = _MOST_KEYS
        self._characters_left = _MOST_CHARACTERS
        # The keys of the objects that are being described, by which one that holds itself is known.
        self._open: list[list[str]] = []

    def note(self, outline: Outline) -> str:
        """Returns the schema's own description, on one line."""
        note = outline.get("description")
        return " ".join(self._counted(note).split()) if isinstance(note, str) else ""

    def members(self, outline: Outline) -> Iterator[_Member]:
        self._open.append(outline.keys)
        self._keys_left -= len(outline.keys)
        for key in outline.keys:
            kind, lines = self.value(child := outline.child(key))
            if child.branches or key in outline.required:
                optional = ", optional" if outline.required and key not in outline.required else ""
                yield _Member(self._counted(key), kind + optional, self.note(child), lines)
        self._open.pop()

    def value(self, outline: Outline) -> tuple[str, list[str]]:
        """Returns a phrase for the value, and the lines that list the keys within it."""
        if all("enum" in branch or "const" in branch for branch in outline.branches) and outline.options:
            return self._counted(_one_of(outline)), []
        described = [
            self._of_type(one, name)
            for one in outline.alternatives
            for name in ([""] if one.options or not one.types else one.types)
        ]
        phrase = " or ".join(dict.fromkeys(kind for kind, _ in described)) or "any value"
        blocks = [lines for _, lines in described if lines]
        return phrase, [line for number, lines in enumerate(blocks) for line in (["or:"] if number else []) + lines]

    def _of_type(self, outline: Outline, name: str) -> tuple[str, list[str]]:
        match name:
            case "":
                return self._counted(_one_of(outline)) if outline.options else "any value", []
            case "string":
                return self._counted(_string(outline)), []
            case "integer":
                return "number", []
            case "array" | "object" if len(self._open) > _DEEPEST or self._keys_left <= 0:
                return "list" if name == "array" else name, []
            case "array":
                return self._array(outline)
            case "object":
                return self._object(outline)
        return name, []

    def _array(self, outline: Outline) -> tuple[str, list[str]]:
        leading = outline.get("prefixItems") or outline.get("items")
        count = len(leading) if isinstance(leading, list) else 0
        items = [self._inner(outline.child(index)) for index in range(min(count, _MOST_OPTIONS) or 1)]
        lines = [line for _, own in items for line in own]
        if count:
            return f"list of {', then '.join(kind for kind, _ in items)}", lines
        size = _span(outline.get("minItems"), outline.get("maxItems"), "item")
        each = "" if items[0][0] == "any value" else f", each {items[0][0]}"
        return f"list{f' of {size}' if size else ''}{each}", lines

    def _object(self, outline: Outline) -> tuple[str, list[str]]:
        if outline.keys in self._open and outline.keys:
            return "object with the same keys as above", []
        if outline.keys:
            return f"object with {_which(outline)}", [line for one in self.members(outline) for line in one.as_lines()]
        kind, lines = self._inner(outline.child(""))
        return "object" if kind == "any value" else f"object that maps each name to its {kind}", lines

    def _inner(self, outline: Outline) -> tuple[str, list[str]]:
        """Describes an item or a map's value. It counts like a key, as lists and maps can hold themselves too."""
        self._open.append([])
        self._keys_left -= 1
        kind, lines = self.value(outline)
        self._open.pop()
        return (f"{kind}: {note}" if (note := self.note(outline)) and not lines else kind), lines

    def _counted(self, text: str) -> str:
        self._characters_left -= len(text)
        if self._characters_left < 0:
            cause = f"takes over {_MOST_CHARACTERS:,} characters to describe: shorten its descriptions"
            raise InvalidRequestError(f"response_format: the schema {cause}", "response_format")
        return text


def _which(outline: Outline) -> str:
    return "these keys" if outline.required else "those of these keys that apply"


def _one_of(outline: Outline) -> str:
    options = [to_json(option) for option in outline.options[:_MOST_OPTIONS]]
    more = " and others" if len(outline.options) > _MOST_OPTIONS else ""
    return f"always {options[0]}" if len(options) == 1 else f"one of {', '.join(options)}{more}"


def _string(outline: Outline) -> str:
    kind = FORMATS.get(str(outline.get("format")), "string")
    if isinstance(pattern := outline.get("pattern"), str):
        return f"{kind} that matches {pattern}"
    shortest = outline.get("minLength")
    size = _span(None if shortest == 1 else shortest, outline.get("maxLength"), "character")
    return f"{kind} of {size}" if size else kind


def _span(least: object, most: object, noun: str) -> str:
    if least and most:
        count = f"{most}" if least == most else f"{least} to {most}"
    elif least or most:
        count = f"at least {least}" if least else f"at most {most}"
    else:
        return ""
    return f"{count} {noun}{'' if (most or least) == 1 else 's'}"


def _names_all(text: str, keys: Sequence[str]) -> bool:
    """Tells whether each key is a whole word of the text."""
    missing = set(keys)
    for word in re.finditer(r"[\w-]+", text) if all(key in text for key in keys) else ():
        missing.discard(word[0])
    return not missing


def _squeeze(text: str) -> str:
    return "".join("".join(part.split()) for part in _parts(text))


def _parts(text: str, overlap: int = 0) -> Iterator[str]:
    """Cuts a text up, since one call on megabytes of it would hold the GIL and take many times the memory."""
    return (text[start : start + _PART_CHARACTERS + overlap] for start in range(0, len(text), _PART_CHARACTERS))
