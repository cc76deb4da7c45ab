"""The parts of a history that Chat Completions and Responses share."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from mortise_gateway.dialects.wire import Wire
from mortise_gateway.request import CUSTOM_INPUT, Role

WireRole = Literal["system", "developer", "user", "assistant", "tool", "function"]
ROLES: dict[WireRole, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal", "reasoning_text", "summary_text")


class Part(Wire):
    type: str = "text"
    """Only parts that hold text are taken."""
    text: str | None = None
    refusal: str | None = None

    @model_validator(mode="after")
    def _is_text(self) -> Self:
        if self.type not in _TEXT_PARTS:
            raise ValueError(f"a part of type {self.type[:64]!r} is not supported: the models here read text only")
        if self.text is None and self.refusal is None:
            raise ValueError("has no text")
        return self


def _as_parts(content: object) -> object:
    if isinstance(content, str):
        return [{"text": content}]
    if not isinstance(content, list):
        raise ValueError("must be a string or an array of text parts")
    return [{"text": part} if isinstance(part, str) else part for part in content]


def _as_json_text(arguments: object) -> object:
    return json.dumps(arguments, ensure_ascii=False) if isinstance(arguments, dict) else arguments


Parts = Annotated[list[Part], BeforeValidator(_as_parts, json_schema_input_type=str | list[Part])]
Arguments = Annotated[str, BeforeValidator(_as_json_text, json_schema_input_type=str | dict[str, Any])]


def text_of(parts: list[Part]) -> str:
    return "\n".join(part.text or part.refusal or "" for part in parts)


def custom_arguments(text: str) -> str:
    return json.dumps({CUSTOM_INPUT: text}, ensure_ascii=False)
