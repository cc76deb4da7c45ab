"""Warnings: what is valid in a schema, and keeps its standard meaning, but is probably not what its author meant."""

from collections.abc import Iterator, Sequence
from typing import Any

from mortise_common.keywords import ASSERTIONS, KEYWORDS, meant_keyword, no_keyword
from mortise_grammar.validation.drafts import DEFINITIONS, NAMES, in_force
from mortise_grammar.validation.repairs.places import Note, Place
from mortise_grammar.validation.repairs.unmet import Obstacles, has_type, is_closed, required_names, types_of

# Each of the first does nothing without the second.
_PARTNERS = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}
_COMBINED = ("allOf", "anyOf", "oneOf", "$ref", "if", "patternProperties", "additionalProperties")


def doubts(found: Sequence[Place], draft: int, obstacles: Obstacles) -> Iterator[Note]:
    # A reference may lead into what is no keyword, such as OpenAPI's `components`.
    holders = {place.path.split("/")[1] for place in found[1:]}
    for place in found:
        active = in_force(place.schema, draft)
        for key in place.schema:
            if key not in KEYWORDS and not (place.path == "#" and key in holders):
                yield Note("unknown", place.path, key[:64], no_keyword(key, meant_keyword(key)))
            elif key in ASSERTIONS and key not in active and key not in DEFINITIONS:
                beside = " beside $ref" if draft <= 7 and "$ref" in active else ""
                yield Note("inactive", place.path, key, f"{key} has no effect{beside} in {NAMES[draft]}")
        for keyword, message in (*_idle_keywords(active), *_enum(active), *_members(place, active, obstacles)):
            yield Note("doubtful", place.path, keyword, message)
    if found and found[0].schema and ASSERTIONS.isdisjoint(found[0].schema):
        yield Note("doubtful", "#", "type", "the schema has no keyword that constrains anything")


def _idle_keywords(schema: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for keyword, partner in _PARTNERS.items():
        if keyword in schema and partner not in schema:
            yield keyword, f"{keyword} has no effect without {partner}"
    if "additionalItems" in schema and not isinstance(schema.get("items"), list):
        yield "additionalItems", "additionalItems has no effect unless items is a list"
    if schema.get("nullable") is True and "type" not in schema:
        yield "nullable", "nullable has no effect without type"


def _enum(schema: dict[str, Any]) -> Iterator[tuple[str, str]]:
    values, kinds = schema.get("enum"), types_of(schema)
    if not isinstance(values, list) or "type" not in schema:
        return
    if "null" in kinds and None not in values:
        yield "enum", "the type allows null, but enum does not list it, so the value cannot be null"
    if not all(any(has_type(value, kind) for kind in kinds) for value in values):
        yield "enum", "enum lists a value that the type rules out"


def _members(place: Place, schema: dict[str, Any], obstacles: Obstacles) -> Iterator[tuple[str, str]]:
    members, required = schema.get("properties"), dict.fromkeys(required_names(schema))
    if not isinstance(members, dict) or place.negated:
        return
    for name, member in members.items():
        # `false` is how an author forbids a key on purpose.
        if name not in required and member is not False and (obstacle := obstacles.to_member(place, name)):
            yield "properties", f"the optional {name[:64]!r} is left out: {obstacle}"
    for name in (name for name in required if name not in members):
        if is_closed(schema):
            yield "required", f"{name[:64]!r} is required and forbidden, so this object is never written"
        elif schema.keys().isdisjoint(_COMBINED) and members:
            yield "required", f"{name[:64]!r} is required and is not among the properties, so the model makes it up"
