"""Sends JSON, errors and streams."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncGenerator, Coroutine, Iterable
from contextlib import aclosing
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from mortise_common.errors import RequestError, UnavailableError
from mortise_gateway.dialects.dialect import Chunk, Encoder, error_body, to_json
from mortise_gateway.events import Batch

log = logging.getLogger(__name__)

_RETRY_AFTER_SECONDS = 1
# Proxies close a connection that is silent for a minute, and a call is held back until it is whole.
_HEARTBEAT_SECONDS = 15
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


def json_response(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(body), status, headers, media_type="application/json")


def error_response(error: RequestError) -> Response:
    headers = {}
    if error.status in (429, 503):
        headers["retry-after"] = str(math.ceil(error.retry_after or _RETRY_AFTER_SECONDS))
    elif error.status == 401:
        headers["www-authenticate"] = "Bearer"
    return json_response(error_body(error), error.status, headers)


def as_request_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    log.error("a request failed", exc_info=error)
    return RequestError("The gateway failed on this request. Its log has the cause.")


class GeneratedResponse(Response):
    """Sends no status until a worker has taken the request, and stops generating when the client leaves."""

    def __init__(
        self, batches: AsyncGenerator[Batch], encoder: Encoder, giving_up: asyncio.Event, *, stream: bool
    ) -> None:
        super().__init__()
        self._batches = batches
        self._encoder = encoder
        self._giving_up = giving_up
        self._stream = stream
        self._streaming = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        encoder = self._encoder
        try:
            if not await self._while_wanted(self._send_stream(send) if self._stream else self._collect(), receive):
                return
            whole = None if self._stream else json_response(encoder.whole())
            ending = self._frames(encoder.last_chunks()) if self._stream else b""
        except Exception as cause:
            error = as_request_error(cause)
            whole = None if self._streaming else error_response(error)
            ending = self._frames(encoder.failure(error))
        if whole:
            await whole(scope, receive, send)
        else:
            await send({"type": "http.response.body", "body": ending + encoder.terminator})

    async def _while_wanted(self, work: Coroutine[Any, Any, None], receive: Receive) -> bool:
        """False if the client left first. With the body read, all that `receive` can bring is that news."""
        working = asyncio.create_task(work)
        leaving, giving_up = asyncio.ensure_future(receive()), asyncio.create_task(self._giving_up.wait())
        tasks: list[asyncio.Future[Any]] = [working, leaving, giving_up]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        if working in done:
            working.result()
            return True
        await asyncio.wait([working])
        if leaving in done:
            return False
        raise UnavailableError("The server is shutting down.")

    async def _collect(self) -> None:
        async with aclosing(self._batches) as batches:
            async for batch in batches:
                for event in batch:
                    self._encoder.reply.add(event)

    async def _send_stream(self, send: Send) -> None:
        sent_at = time.monotonic()
        async with aclosing(self._batches) as batches:
            async for batch in batches:
                if not self._streaming:
                    self._streaming = True
                    await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
                body = b""
                for event in batch:
                    self._encoder.reply.add(event)
                    body += self._frames(self._encoder.chunks(event))
                if body or time.monotonic() - sent_at > _HEARTBEAT_SECONDS:
                    await send({"type": "http.response.body", "body": body or b": working\n\n", "more_body": True})
                    sent_at = time.monotonic()

    def _frames(self, chunks: Iterable[Chunk]) -> bytes:
        return b"".join(map(self._encoder.frame, chunks))
