"""What all request bodies have in common: nulls and unknown fields are ignored, and a refusal names its field."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, from_json

from mortise_common.errors import InvalidRequestError
from mortise_grammar.constraint import Schema

_FAULTS_SHOWN = 3
# Pydantic's own words for these speak of Python's types.
_PLAIN_WORDS = {
    "missing": "is required",
    "dict_type": "must be an object",
    "model_type": "must be an object",
    "list_type": "must be an array",
}


class Wire(BaseModel):
    # Frozen, or one that is a field's default would be deep-copied for every request.
    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None}

    @classmethod
    def read(cls, body: object) -> Self:
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            faults = error.errors(include_url=False, include_input=False)[:_FAULTS_SHOWN]
            message = "; ".join(f"{_path(fault['loc']) or 'the body'}: {_cause(fault)}" for fault in faults)
            raise InvalidRequestError(message, _path(faults[0]["loc"]) or None) from None


def refusal(field: str, cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"{field}: {cause}", field)


def conflict(first: str, second: str) -> InvalidRequestError:
    return InvalidRequestError(f"{first} and {second} conflict: send only one of them", second)


def from_json_string(value: object) -> object:
    """For a field whose JSON some clients send inside a string."""
    if not isinstance(value, str):
        return value
    try:
        return from_json(value, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"is a string that does not hold JSON: {error}") from None


def read_schema(value: object) -> Schema:
    if not isinstance(schema := from_json_string(value), dict | bool):
        raise ValueError("must be a JSON Schema: an object, or a string that holds one")
    return schema


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


WireSchema = Annotated[Any, BeforeValidator(read_schema, json_schema_input_type=dict[str, Any] | bool | str | None)]
Strings = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]


def _path(location: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in location).lstrip(".")


def _cause(fault: ErrorDetails) -> str:
    words = _PLAIN_WORDS.get(fault["type"], fault["msg"])
    return words.removeprefix("Value error, ").replace("Input should", "must").replace(" after validation", "")
