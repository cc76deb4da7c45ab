"""Respells what JavaScript takes in a pattern (ECMA-262, annex B) and jsonschema-rs does not, such as `[\\w-.]`."""

import re
from typing import Any

_PAIR = r"\\u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})"
# To the Rust engines, `\<` and `\>` are word boundaries.
_ESCAPE = r"\\(?P<needless>[<>]|[^\x00-\x7f])|\\[pPux]\{[^}]*\}|\\."
_CLASS = r"\[(?P<negated>\^?)(?P<members>(?:\\.|[^\]\\])*)\]"
_OUTSIDE = re.compile(rf"{_PAIR}|{_ESCAPE}|\{{\d+(?:,\d*)?\}}|{_CLASS}|(?P<bare>[{{}}\]])", re.DOTALL)
_SET = r"\\[dDsSwW]|\\[pP]\{[^}]*\}"
_INSIDE = re.compile(rf"{_PAIR}|(?P<before>-?)(?P<set>{_SET})(?P<after>-?)|{_ESCAPE}", re.DOTALL)


def respell_patterns(schema: dict[str, Any]) -> None:
    if isinstance(pattern := schema.get("pattern"), str):
        schema["pattern"] = respelled(pattern)
    if isinstance(by_pattern := schema.get("patternProperties"), dict):
        renamed = {respelled(pattern): member for pattern, member in by_pattern.items()}
        schema["patternProperties"] = renamed if len(renamed) == len(by_pattern) else by_pattern


def respelled(pattern: str) -> str:
    return _OUTSIDE.sub(_outside_brackets, pattern)


def _outside_brackets(found: re.Match[str]) -> str:
    if found["members"] == "":
        return r"[\s\S]" if found["negated"] else r"[^\s\S]"
    if found["members"]:
        return f"[{found['negated']}{_INSIDE.sub(_inside_brackets, found['members'])}]"
    if found[0] == r"\Z":  # Python's, which pydantic passes on
        return r"\z"
    return "\\" + found["bare"] if found["bare"] else _escape(found)


def _inside_brackets(found: re.Match[str]) -> str:
    """A dash between a set and another member makes no range."""
    if not found["set"]:
        return _escape(found)
    before = "\\-" if found["before"] and found.start() else found["before"]
    after = "\\-" if found["after"] and found.end() < len(found.string) else found["after"]
    return before + found["set"] + after


def _escape(found: re.Match[str]) -> str:
    if found["high"]:
        return bytes.fromhex(found["high"] + found["low"]).decode("utf-16-be")
    return found["needless"] or found[0]
