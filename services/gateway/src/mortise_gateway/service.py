"""The gateway process: its listeners, and how it drains."""

import asyncio
import ipaddress
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial

import uvicorn
from starlette.types import ASGIApp

from mortise_common.errors import StartupError, UnavailableError
from mortise_common.runtime import credentials
from mortise_gateway.catalog.discovery import Discovery
from mortise_gateway.core.context import CallContext, Meter
from mortise_gateway.dialects.grammars import PreflightRequest
from mortise_gateway.gateway import Gateway, open_gateway
from mortise_gateway.http.app import admin_app, public_app
from mortise_gateway.http.body import parse_json
from mortise_gateway.http.connection import Connection
from mortise_gateway.http.preflight import full_preflight
from mortise_gateway.settings import Settings

log = logging.getLogger(__name__)

# Longer than a proxy keeps an idle connection, or it would now and then send a request into one that is closing.
_KEEP_ALIVE_SECONDS = 620
_ERROR_TRAILER_SECONDS = 2
_BACKLOG = 4096
# Bounds a socket's send buffer. The kernel would hold megabytes for a client that does not read, and so hide it.
_UNSENT_BYTES = 128 * 2**10


class _Listener(uvicorn.Server):
    def __init__(self, app: ASGIApp, client_seconds: float, tls: ssl.SSLContext | None = None) -> None:
        config = uvicorn.Config(
            app,
            http=partial(Connection, client_seconds=client_seconds),  # type: ignore[arg-type]
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)

    def give_up(self) -> None:
        """Ends what is still running with an error that the client can see."""
        for connection in self.server_state.connections:
            assert isinstance(connection, Connection)
            connection.request_deadline.interrupt(UnavailableError("The server is shutting down."))

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the process, which may have more to stop


class RunningGateway:
    def __init__(self, gateway: Gateway, port: int, listeners: dict[_Listener, asyncio.Task[None]]) -> None:
        self.catalog = gateway.catalog
        self.port = port
        self._listeners = listeners

    async def warm_up(self, model: str, entry: str) -> None:
        """Compiles a constraint ahead of its use. `entry` is a body for `POST /v1/grammars`."""
        body = PreflightRequest.read(parse_json(entry.encode()))
        await full_preflight(body, self.catalog.resolve(model), CallContext("warm-up", "", Meter()))

    async def drain(self, seconds: float) -> None:
        """Takes no new connections, and waits for the requests in progress."""
        for listener in self._listeners:
            listener.should_exit = True
        tasks = self._listeners.values()
        await asyncio.wait(tasks, timeout=seconds)
        for listener in self._listeners:
            listener.give_up()
        await asyncio.wait(tasks, timeout=_ERROR_TRAILER_SECONDS)
        for task in tasks:
            task.cancel()


@asynccontextmanager
async def run_gateway(settings: Settings, discovery: Discovery) -> AsyncIterator[RunningGateway]:
    """Runs a gateway. A listener or a watch that fails takes the process with it, so that it is replaced."""
    # Each call has one text, so the library's thread pool would only add a hand-over.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    with ExitStack() as sockets:
        public = sockets.enter_context(_bind(settings.host, settings.port))
        admin = sockets.enter_context(_bind(settings.host, settings.admin_port)) if settings.admin_port else None
        async with open_gateway(settings, discovery) as gateway, asyncio.TaskGroup() as tasks:
            on_loopback = ipaddress.ip_address(public.getsockname()[0]).is_loopback
            if not gateway.keyring.required and not on_loopback:
                log.warning("Anyone who can reach %s may use it: set --api-key or --api-keys-file.", settings.host)
            if not gateway.keyring.required and "*" in settings.cors_origins:
                log.warning("Any web page may use this server: set --api-key, or name the origins in --cors-origin.")
            following = [tasks.create_task(each.follow()) for each in (gateway.catalog, gateway.keyring)]
            app = public_app(gateway, settings, on_loopback=on_loopback)
            listeners = {_Listener(app, settings.client_seconds): public}
            if admin:
                tls = credentials.tls.server_context() if credentials.tls else None
                app = admin_app(gateway, settings, on_loopback=on_loopback)
                listeners[_Listener(app, settings.client_seconds, tls)] = admin
            serving = {listener: tasks.create_task(listener.serve([bound])) for listener, bound in listeners.items()}
            running = RunningGateway(gateway, public.getsockname()[1], serving)
            yield running
            await running.drain(0)
            for task in following:
                task.cancel()


async def serve(stopping: asyncio.Event, *, settings: Settings, discovery: Discovery, drain_seconds: float) -> None:
    async with run_gateway(settings, discovery) as gateway:
        await stopping.wait()
        await gateway.drain(drain_seconds)


def _bind(host: str, port: int) -> socket.socket:
    if host == "::" and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"  # the chart asks for both families, also on a node whose kernel has no IPv6
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[0]
        bound = socket.create_server(address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0].lower()
        raise StartupError(f"cannot listen on {host}:{port}: {cause}") from None
    with suppress(AttributeError, OSError):  # not every system has it
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
    return bound
