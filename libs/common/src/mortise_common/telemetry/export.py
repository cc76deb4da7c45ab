"""Spans that opentelemetry-sdk samples and exports, as its `OTEL_*` variables say.

The provider is not made the global one, or FastAPI would add spans of its own, with errors' messages in them.
"""

import os
import threading
import time
from collections.abc import Iterable, Mapping
from importlib.metadata import version

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from mortise_common.errors import StartupError
from mortise_common.telemetry.tracing import Attributes, Kind, Span

_KINDS = {"server": trace.SpanKind.SERVER, "client": trace.SpanKind.CLIENT, "internal": trace.SpanKind.INTERNAL}
_GRPC_PORT = ":4317"
# A collector that is away must not hold up a process that has drained.
_LAST_EXPORT_SECONDS = 3


class Export:
    def __init__(self, exporters: Iterable[str], component: str, model: str | None) -> None:
        try:
            self._provider = TracerProvider(resource=_resource(component, model), shutdown_on_exit=False)
            for name in exporters:
                self._provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
        except (ValueError, OSError) as error:
            raise StartupError(f"the OTEL_* variables cannot be used: {error}") from None
        self._tracer = self._provider.get_tracer("mortise")

    def continue_from(self, name: str, headers: Mapping[str, str]) -> Span:
        epoch = time.time_ns() - time.monotonic_ns()
        return _ExportedSpan(self._tracer, name, "server", propagate.extract(headers, Context()), epoch, None)

    def shut_down(self) -> None:
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_LAST_EXPORT_SECONDS)


class _ExportedSpan(Span):
    def __init__(
        self, tracer: trace.Tracer, name: str, kind: Kind, parent: Context, epoch: int, start: float | None
    ) -> None:
        self._tracer = tracer
        self._epoch = epoch
        self._span = tracer.start_span(name, parent, _KINDS[kind], start_time=self._nanoseconds(start))
        # Without the caller's baggage, which is not for an upstream to see.
        self._context = trace.set_span_in_context(self._span, Context())
        self.recording = self._span.is_recording()
        self.trace_id = trace.format_trace_id(self._span.get_span_context().trace_id)

    def headers(self, *, foreign: bool = False) -> Mapping[str, str]:
        headers: dict[str, str] = {}
        propagate.inject(headers, self._context)
        return headers

    def child(self, name: str, kind: Kind = "internal", start: float | None = None) -> Span:
        return _ExportedSpan(self._tracer, name, kind, self._context, self._epoch, start) if self.recording else self

    def set(self, attributes: Attributes, name: str | None = None) -> None:
        self._span.set_attributes({key: value for key, value in attributes.items() if value is not None})
        if name:
            self._span.update_name(name)

    def end(self, at: float | None = None, error: str | None = None) -> None:
        if error:
            self._span.set_attribute("error.type", error)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end(self._nanoseconds(at))

    def _nanoseconds(self, moment: float | None) -> int:
        return self._epoch + (time.monotonic_ns() if moment is None else int(moment * 1e9))


def _resource(component: str, model: str | None) -> Resource:
    """Ours are defaults: what the variables say wins."""
    given = dict(Resource.create().attributes)
    if str(given["service.name"]).startswith("unknown_service"):
        del given["service.name"]
    ours = {"service.name": f"mortise-{component}", "service.version": version("mortise-serve")}
    return Resource(ours | ({"mortise.model": model} if model else {}) | given)


def _exporter(name: str) -> SpanExporter:
    if name == "console":
        return ConsoleSpanExporter(formatter=lambda span: span.to_json(indent=None) + "\n")
    if name != "otlp":
        raise ValueError(f"OTEL_TRACES_EXPORTER takes otlp, console or none, not {name!r}")
    usual = "grpc" if _otlp_setting("ENDPOINT").rstrip("/").endswith(_GRPC_PORT) else "http/protobuf"
    match _otlp_setting("PROTOCOL") or usual:
        case "grpc":
            from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

            return over_grpc.OTLPSpanExporter()
        case "http/protobuf":
            from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

            return over_http.OTLPSpanExporter()
        case other:
            raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL takes grpc or http/protobuf, not {other!r}")


def _otlp_setting(name: str) -> str:
    return (os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.getenv(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()
