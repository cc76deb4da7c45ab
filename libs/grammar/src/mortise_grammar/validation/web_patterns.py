"""Respells what JavaScript takes in a pattern (ECMA-262, annex B) and jsonschema-rs does not, such as `[\\w-.]`."""

import re
from typing import Any

_PAIR = r"\\u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})"
_ESCAPE = r"\\[pPux]\{[^}]*\}|\\."
_OUTSIDE = re.compile(
    rf"{_PAIR}|{_ESCAPE}|\{{\d+(?:,\d*)?\}}|(?P<bare>\{{)|\[(?P<negated>\^?)(?P<members>(?:\\.|[^\]\\])*)\]", re.DOTALL
)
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
    return r"\{" if found["bare"] else _joined_pair(found)


def _inside_brackets(found: re.Match[str]) -> str:
    """A dash between a set and another member makes no range."""
    if not found["set"]:
        return _joined_pair(found)
    before = "\\-" if found["before"] and found.start() else found["before"]
    after = "\\-" if found["after"] and found.end() < len(found.string) else found["after"]
    return before + found["set"] + after


def _joined_pair(found: re.Match[str]) -> str:
    return bytes.fromhex(found["high"] + found["low"]).decode("utf-16-be") if found["high"] else found[0]
