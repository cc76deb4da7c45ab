"""Finds the parts of a schema that plainly no value can meet, and saves the rest where it can.

It errs towards "can be met". The compiler proves more, but an upstream has no compiler.
"""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from mortise_grammar.exact_json import decimal
from mortise_grammar.pointers import pointed_steps, pointer, value_at
from mortise_grammar.validation.document import shorten
from mortise_grammar.validation.drafts import in_force
from mortise_grammar.validation.repairs.places import Note, Place, target

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_RANGES = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
}
_CLASSES = {"string": str, "array": list, "object": dict, "boolean": bool, "null": type(None)}


def close_off_broken_references(found: Sequence[Place]) -> dict[str, Note]:
    """Makes each reference to nothing a schema that nothing meets, and gives the notes by path."""
    references = [place for place in found if "$ref" in place.schema]
    has_ids = any("$id" in place.schema or "id" in place.schema for place in found[1:])
    if any(place.negated for place in references):
        return {}
    notes = {}
    for place in references:
        if fault := _fault_of_reference(place, has_ids=has_ids):
            del place.schema["$ref"]
            place.schema["not"] = {}
            notes[place.path] = place.repaired("$ref", fault)
    return notes


def _fault_of_reference(place: Place, *, has_ids: bool) -> str | None:
    reference, root = place.schema["$ref"], place.outer or place
    if (steps := pointed_steps(reference)) is not None:
        # With ids below the root, each draft has its own rule for where a pointer starts.
        lost = not has_ids and value_at(root.schema, steps) is None
        return shorten(f"{reference!r} points to nothing") if lost else None
    if not isinstance(reference, str) or has_ids or "$id" in root.schema or "id" in root.schema:
        return None
    elsewhere = reference.partition("#")[0] and "json-schema.org/" not in reference
    return shorten(f"{reference!r} is in another document, which is never fetched") if elsewhere else None


class Obstacles:
    """Says why no value meets a subschema, as its path and a cause."""

    def __init__(self, draft: int, broken: dict[str, Note]) -> None:
        self._draft = draft
        self._broken = broken
        self._known: dict[int, str | None] = {}

    def to_arguments(self, root: Place) -> str | None:
        if "object" not in types_of(schema := in_force(root.schema, self._draft)):
            return "#/type: no value satisfies the schema, as a function's arguments are an object"
        with suppress(RecursionError):  # a long chain of references
            return self._of(root) or self._of_type(root, schema, "object")
        return None

    def to_member(self, place: Place, name: str) -> str | None:
        with suppress(RecursionError):
            return self._of(_below(place, "properties", name))
        return None

    def _of(self, place: Place | str | None) -> str | None:
        if not isinstance(place, Place):
            return place
        if id(place.schema) not in self._known:
            self._known[id(place.schema)] = None
            self._known[id(place.schema)] = self._find(place)
        return self._known[id(place.schema)]

    def _find(self, place: Place) -> str | None:
        if note := self._broken.get(place.path):
            return f"{place.path}: {note.message}"
        schema = in_force(place.schema, self._draft)
        kinds = types_of(schema)
        if schema.get("not") == {} or schema.get("not") is True:
            return _no_value(place.path, "its `not` rules out everything")
        for values in (schema.get("enum"), [schema["const"]] if "const" in schema else None):
            if isinstance(values, list) and not any(has_type(value, kind) for value in values for kind in kinds):
                return _no_value(place.path, "it lists no value of its type")
        needed = [self._of(target(place)), *self._of_parts(place, schema, "allOf")]
        choices = [self._of_parts(place, schema, "anyOf"), self._of_parts(place, schema, "oneOf")]
        choices.append([self._of_type(place, schema, kind) for kind in kinds])
        needed += [options[0] for options in choices if options and all(options)]
        return next(filter(None, needed), None)

    def _of_parts(self, place: Place, schema: dict[str, Any], keyword: str) -> list[str | None]:
        count = len(parts) if isinstance(parts := schema.get(keyword), list) else 0
        return [self._of(_below(place, keyword, str(index))) for index in range(count)]

    def _of_type(self, place: Place, schema: dict[str, Any], kind: str) -> str | None:
        if kind not in _RANGES:
            return None
        least, most = _RANGES[kind]
        low, high = _limit(schema, least), _limit(schema, most)
        if low is not None and high is not None and low > high:
            return _no_value(place.path, f"its {least} is above its {most}")
        if kind == "array" and low and low > 0 and "prefixItems" not in schema:
            return self._of(_below(place, "items"))
        if kind != "object":
            return None
        if is_closed(schema) and isinstance(listed := schema.get("properties", {}), dict):
            for name in required_names(schema):
                if name not in listed:
                    return _no_value(place.path, f"it forbids the required property {name[:64]!r}")
        members = (self._of(_below(place, "properties", name)) for name in required_names(schema))
        return next(filter(None, members), None)


def types_of(schema: dict[str, Any]) -> list[str]:
    """Returns the types that the schema allows: all of them, unless it names some properly."""
    written: Any = schema.get("type")
    kinds: list[str] = written if isinstance(written, list) else [written]
    if not kinds or not all(kind in _TYPES for kind in kinds):
        return list(_TYPES)
    return [*kinds, "null"] if schema.get("nullable") is True else kinds


def has_type(value: object, kind: str) -> bool:
    """Tells whether the value is of that type. Any number passes for an integer."""
    return isinstance(value, _CLASSES.get(kind, int | float)) and isinstance(value, bool) == (kind == "boolean")


def required_names(schema: dict[str, Any]) -> list[str]:
    names = schema.get("required")
    return names if isinstance(names, list) and all(isinstance(name, str) for name in names) else []


def is_closed(schema: dict[str, Any]) -> bool:
    """Tells whether an object can have no keys but those of `properties`."""
    return schema.get("additionalProperties") is False and not schema.get("patternProperties")


def _below(place: Place, *steps: str) -> Place | str | None:
    """Returns a subschema, or for `false` the obstacle that it is."""
    value, path = value_at(place.schema, list(steps)), pointer(steps, place.path)
    if value is False:
        return _no_value(path, "it is false")
    return Place(path, value, place.resource) if isinstance(value, dict) else None


def _limit(schema: dict[str, Any], keyword: str) -> Decimal | None:
    return decimal(schema[keyword]) if has_type(schema.get(keyword), "number") else None


def _no_value(path: str, cause: str) -> str:
    return f"{path}: no value satisfies the schema, as {cause}"
