"""Checks the token of every gRPC call that comes in, and gives the call a span, a count and a log line."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import grpc
from prometheus_client import Counter

from mortise_common.runtime import credentials, logs
from mortise_common.runtime.throttle import Throttle
from mortise_common.telemetry import tracing

logger = logging.getLogger(__name__)

CALLS = Counter("mortise_rpc_calls", "gRPC calls that were answered.", ["method", "code"])

_HEALTH = "/grpc.health.v1.Health/"
# Gateways poll these methods, so they get no span and no log line.
_UNTRACED = ("Describe", "SetAdapters")
# All that a team's worker may ask of the release's services. It must know an index's key, which only a request gives.
_OPEN_TO_TEAMS = "/FetchIndex"
# The codes that mark a span as failed. The others are answers, or the caller's doing.
_FAULTS = frozenset(["UNKNOWN", "DEADLINE_EXCEEDED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"])

_Behaviour = Callable[[Any, Any], Awaitable[Any]]


def rpc_attributes(method: str, code: str) -> tracing.Attributes:
    return {"rpc.system.name": "grpc", "rpc.method": method, "rpc.response.status_code": code}


class CallInterceptor(grpc.aio.ServerInterceptor):
    """Wraps every handler of a server, so that a new method cannot be left open. Handlers must be coroutines."""

    def __init__(self) -> None:
        self._warnings = Throttle()

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler, path = await continuation(handler_call_details), handler_call_details.method
        if handler is None or path.startswith(_HEALTH):
            return handler
        method, metadata = path.removeprefix("/"), dict(handler_call_details.invocation_metadata)
        kind = "unary_stream" if handler.response_streaming else "unary_unary"
        if credentials.accepts(metadata.get("authorization", ""), from_teams=method.endswith(_OPEN_TO_TEAMS)):
            return handler._replace(**{kind: partial(_observed, getattr(handler, kind), method, metadata)})
        return handler._replace(**{kind: partial(self._refuse, method, metadata)}, request_deserializer=None)

    async def _refuse(self, method: str, metadata: Mapping[str, str], _request: bytes, context: Any) -> None:
        CALLS.labels(method.rpartition("/")[2], "UNAUTHENTICATED").inc()
        fault = "a wrong service token" if "authorization" in metadata else "no service token"
        if self._warnings.allows():
            logger.warning("Refusing calls from %s, which sends %s.", context.peer(), fault)
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, f"the call has {fault}")


async def _observed(behaviour: _Behaviour, method: str, metadata: Mapping[str, str], request: Any, context: Any) -> Any:
    name, began, code = method.rpartition("/")[2], time.monotonic(), "OK"
    logs.serving.set({"request_id": metadata.get("x-request-id", "")})
    span = tracing.NO_SPAN if name in _UNTRACED else tracing.serve(method, metadata)
    try:
        return await behaviour(request, context)
    except asyncio.CancelledError:
        code = "CANCELLED"
        raise
    except grpc.aio.AbortError:
        code = context.code().name
        raise
    except Exception:
        code = "CANCELLED" if context.cancelled() else "UNKNOWN"
        raise
    finally:
        CALLS.labels(name, code).inc()
        if name not in _UNTRACED:
            span.set(rpc_attributes(method, code))
            span.end(error=code if code in _FAULTS else None)
            milliseconds = round(1000 * (time.monotonic() - began), 1)
            logs.access.info("%s %s", name, code, extra=logs.fields(duration_ms=milliseconds))
