"""Reads a request's body as JSON, whatever its content type says and however it is encoded."""

import json
from dataclasses import replace
from typing import TypeVar

from starlette.requests import ClientDisconnect

from mortise_common.errors import BodyTooLargeError, InvalidRequestError
from mortise_gateway.core import limits
from mortise_gateway.core.background import in_thread_if
from mortise_gateway.core.bounded_json import TooManyValuesError
from mortise_gateway.core.request import Request
from mortise_gateway.dialects import json_text
from mortise_gateway.dialects.constraint_size import MOST_VALUES, check_constraint_size
from mortise_gateway.dialects.dialect import Body
from mortise_gateway.dialects.wire import Wire
from mortise_gateway.generation.repairs import repaired
from mortise_gateway.http.admission import Admission

WireType = TypeVar("WireType", bound=Wire)
BodyType = TypeVar("BodyType", bound=Body)

# A prompt of this size takes about five milliseconds to tokenise.
_LARGE_BYTES = 16 * 2**10


async def read_body(admission: Admission, kind: type[WireType]) -> WireType:
    data = await _receive(admission)
    with json_text.one_body(len(data)):
        return await _validated(data, kind)


async def read_request(admission: Admission, kind: type[BodyType]) -> tuple[BodyType, Request]:
    """Reads a body, with the stored items that it refers to, and decodes it into a request."""
    data = await _receive(admission)
    with json_text.one_body(len(data)):
        body = await _validated(data, kind)
        size = len(data) + await body.recall(admission.shelf)
        if size > limits.BODY_BYTES:
            raise _too_large("With its stored items, the body")
        if large := size > _LARGE_BYTES:
            admission.slots.hold_body(size)
        return body, await in_thread_if(large, lambda: _decoded(body, size, admission.exchange.key.cache_salt))


def _decoded(body: Body, size: int, cache_salt: str) -> Request:
    request = body.request()
    if size > MOST_VALUES:  # a shorter body cannot pass its limits
        check_constraint_size(request)
    return repaired(replace(request, large=True) if size > _LARGE_BYTES else request, cache_salt)


async def _validated(data: bytearray, kind: type[WireType]) -> WireType:
    return await in_thread_if(len(data) > _LARGE_BYTES, lambda: kind.read(parse_json(data)))


async def _receive(admission: Admission) -> bytearray:
    exchange = admission.exchange
    if (encoding := exchange.headers.get(b"content-encoding", b"identity").decode("latin-1").lower()) != "identity":
        raise InvalidRequestError(f"The content encoding {encoding[:32]!r} is not supported: send plain JSON.")
    declared = exchange.headers.get(b"content-length", b"").lstrip(b"0")
    if declared.isdigit() and int(declared) > limits.BODY_BYTES:
        raise _too_large()
    data = bytearray()
    while (message := await exchange.receive())["type"] == "http.request":
        data += message["body"]
        if len(data) > limits.BODY_BYTES:
            raise _too_large()
        if len(data) > _LARGE_BYTES:
            admission.slots.hold_body(len(data))
        if not message["more_body"]:
            return data
    raise ClientDisconnect


def parse_json(data: bytes | bytearray) -> object:
    """Parses a body, also with a byte-order mark or in UTF-16, as files saved on Windows are."""
    if not data or data.isspace():
        raise InvalidRequestError("The body is empty: send a JSON object.")
    try:
        return _parse(data)
    except TooManyValuesError as error:
        raise InvalidRequestError(f"The body has too many values: {error}.") from None
    except UnicodeDecodeError as error:
        raise InvalidRequestError(f"The body is not valid {error.encoding.upper()} at byte {error.start}.") from None
    except ValueError as error:
        if str(error).startswith("recursion limit"):
            message = "The body is nested too deeply: the limit is 200 levels of JSON, and 64 levels of a schema."
            raise InvalidRequestError(message) from None
        raise InvalidRequestError(f"The body is not valid JSON: {error}.") from None


def _parse(data: bytes | bytearray) -> object:
    """Parses UTF-8 as bytes, because as text one emoji would make all of it four times the size."""
    if (encoding := json.detect_encoding(data)) != "utf-8":
        return json_text.parse(data.decode(encoding).encode())
    try:
        return json_text.parse(data)
    except ValueError:
        data.decode()  # its complaint is the more useful one
        raise


def _too_large(subject: str = "The body") -> BodyTooLargeError:
    return BodyTooLargeError(f"{subject} is larger than the limit of {limits.BODY_BYTES // 2**20} MiB.")
