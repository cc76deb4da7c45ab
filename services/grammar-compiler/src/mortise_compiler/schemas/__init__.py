"""Lowers a JSON Schema to a regex, where it is regular, and to Lark rules."""

import json
from dataclasses import dataclass

from mortise_common.errors import InvalidConstraintError
from mortise_grammar.constraint import Json, Spacing
from mortise_grammar.validation.document import SchemaError
from mortise_grammar.validation.schema import SchemaValidator


@dataclass(frozen=True)
class LoweredJson:
    regex: str | None
    rules: str
    start: str
    checked: list[tuple[str, str]]


def lower_json(node: Json, whitespace: Spacing, extra_keys: bool, prefix: str) -> LoweredJson:
    try:
        schema = SchemaValidator(node.schema).schema
    except SchemaError as error:
        raise InvalidConstraintError(f"{node.origin}: {error}", node.origin) from error
    separators = (",", ":") if whitespace == "compact" else (", ", ": ")
    options = {"whitespace_flexible": False, "item_separator": separators[0], "key_separator": separators[1]}
    body = (schema if isinstance(schema, dict) else {}) | {"x-guidance": options}
    body |= {"type": "object"} if node.object_only else {}
    return LoweredJson(None, f"{prefix}value: %json {json.dumps(body)}\n", f"{prefix}value", [])
