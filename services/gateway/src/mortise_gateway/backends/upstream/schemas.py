"""Rewrites schemas into the forms that upstreams take.

A form that allows too much costs a retry, as replies are held to the original. One that allows too little goes unseen.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mortise_gateway.core.request import Tool
from mortise_gateway.generation.overruling.rules import NUMBER_RULES, as_number
from mortise_grammar.constraint import Schema
from mortise_grammar.exact_json import Exact

WRAPPED = "answer"

_DEFINITIONS = ("$defs", "definitions")
_SCHEMA_MAPS = (*_DEFINITIONS, "properties", "patternProperties", "dependentSchemas")
_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")
_ITEMS = ("items", "prefixItems", "additionalItems", "unevaluatedItems")
_SUBSCHEMAS = (*_ITEMS, *_OTHER_KEYS, "anyOf", "oneOf", "allOf", "then", "else")
# OpenAI's subset for Structured Outputs. What is outside it, and only narrows, is left to the validator.
_STRICT_KEYWORDS = frozenset(
    {"type", "enum", "const", "$ref", "required", "title", "description", "pattern", "minItems", "maxItems"}
)
_STRICT_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_STRUCTURE_OUTSIDE = frozenset(["allOf", "if", "prefixItems", "patternProperties", "dependentSchemas", "$dynamicRef"])
_MORE_KEYS = _STRUCTURE_OUTSIDE | {"anyOf", "oneOf", "$ref", "propertyNames", "minProperties"}
_STRICT_LIMITS = {"properties": 5000, "enum": 1000, "characters": 120_000}
_STRICT_DEPTH = 10
# The subset wants a type even beside a list of values.
_SCALAR_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", Exact: "number", type(None): "null"}


class _OutsideError(Exception):
    pass


def loosened(schema: Any) -> Any:
    """Returns the schema in a form that an upstream's mask cannot bend a value to fit.

    It has no bounds on numbers, and it says outright that an object which lists no key is open, or that would be `{}`.
    """
    return _rewritten(schema, _loosen)


def arguments_form(schema: Any) -> Any:
    """Loosens a tool's parameters, and tells the model their bounds in words. To list no key is to take none."""
    takes_none = isinstance(schema, dict) and _lists_no_key(schema) and schema.keys().isdisjoint(_MORE_KEYS)
    if takes_none and not schema.get("required"):
        schema = schema | {"additionalProperties": False}
    return loosened(_rewritten(schema, _describe_bounds))


def without_empty_properties(schema: Any) -> Any:
    """Drops the empty list of keys from each open object, for a mask that would allow only the keys listed."""

    def drop(part: dict[str, Any]) -> dict[str, Any]:
        is_open = part.get("properties") == {} and part.get("additionalProperties") is not False
        return {name: value for name, value in part.items() if not (is_open and name == "properties")}

    return _rewritten(schema, drop)


