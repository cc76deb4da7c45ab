"""The span that work belongs to. OpenTelemetry's SDK is imported only when its variables ask for an export.

Without an export, spans are OpenTelemetry's no-op ones. They still have a trace id, the caller's or a new one, so that
the logs of all services can be joined.
"""

import logging
import os
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.propagators.textmap import TextMapPropagator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mortise_common.errors import RequestError

# An attribute that is None is left out.
Attributes: TypeAlias = Mapping[str, str | bool | int | float | list[str] | None]

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")

_tracer: trace.Tracer = trace.NoOpTracer()
_propagator: TextMapPropagator = TraceContextTextMapPropagator()
_export = ExitStack()

# These warn of every malformed header and quote it, so any client could fill the log.
logging.getLogger("opentelemetry.trace").setLevel(logging.ERROR)
logging.getLogger("opentelemetry.baggage").setLevel(logging.ERROR)


class Span:
    """An OpenTelemetry span whose times are given by `time.monotonic`. `epoch` is that clock's zero, in Unix time."""

    def __init__(self, span: trace.Span, epoch: int = 0, *, only_for_logs: bool = False) -> None:
        self._span = span
        self._epoch = epoch
        self._only_for_logs = only_for_logs
        self.recording = span.is_recording()
        ids = span.get_span_context()
        self.trace_id = trace.format_trace_id(ids.trace_id) if ids.is_valid else ""

    def headers(self, *, foreign: bool = False) -> Mapping[str, str]:
        """Returns the headers that continue the trace. A `foreign` peer is not told of one that nobody records."""
        headers: dict[str, str] = {}
        if not (foreign and self._only_for_logs):
            _propagator.inject(headers, self._context())
        return headers

    def child(self, name: str, kind: Literal["client", "internal"] = "internal", start: float | None = None) -> "Span":
        """Starts a span under this one. A span that does not record stands for its children too."""
        if not self.recording:
            return self
        span = _tracer.start_span(name, self._context(), trace.SpanKind[kind.upper()], start_time=self._time(start))
        return Span(span, self._epoch)

    def set(self, attributes: Attributes, name: str | None = None) -> None:
        self._span.set_attributes({key: value for key, value in attributes.items() if value is not None})
        if name:
            self._span.update_name(name)

    def end(self, at: float | None = None, error: str | None = None) -> None:
        """Ends the span. `error` is a kind of failure and never its message, which could quote a prompt."""
        if error:
            self._span.set_attribute("error.type", error)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end(self._time(at))

    def _context(self) -> Context:
        """Returns a context with only this span in it, as the caller's baggage is not for an upstream to see."""
        return trace.set_span_in_context(self._span, Context())

    def _time(self, moment: float | None) -> int:
        return self._epoch + (time.monotonic_ns() if moment is None else int(moment * 1e9))


NO_SPAN = Span(trace.INVALID_SPAN)
current: ContextVar[Span] = ContextVar("span", default=NO_SPAN)


def configure(component: str, model: str | None) -> None:
    """Starts to export spans, if the `OTEL_*` variables ask for that."""
    global _tracer, _propagator
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    default = "otlp" if any(map(os.environ.get, _ENDPOINTS)) else "none"
    exporters = {name.strip().lower() for name in (os.environ.get("OTEL_TRACES_EXPORTER") or default).split(",")}
    if not disabled and "none" not in exporters:
        from opentelemetry.propagate import get_global_textmap

        from mortise_common.telemetry.export import exporting

        _tracer = _export.enter_context(exporting(exporters, component, model))
        _propagator = get_global_textmap()


def shut_down() -> None:
    _export.close()


def serve(name: str, headers: Mapping[str, str]) -> Span:
    """Starts the span of a call that has come in, and makes it the current one for the rest of the task."""
    now = time.time_ns()
    epoch = now - time.monotonic_ns()
    started = _tracer.start_span(name, _propagator.extract(headers, Context()), trace.SpanKind.SERVER, start_time=now)
    untraced = not started.get_span_context().is_valid
    if untraced:
        started = trace.NonRecordingSpan(trace.SpanContext(random.getrandbits(128), random.getrandbits(64), False))
    served = Span(started, epoch, only_for_logs=untraced)
    current.set(served)
    return served


@contextmanager
def span(name: str) -> Iterator[Span]:
    """Runs a block in a child span. It must not hold a `yield`, as another task may resume a generator."""
    with _ending(current.get().child(name)) as child:
        token = current.set(child)
        try:
            yield child
        finally:
            current.reset(token)


def http_call(method: str, url: str) -> AbstractContextManager[Span]:
    """Starts the span of a call to another server. It does not become the current one, so a generator may use it."""
    call = current.get().child(method, "client")
    if call.recording:
        parts = urlsplit(url)
        bare = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # either end may hold a key
        port = parts.port or (443 if parts.scheme == "https" else 80)
        call.set(
            {"http.request.method": method, "url.full": bare, "server.address": parts.hostname, "server.port": port}
        )
    return _ending(call)


@contextmanager
def _ending(started: Span) -> Iterator[Span]:
    error = None
    try:
        yield started
    except Exception as cause:
        error = cause.code if isinstance(cause, RequestError) else type(cause).__name__
        raise
    finally:
        started.end(error=error)
