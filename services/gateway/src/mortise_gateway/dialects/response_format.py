"""Reads `response_format` and the fields like it: objects whose `type` says how to read the rest."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mortise_common.keywords import ASSERTIONS
from mortise_gateway.core.request import Answer
from mortise_gateway.dialects.strays import Strays, folded, unknown_field
from mortise_gateway.dialects.structural_tags import structural_answer
from mortise_gateway.dialects.wire import Wire, WireSchema, from_json_string, refusal, schema_at
from mortise_grammar.constraint import Json, Regex, Schema

_WRAPPER_FIELDS = ("name", "description", "schema", "strict")
# What other APIs call the field that holds a schema.
_SCHEMA_HOLDERS = ("schema", "json_schema", "parameters", "input_schema", "output_schema", "response_schema")
_HOLDERS = frozenset(map(folded, (*_SCHEMA_HOLDERS, "response_format")))


def any_object(origin: str) -> Answer:
    return Answer(Json({"type": "object"}, origin, object_only=True), origin)


def schema_answer(schema: Schema, origin: str) -> Answer:
    refuse_wrapper(schema, origin)
    return Answer(Json(schema, origin), origin)


def refuse_wrapper(schema: Schema, origin: str) -> None:
    """Refuses an object that only wraps a schema. It would be a valid schema itself, which allows everything."""
    if not isinstance(schema, dict) or any(key in ASSERTIONS and key != "type" for key in schema):
        return
    for key, value in schema.items():
        if folded(key) in _HOLDERS and isinstance(value, dict) and not ASSERTIONS.isdisjoint(value):
            raise refusal(
                f"{origin}.{key[:64]}", f"is not a keyword, so it would be dropped: send its value as {origin}"
            )


class Format(Wire):
    strays = Strays(
        dict.fromkeys([*_SCHEMA_HOLDERS, "json", *ASSERTIONS], "a schema goes in json_schema.schema, or in schema")
        | dict.fromkeys(["regex", "pattern"], "a pattern goes in value, with the type 'regex'")
        | dict.fromkeys(["grammar", "ebnf"], "send it as guided_grammar, at the top of the body")
        | dict.fromkeys(["choice", "choices"], "send it as guided_choice, at the top of the body"),
        ("schema", "json_schema"),
    )

    type: Literal["text", "json_object", "json_schema", "json", "regex", "structural_tag"] | None = None
    json_schema: WireSchema = None
    """OpenAI's Chat Completions form: `{"name": …, "schema": …}`."""
    schema_: WireSchema = Field(default=None, alias="schema")
    """The form of OpenAI's Responses API and of llama.cpp."""
    value: Any = None
    """TGI's form: a schema, or for `regex` a pattern."""
    name: str | None = None
    format: Any = None
    """For vLLM's `structural_tag`."""
    structures: Any = None
    """With `triggers`, the older form of a `structural_tag`."""
    triggers: Any = None

    def answers(self, origin: str) -> list[Answer]:
        """Returns an answer for each field that holds a constraint. The caller checks that they agree."""
        found = []
        tag = {"format": self.format, "structures": self.structures, "triggers": self.triggers}
        if self.type == "structural_tag":
            found.append(structural_answer(tag, origin))
        elif name := next((name for name, value in tag.items() if value is not None), None):
            raise refusal(f"{origin}.{name}", "needs the type 'structural_tag'; a schema goes in json_schema.schema")
        if self.json_schema is not None:
            found.append(_unwrap(self.json_schema, f"{origin}.json_schema"))
        if self.schema_ is not None:
            found.append(schema_answer(self.schema_, f"{origin}.schema"))
        if self.value is not None:
            found.append(self._from_value(f"{origin}.value"))
        elif self.type == "regex":
            raise refusal(f"{origin}.value", "is required: the pattern")

        if self.type == "text" and found:
            raise refusal(f"{origin}.type", f"is 'text', which conflicts with {found[0].origin}")
        if found or self.type == "text":
            return found
        if self.type is None:
            raise refusal(f"{origin}.type", "is required")
        if self.type == "json_schema" and self.name is None:
            raise refusal(origin, "has the type 'json_schema' and no schema")
        return [any_object(origin)]

    def _from_value(self, origin: str) -> Answer:
        if self.type == "regex":
            if not isinstance(self.value, str):
                raise refusal(origin, "must be a string: the pattern")
            return Answer(Regex(self.value, origin), origin)
        schema = schema_at(self.value, origin)
        return _unwrap(schema, origin) if self.type == "json_schema" else schema_answer(schema, origin)


def _unwrap(wrapper: Schema, origin: str) -> Answer:
    """Reads OpenAI's `{"name": …, "schema": …}`, or the schema that a client has put in its place."""
    if not isinstance(wrapper, dict):
        return schema_answer(wrapper, origin)
    given = {key: value for key, value in wrapper.items() if value is not None}
    if "schema" not in given and ("$schema" in given or "const" in wrapper or not ASSERTIONS.isdisjoint(given)):
        return schema_answer(wrapper, origin)
    if unknown := [key for key in given if key not in _WRAPPER_FIELDS]:
        key = unknown[0]
        if key in ASSERTIONS:
            raise refusal(f"{origin}.{key}", f"is a keyword: move it into {origin}.schema")
        cause = unknown_field("schema" if folded(key) in _HOLDERS else key, _WRAPPER_FIELDS)
        raise refusal(f"{origin}.{key[:64]}", cause)
    if "schema" not in given:
        return any_object(origin)
    return schema_answer(schema_at(given["schema"], f"{origin}.schema"), f"{origin}.schema")


def _from_bare_string(value: object) -> object:
    if not isinstance(value, str):
        return value
    return from_json_string(value) if value.lstrip().startswith("{") else {"type": value}


WireFormat = Annotated[Format, BeforeValidator(_from_bare_string, json_schema_input_type=Format | str)]