def _rewritten(schema: Any, rewrite: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    """Rewrites each schema within this one, innermost first."""
    if isinstance(schema, list):
        return [_rewritten(each, rewrite) for each in schema]
    if not isinstance(schema, dict):
        return schema
    parts = {name: _rewritten(schema[name], rewrite) for name in _SUBSCHEMAS if name in schema}
    for name in _SCHEMA_MAPS:
        if isinstance(schema.get(name), dict):
            parts[name] = {key: _rewritten(value, rewrite) for key, value in schema[name].items()}
    return rewrite(schema | parts)


def _loosen(schema: dict[str, Any]) -> dict[str, Any]:
    loose = {name: value for name, value in schema.items() if name not in NUMBER_RULES}
    if "oneOf" in loose and "anyOf" not in loose:
        loose["anyOf"] = loose.pop("oneOf")  # options that only their bounds kept apart now overlap
    return loose | ({"additionalProperties": True} if _lists_no_key(schema) else {})


def _describe_bounds(schema: dict[str, Any]) -> dict[str, Any]:
    numbers = {name: number for name in NUMBER_RULES if (number := as_number(schema.get(name))) is not None}
    if not numbers:
        return schema
    rule = " and ".join(f"{NUMBER_RULES[name]} {number}" for name, number in numbers.items())
    return schema | {"description": f"{schema.get('description') or ''} ({rule})".lstrip()}


def _lists_no_key(schema: dict[str, Any]) -> bool:
    return schema.get("properties") == {} and schema.keys().isdisjoint(_OTHER_KEYS)


def strict_form(schema: Schema) -> dict[str, Any] | None:
    """Returns the schema in OpenAI's strict subset, or None if it has no such form.

    One with an optional member has none, because making that required would have the model invent it.
    """
    if not isinstance(schema, dict) or schema.get("type") != "object" or "anyOf" in schema or "oneOf" in schema:
        return None
    totals = Counter[str]()
    try:
        strict = _strict(schema, 0, totals)
    except _OutsideError:
        return None
    return strict if all(totals[name] <= limit for name, limit in _STRICT_LIMITS.items()) else None


def _strict(schema: Any, depth: int, totals: Counter[str]) -> dict[str, Any]:
    if isinstance(schema, dict) and "type" not in schema:
        values = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
        if kinds := sorted({_SCALAR_TYPES.get(type(value), "object") for value in values}):
            schema = schema | {"type": kinds[0] if len(kinds) == 1 else kinds}
    typed = isinstance(schema, dict) and not schema.keys().isdisjoint(["type", "anyOf", "oneOf", "$ref"])
    if not typed or depth > _STRICT_DEPTH or not _STRUCTURE_OUTSIDE.isdisjoint(schema):
        raise _OutsideError
    if _has_keys_beyond_its_list(schema):
        raise _OutsideError
    strict = {key: value for key, value in schema.items() if key in _STRICT_KEYWORDS}
    if schema.get("format") in _STRICT_FORMATS:
        strict["format"] = schema["format"]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        strict["anyOf"] = [_strict(option, depth, totals) for option in options]
    for name in _DEFINITIONS & schema.keys():
        strict[name] = {key: _strict(value, 0, totals) for key, value in schema[name].items()}
    types = schema.get("type", ())
    if "array" in types:
        strict["items"] = _strict(schema.get("items"), depth + 1, totals)
    if "object" in types:
        members = schema.get("properties")
        if members is None or set(schema.get("required", ())) != set(members):
            raise _OutsideError
        strict["properties"] = {key: _strict(value, depth + 1, totals) for key, value in members.items()}
        strict |= {"required": list(members), "additionalProperties": False}
    names, values = schema.get("properties", ()), schema.get("enum", ())
    totals.update(properties=len(names), enum=len(values), characters=sum(len(str(each)) for each in (*names, *values)))
    return {"$ref": strict["$ref"]} if "$ref" in strict and depth else strict


def _has_keys_beyond_its_list(schema: dict[str, Any]) -> bool:
    """Whether closing the object would rule out keys that its author wants."""
    merges = "properties" in schema and not schema.keys().isdisjoint(["anyOf", "oneOf", "$ref"])
    return merges or _lists_no_key(schema) or any(schema.get(name, False) is not False for name in _OTHER_KEYS)


def wrapped(schema: Schema) -> dict[str, Any]:
    """Makes the schema the one member of an object, for a server that enforces objects only."""
    definitions: dict[str, Any] = {}
    return _closed({WRAPPED: _embedded(schema, WRAPPED, definitions)}) | {"$defs": definitions}


def calls_schema(tools: Sequence[Tool], *, parallel: bool) -> dict[str, Any]:
    """Writes a list of calls as one schema, for a server that enforces schemas and knows nothing of tools."""
    definitions: dict[str, Any] = {}
    calls = []
    for number, tool in enumerate(tools):
        arguments = _embedded(arguments_form(tool.parameters.schema), f"tool{number}", definitions)
        calls.append(_closed({"name": {"type": "string", "enum": [tool.name]}, "arguments": arguments}))
    array = {"type": "array", "items": {"anyOf": calls}, "minItems": 1} | ({} if parallel else {"maxItems": 1})
    return _closed({"calls": array}) | {"$defs": definitions}


def _closed(members: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}


def _embedded(schema: Schema, name: str, definitions: dict[str, Any]) -> dict[str, str]:
    """Moves the schema and its own definitions to the top, where every server finds them. Returns a reference."""

    def target(reference: str) -> str:
        for keyword in _DEFINITIONS:
            if reference.startswith(f"#/{keyword}/"):
                return f"#/$defs/{name}_{reference.removeprefix(f'#/{keyword}/')}"
        return f"#/$defs/{name}{reference[1:]}" if reference.startswith("#") else reference

    def moved(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(moved, value))
        if not isinstance(value, dict):
            return value
        return {
            key: target(item) if key == "$ref" and isinstance(item, str) else moved(item) for key, item in value.items()
        }

    body = moved(schema) if isinstance(schema, dict) else {}
    for keyword in _DEFINITIONS:
        definitions |= {f"{name}_{key}": value for key, value in body.pop(keyword, {}).items()}
    definitions[name] = {key: value for key, value in body.items() if key not in ("$schema", "$id")}
    return {"$ref": f"#/$defs/{name}"}
