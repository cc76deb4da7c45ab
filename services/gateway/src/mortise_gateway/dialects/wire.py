"""The base of all request bodies. It ignores nulls and harmless unknown fields, and names the field at fault."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails, PydanticCustomError, core_schema

from mortise_common.errors import InvalidRequestError
from mortise_gateway.core.bounded_json import TooManyValuesError
from mortise_gateway.dialects import json_text
from mortise_gateway.dialects.strays import Strays, unknown_field
from mortise_grammar.constraint import Schema

_Item = TypeVar("_Item")

_FAULTS_SHOWN = 3
# Pydantic's own words for these speak of Python's types.
_PLAIN_WORDS = {
    "missing": "is required",
    "dict_type": "must be an object",
    "model_type": "must be an object",
    "list_type": "must be an array",
}


def _fail_fast(schema: object) -> None:
    """Makes every list and map stop at its first fault. Pydantic would keep hundreds of bytes for each bad item."""
    if isinstance(schema, dict) and schema.get("type") in ("list", "dict"):
        schema["fail_fast"] = True
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            _fail_fast(part)


class Wire(BaseModel):
    # It is frozen so that pydantic does not deep-copy a field's default for every request.
    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False, use_attribute_docstrings=True)

    # The unknown fields that are refused.
    strays: ClassVar[Strays | None] = None
    # The fields as a client spells them.
    names: ClassVar[dict[str, None]]

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.names = {}
        for name, field in cls.model_fields.items():
            alias = field.validation_alias or name
            cls.names |= dict.fromkeys(map(str, alias.choices if isinstance(alias, AliasChoices) else [alias]))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        _fail_fast(schema)
        return schema

    @model_validator(mode="before")
    @classmethod
    def _sift(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            return fields
        known = {name: value for name, value in fields.items() if value is not None and name in cls.names}
        return known if len(known) == len(fields) else cls._with_others(known, fields)

    @classmethod
    def _with_others(cls, known: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
        """Returns the fields to read of an object that also has null or unknown fields."""
        if cls.strays and (stray := cls.strays.among(fields, (name for name in fields if name not in cls.names))):
            raise fault_in(*stray)
        return known

    @classmethod
    def read(cls, body: object, origin: str = "") -> Self:
        """Validates a body, or the part of one that stands at `origin`."""
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            raise _refusal_for(error, origin) from None


class ClosedWire(Wire):
    """An object of which every field bears on the constraint, so that an unknown one is refused."""

    @classmethod
    def _with_others(cls, known: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
        for name, value in super()._with_others(fields, fields).items():
            # vLLM's own classes have private fields, which go along when one is made into a dict.
            if name not in cls.names and value is not None and not name.startswith("_"):
                raise fault_in(name, unknown_field(name, cls.names))
        return known


def fault_in(field: str, cause: str) -> PydanticCustomError:
    """Makes the error with which an object's validator blames one of its fields."""
    return PydanticCustomError("field", "{cause}", {"field": field, "cause": cause})


def read_as(wire: object, convert: Callable[[Any], object]) -> GetPydanticSchema:
    """Marks a field that is read as the type `wire`, and kept only in its converted form."""
    return GetPydanticSchema(
        lambda _, handler: core_schema.no_info_after_validator_function(convert, handler.generate_schema(wire))
    )


def located(items: Iterable[_Item], origin: str) -> Iterator[tuple[str, _Item]]:
    """Yields each item of the list at `origin` after its own path."""
    return ((f"{origin}[{index}]", item) for index, item in enumerate(items))


def refusal(field: str, cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"{field}: {cause}", field)


def conflict(first: str, second: str) -> InvalidRequestError:
    return InvalidRequestError(f"{first} and {second} conflict: send only one of them", second)


def from_json_string(value: object) -> object:
    """Parses a field's value if it is a string, since some clients send JSON inside one."""
    if not isinstance(value, str):
        return value
    try:
        return json_text.parse(value)
    except TooManyValuesError:
        raise
    except ValueError as error:
        raise ValueError(f"is a string that does not hold JSON: {error}") from None


def read_schema(value: object) -> Schema:
    if (schema := from_json_string(value)) == []:  # how PHP writes an empty object
        return {}
    if not isinstance(schema, dict | bool):
        raise ValueError("must be a JSON Schema: an object, or a string that holds one")
    return schema


def schema_at(value: object, origin: str) -> Schema:
    """Reads a schema outside a model's validation, where a fault has to name its own field."""
    try:
        return read_schema(value)
    except ValueError as error:
        raise refusal(origin, str(error)) from None


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_written(value: object) -> object:
    return repr(value) if isinstance(value, float) or type(value) is int else value


NumberOrText = Annotated[str, BeforeValidator(_as_written)]
WireSchema = Annotated[Any, BeforeValidator(read_schema, json_schema_input_type=dict[str, Any] | bool | str | None)]
Strings = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]


def _refusal_for(error: ValidationError, origin: str) -> InvalidRequestError:
    """Words the first faults. They refer to the frame that has the body, so as its locals they would make a cycle."""
    faults = error.errors(include_url=False, include_input=False)[:_FAULTS_SHOWN]
    message = "; ".join(f"{_path(fault, origin) or 'the body'}: {_cause(fault)}" for fault in faults)
    return InvalidRequestError(message, _path(faults[0], origin) or None)


def _path(fault: ErrorDetails, origin: str) -> str:
    location = (*fault["loc"], fault["ctx"]["field"]) if fault["type"] == "field" else fault["loc"]
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in location)
    return (origin + "".join(steps)).lstrip(".")


def _cause(fault: ErrorDetails) -> str:
    words = _PLAIN_WORDS.get(fault["type"], fault["msg"])
    return words.removeprefix("Value error, ").replace("Input should", "must").replace(" after validation", "")
