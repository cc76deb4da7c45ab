"""Defines a dialect: a body that decodes to a `Request`, and an encoder for the reply to it."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pydantic_core
from typing_extensions import TypedDict

from mortise_common.errors import RateLimitError, RequestError
from mortise_gateway.core.events import Event
from mortise_gateway.core.reply import Reply
from mortise_gateway.core.request import Request
from mortise_gateway.dialects.wire import Wire
from mortise_gateway.storage.shelf import Shelf
from mortise_grammar import exact_json

Chunk = Mapping[str, Any]

_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class ErrorDetail(TypedDict):
    message: str
    type: str
    param: str | None
    code: str


class ErrorBody(TypedDict):
    error: ErrorDetail


def error_body(error: RequestError) -> ErrorBody:
    kind = _ERROR_TYPES.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    if isinstance(error, RateLimitError):
        kind = error.kind
    return {"error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}}


def json_bytes(value: object) -> bytes:
    """Encodes JSON as ASCII, because some clients split a stream at U+2028 and Unicode's other line breaks."""
    return pydantic_core.to_json(value, ensure_ascii=True, inf_nan_mode="null")


def exact_json_bytes(value: object) -> bytes:
    """Encodes JSON as `json_bytes` does, but rounds no number. It is for what may hold a schema or arguments."""
    return json_bytes(value) if exact_json.is_plain(value) else exact_json.dumps(value, separators=(",", ":")).encode()


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


class Encoder(ABC):
    """Encodes one reply. Each event is added to `reply` before `chunks` sees it."""

    # What follows the last chunk of a stream.
    terminator = b""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply
        self.created = int(time.time())

    @abstractmethod
    def whole(self) -> object:
        """Returns the body of a buffered reply."""

    def whole_bytes(self) -> bytes:
        return json_bytes(self.whole())

    @abstractmethod
    def chunks(self, event: Event) -> Iterable[Chunk]: ...

    def last_chunks(self) -> Iterable[Chunk]:
        return ()

    def heartbeat(self) -> Iterable[Chunk]:
        """Returns events that show a held reply to be alive, for clients to whom a comment line does not."""
        return ()

    async def keep(self, shelf: Shelf) -> None:  # noqa: B027 - most dialects store nothing
        """Stores the finished reply, before `whole` or `last_chunks` tells the client that it can refer to it."""

    def failure(self, error: RequestError) -> Iterable[Chunk]:
        return [error_body(error)]

    def frame(self, chunk: Chunk) -> bytes:
        return b"data: %b\n\n" % json_bytes(chunk)


class NamedEventEncoder(Encoder):
    """Names each event of a stream after its `type`. Its bodies may hold a schema or arguments as objects."""

    # The fields of an event in which those may stand.
    exact_fields: ClassVar[frozenset[str]] = frozenset()

    def whole_bytes(self) -> bytes:
        return exact_json_bytes(self.whole())

    def frame(self, chunk: Chunk) -> bytes:
        encode = json_bytes if self.exact_fields.isdisjoint(chunk) else exact_json_bytes
        return b"event: %b\ndata: %b\n\n" % (chunk["type"].encode(), encode(chunk))


class Body(Wire, ABC):
    async def recall(self, shelf: Shelf) -> int:
        """Fetches what the body refers to in earlier replies, for `request` to read. Returns its size in bytes."""
        return 0

    @abstractmethod
    def request(self) -> Request: ...

    @abstractmethod
    def encoder(self, reply: Reply) -> Encoder: ...


@dataclass(frozen=True)
class Dialect:
    """A generating route. All but `path` and `body` are only for the OpenAPI description."""

    path: str
    body: type[Body]
    summary: str
    # The type of a buffered reply, where there is one.
    whole: object
    streams: bool = True
    error: object = ErrorBody
