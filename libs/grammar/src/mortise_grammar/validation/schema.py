"""Checks JSON text against a schema with jsonschema-rs, and for what JSON parsers disagree about."""

import json
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from mortise_grammar.constraint import Schema
from mortise_grammar.pointers import pointer
from mortise_grammar.validation.cost import is_costly
from mortise_grammar.validation.document import Document, SchemaError, copied, shorten
from mortise_grammar.validation.numbers import TooManyPlacesError, judged_number
from mortise_grammar.validation.repairs import repair
from mortise_grammar.validation.violation import Violation

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_VALIDATORS: dict[int, Any] = {
    4: jsonschema_rs.Draft4Validator,
    6: jsonschema_rs.Draft6Validator,
    7: jsonschema_rs.Draft7Validator,
    19: jsonschema_rs.Draft201909Validator,
    20: jsonschema_rs.Draft202012Validator,
}


class SchemaValidator:
    """Checks texts against one schema.

    Creating it raises `SchemaError` for a schema that cannot be used. Of a costly one, some faults show in `compile`.
    """

    def __init__(self, schema: Schema, *, object_only: bool = False) -> None:
        schema = copied(schema)
        repair(schema)
        self.document = Document(schema)
        self._object_only = object_only
        self._compiled: jsonschema_rs.Validator | None = None
        self.may_stall = is_costly(self.document)
        if not self.may_stall:
            self.compile()

    def compile(self) -> "jsonschema_rs.Validator":
        if self._compiled is None:
            try:
                self._compiled = self._build(jsonschema_rs.RegexOptions())
            except SchemaError:
                # Look-around and back-references need the backtracking engine. Any other fault is raised again.
                self._compiled = self._build(jsonschema_rs.FancyRegexOptions())
                self.may_stall = True
        return self._compiled

    def check(self, text: str) -> Violation | None:
        try:
            value = json.loads(text, object_pairs_hook=_Members, parse_float=judged_number, parse_constant=float)
            if violation := _ambiguity(value, ()):
                return violation
            if self._object_only and not isinstance(value, dict):
                return Violation("the value is not an object")
            self.compile().validate(value)
        except jsonschema_rs.ValidationError as error:
            return Violation(shorten(error.message), pointer(error.schema_path), tuple(error.instance_path))
        except RecursionError:
            return Violation("the value is nested too deeply")
        except TooManyPlacesError as error:
            return Violation(str(error))
        except ValueError as error:
            return Violation(f"the text is not JSON: {error}")
        return None

    def _build(
        self, patterns: jsonschema_rs.RegexOptions | jsonschema_rs.FancyRegexOptions
    ) -> "jsonschema_rs.Validator":
        try:
            validator: jsonschema_rs.Validator = _VALIDATORS[self.document.draft](
                self.document.schema,
                offline=True,
                validate_formats=True,
                formats=_later_formats(self.document.draft),
                pattern_options=patterns,
            )
        except jsonschema_rs.ValidationError as error:
            if error.kind.name == "$ref":
                raise self._broken_reference(error.message) from error
            raise SchemaError(pointer(error.instance_path), shorten(error.message)) from error
        except (jsonschema_rs.ReferencingError, ValueError) as error:
            raise SchemaError("#", shorten(str(error))) from error
        return validator

    def _broken_reference(self, message: str) -> SchemaError:
        """Finds the reference that the message is about. jsonschema-rs quotes only its resolved target."""
        target = "".join(re.findall("'(.*?)'", message)[:1])
        elsewhere = message.startswith("Resource")
        for path, subschema in self.document.subschemas:
            for reference in map(subschema.get, ("$ref", "$dynamicRef")):
                if not isinstance(reference, str):
                    continue
                address, _, fragment = reference.partition("#")
                if elsewhere and address and target.endswith(address.lstrip("./")):
                    return SchemaError(path, shorten(f"{reference!r} is in another document, which is never fetched"))
                if not elsewhere and target in (fragment, unquote(fragment)):
                    return SchemaError(path, shorten(f"{reference!r} points to nothing"))
        return SchemaError("#", shorten(message))


class _Members(dict[str, Any]):
    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.written = [key for key, _ in pairs]


def _ambiguity(value: object, path: tuple[str | int, ...]) -> Violation | None:
    """Finds what the validator would read in one way, and the client's parser perhaps in another."""
    if isinstance(value, str) and _SURROGATE.search(value):
        return Violation("the string holds half of a surrogate pair", instance_path=path)
    if isinstance(value, int | float) and not abs(value) <= sys.float_info.max:
        return Violation("the number is not finite", instance_path=path)
    if not isinstance(value, dict | list):
        return None
    if isinstance(value, _Members) and len(value.written) > len(value):
        seen: set[str] = set()
        for key in value.written:
            if key in seen:
                return Violation(shorten(f"the key {json.dumps(key)} is repeated"), instance_path=path)
            seen.add(key)
    for step, member in value.items() if isinstance(value, dict) else enumerate(value):
        if violation := _ambiguity(step, path) or _ambiguity(member, (*path, step)):
            return violation
    return None


@cache
def _later_formats(draft: int) -> dict[str, Callable[[str], bool]]:
    """Returns checkers for the formats that only later drafts define.

    A format means the same in every draft: zod sends `uuid` under draft 7, which does not define it.
    """
    newer = set(jsonschema_rs.known_formats(20)) - set(jsonschema_rs.known_formats(draft))
    return {name: jsonschema_rs.validator_for({"format": name}, validate_formats=True).is_valid for name in newer}
