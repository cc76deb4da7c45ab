"""Respells what one draft writes in its own way for the draft that a schema is read in."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import TypeGuard

from mortise_grammar.constraint import Schema
from mortise_grammar.exact_json import decimal
from mortise_grammar.pointers import pointed_steps
from mortise_grammar.validation.drafts import NEWEST
from mortise_grammar.validation.repairs.places import Note, Place, places

_BOUNDS = (("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1))
_ANCHOR = re.compile(r"[A-Za-z][-\w.]*", re.ASCII)
_RECURSION = "recursion"


def translate(place: Place, draft: int, *, declared: bool) -> Iterator[Note]:
    yield from _for_draft_4(place) if draft == 4 else _bounds(place)
    if draft >= 19:
        yield from _id_with_fragment(place)
    if draft == NEWEST:
        yield from _tuple(place)
        yield from _recursion(place, declared=declared)


def ids_of_draft_4(root: Schema) -> Iterator[Note]:
    """Reads `id` as `$id`, if a reference may need it. Elsewhere it is more often a field of the author's."""
    found = list(places(root))
    by_name = any("$ref" in place.schema and pointed_steps(place.schema["$ref"]) is None for place in found)
    if by_name and not any("$id" in place.schema or "$anchor" in place.schema for place in found):
        for place in found:
            if isinstance(place.schema.get("id"), str):
                place.schema["$id"] = place.schema.pop("id")
                yield place.repaired("id", "id is read as $id")


def _bounds(place: Place) -> Iterator[Note]:
    """Turns the exclusive flags of draft 4 and OpenAPI 3.0 into the second bound that later drafts have."""
    schema = place.schema
    for bound, exclusive, _ in _BOUNDS:
        if not isinstance(flag := schema.get(exclusive), bool):
            continue
        if flag and _is_number(schema.get(bound)):
            schema[exclusive] = schema.pop(bound)
            yield place.repaired(exclusive, f"{exclusive} is a flag on {bound}, and is read as {schema[exclusive]}")
        else:
            del schema[exclusive]
            yield place.repaired(exclusive, f"{exclusive} is a flag that excludes nothing, and is read as absent")


def _for_draft_4(place: Place) -> Iterator[Note]:
    schema = place.schema
    for bound, exclusive, sign in _BOUNDS:
        limit, other = schema.get(exclusive), schema.get(bound, schema.get(exclusive))
        if _is_number(limit) and _is_number(other):
            tighter = decimal(limit).compare(decimal(other)) != -sign
            schema[bound], schema[exclusive] = limit if tighter else other, tighter
            yield place.repaired(exclusive, f"{exclusive} is a number, and is read as in later drafts")
        elif isinstance(limit, bool) and bound not in schema:
            del schema[exclusive]
            yield place.repaired(exclusive, f"{exclusive} is a flag that excludes nothing, and is read as absent")
    if schema.get("required") == []:
        del schema["required"]
        yield place.repaired("required", "required is empty, and is read as absent")


def _tuple(place: Place) -> Iterator[Note]:
    schema = place.schema
    if isinstance(items := schema.get("items"), list) and schema.setdefault("prefixItems", items) == items:
        del schema["items"]
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
        yield place.repaired("items", "items is a list, and is read as prefixItems")


def _id_with_fragment(place: Place) -> Iterator[Note]:
    """Moves the fragment of an `$id` to `$anchor`, or drops it.

    Up to draft 7 an id may name an anchor, and some generators put each subschema's own path there.
    """
    schema = place.schema
    address, _, fragment = schema.get("$id", "").partition("#")
    if not fragment:
        return
    if address and not fragment.startswith("/"):
        schema["$id"] = address
    else:
        del schema["$id"]
    if _ANCHOR.fullmatch(fragment) and schema.setdefault("$anchor", fragment) == fragment:
        yield place.repaired("$id", "the fragment of $id is read as $anchor")
    else:
        yield place.repaired("$id", "$id has a fragment that is no name, which is left out")


def _recursion(place: Place, *, declared: bool) -> Iterator[Note]:
    """Respells the one nameless dynamic anchor of draft 2019-09."""
    schema = place.schema
    if isinstance(schema.get("$recursiveAnchor"), bool):
        if schema.pop("$recursiveAnchor") and place.resource is place:
            schema.setdefault("$dynamicAnchor", _RECURSION)
        yield place.repaired("$recursiveAnchor", "$recursiveAnchor is read as $dynamicAnchor")
    if schema.get("$recursiveRef") == "#" and "$dynamicRef" not in schema and not declared:
        del schema["$recursiveRef"]
        schema["$dynamicRef"] = f"#{place.resource.schema.get('$dynamicAnchor', '')}"
        yield place.repaired("$recursiveRef", "$recursiveRef is read as $dynamicRef")


def _is_number(value: object) -> TypeGuard[float | Decimal]:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)
