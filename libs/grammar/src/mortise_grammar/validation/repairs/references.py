"""Respells references that name their target plainly, but not as a URI."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from mortise_grammar.pointers import pointed_steps, pointer, value_at
from mortise_grammar.validation.document import shorten
from mortise_grammar.validation.drafts import DEFINITIONS
from mortise_grammar.validation.repairs.places import Note, Place

_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_IN_FRAGMENT = "/?:@!$&'()*+,;="
# Where a step leads once a tuple has been respelled.
_MOVED = {"items": "prefixItems", "additionalItems": "items"}


def respell_references(found: Sequence[Place]) -> Iterator[Note]:
    for place in found:
        if not isinstance(written := place.schema.get("$ref"), str):
            continue
        address, sign, fragment = written.partition("#")
        reference = address + sign + quote(_STRAY_PERCENT.sub("%25", fragment), safe=_IN_FRAGMENT + "%")
        if (steps := pointed_steps(written)) and value_at(place.resource.schema, steps) is None:
            meant = _definition(place.resource.schema, steps) or _through_tuples(place.resource.schema, steps)
            reference = "#" + quote(pointer(meant, ""), safe=_IN_FRAGMENT) if meant else reference
        if reference != written:
            place.schema["$ref"] = reference
            yield place.repaired("$ref", shorten(f"the reference {written!r} is read as {reference!r}"))


def _definition(root: dict[str, Any], steps: list[str]) -> list[str] | None:
    """Finds a definition whose name has a slash, or that a client has moved to the other keyword for definitions."""
    if steps[0] not in DEFINITIONS or len(steps) < 2:
        return None
    guesses = ([keyword, *rest] for keyword in (steps[0], *DEFINITIONS) for rest in (["/".join(steps[1:])], steps[1:]))
    return next((guess for guess in guesses if value_at(root, guess) is not None), None)


def _through_tuples(root: dict[str, Any], steps: list[str]) -> list[str] | None:
    value: Any = root
    taken = []
    for step, following in zip(steps, [*steps[1:], ""], strict=True):
        moved = isinstance(value, dict) and "prefixItems" in value and (step != "items" or following.isdecimal())
        taken.append(_MOVED.get(step, step) if moved else step)
        value = value_at(value, taken[-1:])
    return None if value is None else taken
