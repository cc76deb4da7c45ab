"""Records every request. Before the reply it only starts a span, and all the rest is done after the last byte."""

import logging
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mortise_common.runtime import logs
from mortise_common.telemetry import tracing
from mortise_gateway.dialects.registry import DIALECTS
from mortise_gateway.http.routes import ROUTES
from mortise_gateway.telemetry.access_log import log_request
from mortise_gateway.telemetry.metrics import count_request
from mortise_gateway.telemetry.record import Record, current
from mortise_gateway.telemetry.spans import end_spans

# What the kubelet, Prometheus and the operator poll.
_POLLED = ("/health", "/ready", "/metrics", "/load", "/upstreams/")
# A request that is refused for its key never reaches the router, which would name its route.
_KNOWN_ROUTES = frozenset([*(dialect.path for dialect in DIALECTS), *(route.path for route in ROUTES), "/v1/models"])
_UNKNOWN_ROUTE = "other"


class TelemetryMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return None  # another server's lifespan events
        # These stay set, for what the server logs of an exception that passes here. The task ends with the request.
        logs.serving.set(scope)
        if scope["method"] == "GET" and scope["path"].startswith(_POLLED):
            current.set(None)
            tracing.current.set(tracing.NO_SPAN)
            return await self._app(scope, receive, send)
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        record = Record(time.monotonic(), tracing.serve("HTTP", headers))
        current.set(record)

        async def send_noted(message: Message) -> None:
            if message["type"] == "http.response.start":
                record.sent_status = message["status"]
            else:
                record.complete = not message.get("more_body", False)
            await send(message)

        try:
            await self._app(scope, receive, send_noted)
        finally:
            _report(record, scope)
            # The connection keeps this context for as long as it is open, and an error's frames refer back to it.
            record.error = record.generation = None


def _report(record: Record, scope: Scope) -> None:
    ended = time.monotonic()
    record.close()
    route = scope["path"] if scope["path"] in _KNOWN_ROUTES else getattr(scope.get("route"), "path", None)
    count_request(record, route or _UNKNOWN_ROUTE, scope.get("key_name", ""), ended)
    if record.span.recording:
        end_spans(record, scope, route, ended)
    if logs.access.isEnabledFor(logging.INFO):
        log_request(record, scope, route or _UNKNOWN_ROUTE, ended)
