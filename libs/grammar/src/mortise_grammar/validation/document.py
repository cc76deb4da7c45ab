"""A schema as a client sent it: its draft, where its subschemas lie, and the limits that it must keep."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import jsonschema_rs

from mortise_common.documents import likely
from mortise_common.errors import InvalidConstraintError
from mortise_common.keywords import HOLD_NAMED_SCHEMAS
from mortise_grammar import exact_json
from mortise_grammar.constraint import Schema, UnsatisfiableError
from mortise_grammar.pointers import pointer
from mortise_grammar.regular.pattern_tokens import standard_spelling
from mortise_grammar.validation.drafts import METASCHEMAS, NEWEST, declared_draft
from mortise_grammar.validation.numbers import TooManyPlacesError, judged_number

MAX_BYTES = 1 << 20
MAX_NESTING = 64
MAX_ENUM_VALUES = 10_000
MAX_SUBSCHEMAS = 50_000

_HOLD_DATA = frozenset({"enum", "const", "default", "examples", "example"})
# A level of a schema takes up to two levels of JSON, and values in `enum` or `default` take some more.
_MAX_JSON_DEPTH = 2 * MAX_NESTING + 32
_NOT_FINITE = "the schema holds a number that is not finite"
_TOO_DEEP = f"the schema is nested deeper than the limit of {MAX_NESTING} levels"


class SchemaError(Exception):
    """The schema cannot be used. The message names the place in it and the cause."""

    def __init__(self, path: str, cause: str, *, unsatisfiable: bool = False) -> None:
        super().__init__(f"{path}: {cause}")
        self.unsatisfiable = unsatisfiable


@contextmanager
def blamed_on(origin: str) -> Iterator[None]:
    """Turns a fault of a schema into the client's error for the request field that holds it."""
    try:
        yield
    except SchemaError as error:
        kind = UnsatisfiableError if error.unsatisfiable else InvalidConstraintError
        raise kind(f"{origin}: {error}", origin) from error
    except RecursionError as error:
        raise InvalidConstraintError(f"{origin}: #: {_TOO_DEEP}", origin) from error


def children(schema: dict[str, Any]) -> Iterator[tuple[tuple[str | int, ...], dict[str, Any]]]:
    """Yields every object directly below that may be a schema.

    Unknown keywords count, as a `$ref` can point into them.
    """
    for keyword, value in schema.items():
        if isinstance(value, str) or keyword in _HOLD_DATA:
            continue
        if isinstance(value, list):
            yield from (((keyword, index), item) for index, item in enumerate(value) if isinstance(item, dict))
        elif isinstance(value, dict) and keyword in HOLD_NAMED_SCHEMAS:
            yield from (((keyword, name), item) for name, item in value.items() if isinstance(item, dict))
        elif isinstance(value, dict):
            yield (keyword,), value


def subschemas(schema: Schema) -> list[tuple[str, dict[str, Any]]]:
    """Returns the schema and all below it, each with its path, and parents first."""
    found = level = [("#", schema)] if isinstance(schema, dict) else []
    for _ in range(MAX_NESTING + 1):
        below = ((pointer(steps, path), child) for path, parent in level for steps, child in children(parent))
        level = list(islice(below, MAX_SUBSCHEMAS))
        if len(found) + len(level) > MAX_SUBSCHEMAS:
            raise SchemaError("#", f"the schema has more subschemas than the limit of {MAX_SUBSCHEMAS:,}")
        if not level:
            return found
        found = found + level
    raise SchemaError(level[0][0], _TOO_DEEP)


def respell_patterns(schema: dict[str, Any], respell: Callable[[str], str]) -> list[str]:
    """Rewrites the patterns of one schema object, and returns the keywords that have changed."""
    changes: dict[str, Any] = {}
    if isinstance(pattern := schema.get("pattern"), str) and (respelled := respell(pattern)) != pattern:
        changes["pattern"] = respelled
    if isinstance(by_pattern := schema.get("patternProperties"), dict):
        renamed = {respell(pattern): member for pattern, member in by_pattern.items()}
        if renamed.keys() != by_pattern.keys() and len(renamed) == len(by_pattern):
            changes["patternProperties"] = renamed
    schema.update(changes)
    return list(changes)


