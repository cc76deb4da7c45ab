"""Reads a request's body as JSON, whatever its content type says and however it is encoded."""

import asyncio
import json
from typing import TypeVar

from pydantic_core import from_json
from starlette.requests import Request

from mortise_common.errors import BodyTooLargeError, InvalidRequestError
from mortise_gateway import limits
from mortise_gateway.dialects.wire import Wire

Fields = TypeVar("Fields", bound=Wire)

# Checking this much takes about a millisecond.
_INLINE_BYTES = 64 * 2**10


async def read_body(request: Request, kind: type[Fields]) -> Fields:
    if (encoding := request.headers.get("content-encoding", "identity").lower()) != "identity":
        raise InvalidRequestError(f"The content encoding {encoding[:32]!r} is not supported: send plain JSON.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limits.BODY_BYTES:
        raise _too_large()
    data = bytearray()
    async for piece in request.stream():
        data += piece
        if len(data) > limits.BODY_BYTES:
            raise _too_large()
    if len(data) < _INLINE_BYTES:
        return kind.read(parse(data))
    return await asyncio.to_thread(lambda: kind.read(parse(data)))


def parse(data: bytes | bytearray) -> object:
    """A byte-order mark and UTF-16 are what files saved on Windows have."""
    if not data.strip():
        raise InvalidRequestError("The body is empty: send a JSON object.")
    try:
        return from_json(data.decode(json.detect_encoding(data)), allow_inf_nan=False)
    except UnicodeDecodeError as error:
        raise InvalidRequestError(f"The body is not valid {error.encoding.upper()} at byte {error.start}.") from None
    except ValueError as error:
        if str(error).startswith("recursion limit"):
            message = "The body is nested too deeply: the limit is 200 levels of JSON, and 64 levels of a schema."
            raise InvalidRequestError(message) from None
        raise InvalidRequestError(f"The body is not valid JSON: {error}.") from None


def _too_large() -> BodyTooLargeError:
    return BodyTooLargeError(f"The body is larger than the limit of {limits.BODY_BYTES // 2**20} MiB.")
