"""`response_format` and its relatives: an object whose `type` says how to read the rest."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mortise_gateway.dialects.wire import Wire, WireSchema, from_json_string, read_schema, refusal
from mortise_gateway.request import Answer
from mortise_grammar.constraint import Json, Regex, Schema

# These tell a schema from the `{"name": …, "schema": …}` wrapper that should have been around it.
_SCHEMA_SIGNS = frozenset(
    ["$ref", "$schema", "type", "properties", "required", "items", "enum", "const", "anyOf", "oneOf", "allOf"]
)


def any_object(origin: str) -> Answer:
    return Answer(Json({"type": "object"}, origin, object_only=True), origin)


def schema_answer(schema: Schema, origin: str) -> Answer:
    return Answer(Json(schema, origin), origin)


class Format(Wire):
    type: Literal["text", "json_object", "json_schema", "json", "regex"] | None = None
    json_schema: WireSchema = None
    """OpenAI's Chat Completions form: `{"name": …, "schema": …}`."""
    schema_: WireSchema = Field(default=None, alias="schema")
    """The form of OpenAI's Responses API and of llama.cpp."""
    value: Any = None
    """TGI's form: a schema, or for `regex` a pattern."""
    name: str | None = None

    def answers(self, origin: str) -> list[Answer]:
        """One for each place that holds a constraint. Whether they agree is for the caller to find out."""
        found = []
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
        schema = _schema_in(self.value, origin)
        return _unwrap(schema, origin) if self.type == "json_schema" else schema_answer(schema, origin)


def _unwrap(wrapper: Schema, origin: str) -> Answer:
    if isinstance(wrapper, dict) and wrapper.get("schema") is not None:
        return schema_answer(_schema_in(wrapper["schema"], f"{origin}.schema"), f"{origin}.schema")
    if isinstance(wrapper, dict) and _SCHEMA_SIGNS.isdisjoint(wrapper):
        return any_object(origin)
    return schema_answer(wrapper, origin)


def _schema_in(value: object, origin: str) -> Schema:
    try:
        return read_schema(value)
    except ValueError as error:
        raise refusal(origin, str(error)) from None


def _from_bare_string(value: object) -> object:
    if not isinstance(value, str):
        return value
    return from_json_string(value) if value.lstrip().startswith("{") else {"type": value}


WireFormat = Annotated[Format, BeforeValidator(_from_bare_string, json_schema_input_type=Format | str)]
