"""gRPC servers and channels with the options that all services share."""

import asyncio
import logging
import re
import time
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from mortise_common.errors import StartupError
from mortise_common.runtime import credentials, logs
from mortise_common.runtime.rpc_calls import CallInterceptor
from mortise_common.telemetry import tracing
from mortise_common.telemetry.monitor import Probes

logger = logging.getLogger(__name__)

# Health services. The default one, "", means ready for requests.
LIVENESS = "liveness"
READINESS = ""
_PROBES = {LIVENESS: "/health", READINESS: "/ready"}
# What a failure to connect says when the peer is there, and only one side speaks TLS or the certificate is not trusted.
_FAILED_HANDSHAKE = re.compile(r"last error: \w+: \S+ (tls handshake|custom verification|socket closed)", re.I)
# A peer that dies as it is dialled gives the same error, so only one that lasts this long is reported.
_HANDSHAKE_SECONDS = 2
_WRONG_TOKEN = "refuses our service token. Give every service the same --service-token or --service-token-file"
_WRONG_TLS = (
    "fails the handshake. Give --tls-dir to every service or to none, "
    f"with a certificate for the name {credentials.SERVER_NAME!r} that ca.crt has signed"
)

_MESSAGE_BYTES = 128 * 2**20  # a tokenizer travels in one message
_COMMON_OPTIONS = [
    ("grpc.max_receive_message_length", _MESSAGE_BYTES),
    ("grpc.max_send_message_length", _MESSAGE_BYTES),
]
_SERVER_OPTIONS = [
    *_COMMON_OPTIONS,
    ("grpc.so_reuseport", 0),  # or a second server on a busy port would silently share it
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]
_CHANNEL_OPTIONS = [
    *_COMMON_OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
    # A peer that vanishes without closing its connection fails its calls instead of hanging them.
    ("grpc.keepalive_time_ms", 6_000),
    ("grpc.keepalive_timeout_ms", 6_000),
    ("grpc.http2.ping_timeout_ms", 6_000),
    ("grpc.http2.max_pings_without_data", 0),
    # A reply whose client has stopped reading piles up here, to the size of the window. Probing would keep widening it.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 2**20),
]


def open_channel(address: str) -> grpc.aio.Channel:
    if not credentials.tls:
        return grpc.aio.insecure_channel(address, options=_CHANNEL_OPTIONS)
    options = [*_CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", credentials.SERVER_NAME)]
    return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(credentials.tls.authority), options=options)


def call_metadata(span: tracing.Span = tracing.NO_SPAN, team: str = "") -> tuple[tuple[str, str], ...]:
    """Returns the token and the ids for a call. An interceptor would add a task to each call, and slow each message."""
    named = {"x-request-id": request_id} if (request_id := logs.request_id()) else {}
    return (*credentials.headers(team).items(), *span.headers().items(), *named.items())


class PeerDiagnostics:
    """Logs once why a peer cannot be used, where the cause is in the set-up and waiting will not help."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._said: str | None = None
        self._handshakes_fail_since: float | None = None

    def failed(self, error: grpc.aio.AioRpcError) -> None:
        if error.code() == grpc.StatusCode.UNAUTHENTICATED:
            self._say(_WRONG_TOKEN)
        elif _FAILED_HANDSHAKE.search(error.details() or ""):
            self._handshakes_fail_since = self._handshakes_fail_since or time.monotonic()
            if time.monotonic() - self._handshakes_fail_since > _HANDSHAKE_SECONDS:
                self._say(_WRONG_TLS)
        else:
            self._handshakes_fail_since = None

    async def examine(self, channel: grpc.aio.Channel) -> None:
        """Finds out why a channel has long failed to connect, which gRPC tells only to a call."""
        stub: Any = health_pb2_grpc.HealthStub(channel)
        try:
            await stub.Check(health_pb2.HealthCheckRequest(), timeout=_HANDSHAKE_SECONDS)
        except grpc.aio.AioRpcError as error:
            if _FAILED_HANDSHAKE.search(error.details() or ""):
                self._say(_WRONG_TLS)

    def answered(self) -> None:
        self._said = self._handshakes_fail_since = None

    def _say(self, problem: str) -> None:
        if problem != self._said:
            self._said = problem
            logger.error("The %s %s.", self._name, problem)


class RpcServer:
    """A server that answers health checks from `start` on: alive at once, and ready when it is told so."""

    def __init__(self, address: str, probes: Probes) -> None:
        self._probes = probes
        self.server = grpc.aio.server(interceptors=[CallInterceptor()], options=_SERVER_OPTIONS)
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)
        try:
            if credentials.tls:
                self.port = self.server.add_secure_port(address, _renewing(credentials.tls))
            else:
                self.port = self.server.add_insecure_port(address)
        except RuntimeError:
            raise StartupError(f"cannot listen on {address}: the address is in use or is not valid") from None

    async def start(self) -> None:
        await self.report(LIVENESS, healthy=True)
        await self.report(READINESS, healthy=False)
        await self.server.start()

    async def report(self, service: str, *, healthy: bool) -> None:
        status = health_pb2.HealthCheckResponse.SERVING if healthy else health_pb2.HealthCheckResponse.NOT_SERVING
        await self._health.set(service, status)
        if service in _PROBES:
            self._probes[_PROBES[service]] = healthy

    async def serve_until(self, stopping: asyncio.Event, drain_seconds: float) -> None:
        """Reports ready until `stopping` is set, then refuses new calls and lets those in progress finish."""
        await self.report(READINESS, healthy=True)
        await stopping.wait()
        await self.report(READINESS, healthy=False)
        await self.server.stop(drain_seconds)


def _renewing(tls: credentials.Tls) -> grpc.ServerCredentials:
    loaded = tls.key_and_chain

    def if_renewed() -> Any:
        """Returns the new certificate, or None to keep the one that is in use."""
        nonlocal loaded
        if tls.key_and_chain == loaded:
            return None
        loaded = tls.key_and_chain
        return grpc.ssl_server_certificate_configuration([loaded])

    return grpc.dynamic_ssl_server_credentials(grpc.ssl_server_certificate_configuration([loaded]), if_renewed)
