"""gRPC servers and channels with the options that all services share."""

import asyncio

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from mortise_common.errors import StartupError

# Health services. The default one, "", means ready for requests.
LIVENESS = "liveness"
READINESS = ""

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
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def open_channel(address: str) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(address, options=_CHANNEL_OPTIONS)


class RpcServer:
    """A server that answers health checks from `start` on: alive at once, and ready when it is told so."""

    def __init__(self, address: str) -> None:
        self.server = grpc.aio.server(options=_SERVER_OPTIONS)
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)
        try:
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

    async def serve_until(self, stopping: asyncio.Event, drain_seconds: float) -> None:
        """Is ready until `stopping` is set, then refuses new calls and lets those in progress finish."""
        await self.report(READINESS, healthy=True)
        await stopping.wait()
        await self.report(READINESS, healthy=False)
        await self.server.stop(drain_seconds)
