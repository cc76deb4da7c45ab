"""The plain HTTP port of a service that has no other: `/metrics`, and `/health` and `/ready` for probes.

The kubelet's gRPC probe cannot speak TLS. These are answered on the event loop, so that a stuck one fails them too.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial
from http import HTTPStatus

from mortise_common.errors import StartupError
from mortise_common.telemetry import metrics

_CLIENT_SECONDS = 10

# Whether each probe passes, by its path.
Probes = dict[str, bool]


@asynccontextmanager
async def monitor(labels: Mapping[str, str], host: str, port: int | None, socket: str | None) -> AsyncIterator[Probes]:
    """Serves on a port, on a Unix socket or on both, for as long as the block runs. The service sets the probes."""
    probes = {"/health": True, "/ready": False}
    answer = partial(_answer, labels, probes)
    # As for gRPC, either wildcard means every address of both families.
    hosts = None if host in ("0.0.0.0", "::") else host
    async with AsyncExitStack() as servers:
        try:
            if port:
                servers.callback((await asyncio.start_server(answer, hosts, port)).close)
            if socket:
                servers.callback((await asyncio.start_unix_server(answer, socket)).close)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
            raise StartupError(f"cannot serve metrics on {socket or f'{host}:{port}'}: {cause.lower()}") from None
        yield probes


async def _answer(
    labels: Mapping[str, str], probes: Probes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
        async with asyncio.timeout(_CLIENT_SECONDS):
            method, _, rest = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").partition(" ")
            status, body = await _get(labels, probes, rest.partition(" ")[0].partition("?")[0])
            head = (
                f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: {metrics.CONTENT_TYPE}\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
            )
            writer.write(head.encode() + (b"" if method == "HEAD" else body))
            await writer.drain()


async def _get(labels: Mapping[str, str], probes: Probes, path: str) -> tuple[HTTPStatus, bytes]:
    if path == "/metrics":
        return HTTPStatus.OK, await metrics.render(labels)
    if path not in probes:
        return HTTPStatus.NOT_FOUND, b"This port has /metrics, /health and /ready.\n"
    return (HTTPStatus.OK, b"ok\n") if probes[path] else (HTTPStatus.SERVICE_UNAVAILABLE, b"not serving\n")
