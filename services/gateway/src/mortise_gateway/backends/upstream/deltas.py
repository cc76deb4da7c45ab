"""Reads what an upstream sends. A whole reply and a chunk of a stream, of chat or of completions, are read alike."""

import json
import re
from typing import Annotated, Any, TypeVar

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import from_json

from mortise_gateway.core.events import Token

# llama.cpp writes null for minus infinity, and OpenAI this.
_IMPOSSIBLE = -9999.0
# A quote inside a string is escaped, so this can only be the end of a key.
_ARGUMENTS_AS_OBJECT = re.compile(r'"arguments"\s*+:\s*+(?=\{)')
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


_Item = TypeVar("_Item")
# Stops at the first bad item, as pydantic would keep hundreds of bytes for each.
_List = Annotated[list[_Item], Field(fail_fast=True)]


class _Lenient(BaseModel):
    """Ignores unknown fields, and takes a null as a field that was left out."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            return fields
        return {key: value for key, value in fields.items() if value is not None}


class FunctionPiece(_Lenient):
    name: str = ""
    arguments: str = ""


class CallPiece(_Lenient):
    index: int | None = None
    id: str = ""
    function: FunctionPiece = FunctionPiece()


class ContentChunk(_Lenient):
    """A part of the content, which Mistral sends as a list when the model thinks."""

    text: str = ""
    thinking: _List["ContentChunk"] = []


class Delta(_Lenient):
    content: str | _List[ContentChunk] = ""
    refusal: str = ""
    reasoning: str = Field(default="", validation_alias=AliasChoices("reasoning_content", "reasoning"))
    tool_calls: _List[CallPiece] = []


class TokenLogprob(_Lenient):
    id: int = 0
    token: str = ""
    logprob: float = _IMPOSSIBLE
    data: _List[Annotated[int, Field(ge=0, le=255)]] | None = Field(default=None, alias="bytes")
    top_logprobs: _List["TokenLogprob"] = []

    def as_token(self) -> Token:
        data = self.token.encode() if self.data is None else bytes(self.data)
        return Token(self.id, data, self.logprob, tuple(each.as_token() for each in self.top_logprobs))


def _from_legacy(logprobs: Any) -> object:
    """Returns logprobs as chat has them, an object for each token. Completions have a list for each field."""
    if not isinstance(logprobs, dict):
        return logprobs
    if logprobs.get("content") or not logprobs.get("tokens"):
        return logprobs.get("content") or []
    tokens = logprobs["tokens"]
    tops = logprobs.get("top_logprobs") or [None] * len(tokens)
    return [
        {
            "token": token,
            "logprob": logprob,
            "top_logprobs": [{"token": t, "logprob": p} for t, p in (top or {}).items()],
        }
        for token, logprob, top in zip(tokens, logprobs.get("token_logprobs") or (), tops, strict=False)
    ]


class ChoicePiece(_Lenient):
    delta: Delta = Field(default=Delta(), validation_alias=AliasChoices("message", "delta"))
    completion: str = Field(default="", alias="text")
    logprobs: Annotated[_List[TokenLogprob], BeforeValidator(_from_legacy)] = []
    finish_reason: str = ""

    @property
    def text(self) -> str:
        content = self.delta.content
        return self.completion or (content if isinstance(content, str) else "".join(chunk.text for chunk in content))

    @property
    def reasoning(self) -> str:
        chunks = [] if isinstance(self.delta.content, str) else self.delta.content
        return self.delta.reasoning or "".join(thought.text for chunk in chunks for thought in chunk.thinking)


class UsageDetails(_Lenient):
    cached_tokens: int = 0
    reasoning_tokens: int = 0


class ReportedUsage(_Lenient):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: UsageDetails = UsageDetails()
    completion_tokens_details: UsageDetails = UsageDetails()


class Completion(_Lenient):
    choices: _List[ChoicePiece] = []
    usage: ReportedUsage | None = None
    error: Any = None


def read_completion(data: bytes) -> Completion:
    return Completion.model_validate(
        from_json(_with_arguments_quoted(data.decode()) if b'"arguments"' in data else data)
    )


def _with_arguments_quoted(text: str) -> str:
    """Makes a string of any arguments that a server gives as an object, so that no number in them is rounded."""
    parts, position = [], 0
    while key := _ARGUMENTS_AS_OBJECT.search(text, position):
        _, end = _DECODER.raw_decode(text, key.end())
        parts += [text[position : key.end()], json.dumps(text[key.end() : end])]
        position = end
    return "".join([*parts, text[position:]])
