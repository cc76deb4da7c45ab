"""Serves the generating routes. They are on every reply's path, so they are plain ASGI, with no framework or task."""

import time
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing
from functools import partial

from mortise_gateway.catalog.fallbacks import generate_with_any
from mortise_gateway.core.events import Batch
from mortise_gateway.core.reply import Reply
from mortise_gateway.dialects.dialect import Chunk, Dialect, Encoder
from mortise_gateway.gateway import Gateway
from mortise_gateway.generation.repairs import with_usable_tools
from mortise_gateway.http.admission import Admission
from mortise_gateway.http.body import read_request
from mortise_gateway.http.exchange import Exchange
from mortise_gateway.telemetry.record import note_batch, note_generation, note_model

# Proxies close a connection that is silent for a minute, and a call is held back until it is whole.
_HEARTBEAT_SECONDS = 15
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


async def answer(gateway: Gateway, dialect: Dialect, exchange: Exchange) -> None:
    """Answers a request. No status is sent until a backend has taken it, and it keeps its slots to the end."""
    with Admission(gateway, exchange) as admission:
        body, request = await read_request(admission, dialect.body)
        backends, split = gateway.catalog.candidates(request.model, request.prompts[0], exchange.key.models)
        note_model(backends[0].deployment.name, split=split)
        context = await admission.admit_generation(request, backends[0])

        reply = Reply(backends[0].deployment.name, len(request.prompts), request.choices_per_prompt)
        encoder = body.encoder(reply)
        del body  # it may hold a second copy of a long history
        note_generation(request, reply)
        generate = partial(generate_with_any, backends, context=context, reply=reply)
        async with aclosing(with_usable_tools(request, generate)) as batches:
            await (_stream(batches, encoder, exchange) if request.stream else _collect(batches, reply))
        admission.settle()
        await encoder.keep(admission.shelf)
        if request.stream:
            await exchange.send_body(_frames(encoder, encoder.last_chunks()) + encoder.terminator, more=False)
        else:
            await exchange.send_json(encoder.whole_bytes())


async def _collect(batches: AsyncIterator[Batch], reply: Reply) -> None:
    async for batch in batches:
        note_batch(batch)
        for event in batch:
            reply.add(event)


async def _stream(batches: AsyncIterator[Batch], encoder: Encoder, exchange: Exchange) -> None:
    sent_at = time.monotonic()
    async for batch in batches:
        note_batch(batch)
        due = time.monotonic() - sent_at > _HEARTBEAT_SECONDS
        if not exchange.replying:
            if not (batch or due):
                continue  # a failure can still be a status
            await exchange.send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            exchange.error_trailer = lambda error: _frames(encoder, encoder.failure(error)) + encoder.terminator
        body = b""
        for event in batch:
            encoder.reply.add(event)
            body += _frames(encoder, encoder.chunks(event))
        if body or due:
            await exchange.send_body(body or _frames(encoder, encoder.heartbeat()) or b": working\n\n", more=True)
            sent_at = time.monotonic()


def _frames(encoder: Encoder, chunks: Iterable[Chunk]) -> bytes:
    return b"".join(map(encoder.frame, chunks))