class Document:
    """A schema in one draft and without OpenAPI's `nullable`. It keeps the limits and its metaschema."""

    def __init__(self, schema: Schema) -> None:
        """Takes over a schema that was `copied`."""
        self.schema = schema
        self.subschemas = subschemas(schema)
        self.draft = declared_draft(schema) or NEWEST
        for path, subschema in self.subschemas:
            respell_patterns(subschema, standard_spelling)
            if isinstance(values := subschema.get("enum"), list) and len(values) > MAX_ENUM_VALUES:
                raise SchemaError(path, f"enum has {len(values):,} values, over the limit of {MAX_ENUM_VALUES:,}")
            # Schemas that were pasted together keep their `$schema`, while their references assume one document.
            if isinstance(subschema.get("$schema"), str):
                del subschema["$schema"]
        self._check_metaschema()
        for _, subschema in self.subschemas:
            _expand_nullable(subschema)

    def _check_metaschema(self) -> None:
        if isinstance(self.schema, dict):
            self.schema["$schema"] = METASCHEMAS[self.draft]
        try:
            jsonschema_rs.meta.validate(self.schema)
        except jsonschema_rs.ValidationError as error:
            fault = _nearest_miss(error)
            cause = f"not a valid JSON Schema: {shorten(_cause(fault))}"
            raise SchemaError(pointer(fault.instance_path), cause) from None


def _nearest_miss(error: jsonschema_rs.ValidationError) -> jsonschema_rs.ValidationError:
    """Returns the fault under the form that was meant, where a keyword has several forms."""
    while isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AnyOf):
        faults = [branch[0] for branch in error.kind.context]
        listed = isinstance(error.instance, list)
        error = max(reversed(faults) if listed else faults, key=lambda fault: len(fault.instance_path))
    return error


def _cause(error: jsonschema_rs.ValidationError) -> str:
    if not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Enum):
        return error.message
    options, word = list(map(str, error.kind.options)), json.dumps(error.instance, ensure_ascii=False, default=float)
    meant = likely(word.strip('"')[:64], options, likeness=0.6)
    return f"{word} is not one of {', '.join(options)}" + (f' (did you mean "{meant}"?)' if meant else "")


def shorten(message: str) -> str:
    """Cuts out the middle of a long message, which quotes the value at fault and ends with the cause."""
    return message if len(message) <= 300 else f"{message[:140]} … {message[-140:]}"


def copied(schema: Schema, number: Callable[[str], object] = judged_number) -> Schema:
    """Returns a copy that shares no object with the original, or within itself. `number` reads its decimals."""

    def finite(text: str) -> object:
        if math.isinf(float(text)):
            raise SchemaError("#", _NOT_FINITE)
        judged_number(text)
        return number(text)

    if not isinstance(schema, dict | bool):
        raise SchemaError("#", "a schema is an object or a boolean")
    try:
        text = exact_json.dumps(schema, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except UnicodeEncodeError as error:
        raise SchemaError("#", "the schema holds half of a surrogate pair, which is not text") from error
    except ValueError as error:
        raise SchemaError("#", _NOT_FINITE) from error
    if len(text) > MAX_BYTES:
        raise SchemaError("#", f"the schema has {len(text):,} bytes, over the limit of 1 MiB")
    if text.count(b"{") + text.count(b"[") > _MAX_JSON_DEPTH:
        _check_depth(schema)
    try:
        copy: Schema = json.loads(text, parse_float=finite)
    except TooManyPlacesError as error:
        raise SchemaError("#", str(error)) from None
    return copy


def _expand_nullable(schema: dict[str, Any]) -> None:
    """Adds null to the `type` beside `nullable: true`. Other keywords, such as `enum`, still apply."""
    if schema.get("nullable") is True and isinstance(kinds := schema.get("type"), str | list):
        listed = [kinds] if isinstance(kinds, str) else kinds
        schema["type"] = listed if "null" in listed else [*listed, "null"]


def _check_depth(schema: Schema) -> None:
    level: list[Any] = [schema]
    for _ in range(_MAX_JSON_DEPTH):
        nested = [value for value in level if isinstance(value, dict | list)]
        if not nested:
            return
        level = [item for value in nested for item in (value.values() if isinstance(value, dict) else value)]
    raise SchemaError("#", _TOO_DEEP)
