"""The span that work belongs to. OpenTelemetry is imported only when its variables ask for an export.

Without one there is still a trace id, the caller's or a new one, so that the logs of all services can be joined.
"""

import os
import random
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal, TypeAlias
from urllib.parse import urlsplit

from mortise_common.errors import RequestError

if TYPE_CHECKING:
    from mortise_common.telemetry.export import Export

Kind: TypeAlias = Literal["server", "client", "internal"]
# An attribute that is None is left out.
Attributes: TypeAlias = Mapping[str, str | bool | int | float | list[str] | None]

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


class Span:
    """This one records nothing, and stands for its children too. Times are those of `time.monotonic`."""

    recording = False

    def __init__(self, trace_id: str, headers: Mapping[str, str], *, only_for_logs: bool = False) -> None:
        self.trace_id = trace_id
        self._headers = headers
        self._only_for_logs = only_for_logs

    def headers(self, *, foreign: bool = False) -> Mapping[str, str]:
        """Continue the trace in a peer. A `foreign` one is not told of a trace that nobody records."""
        return {} if foreign and self._only_for_logs else self._headers

    def child(self, name: str, kind: Kind = "internal", start: float | None = None) -> "Span":
        return self

    def set(self, attributes: Attributes, name: str | None = None) -> None:
        pass

    def end(self, at: float | None = None, error: str | None = None) -> None:
        """`error` is a kind of failure. Its message could quote a prompt."""


NO_SPAN = Span("", {})
current: ContextVar[Span] = ContextVar("span", default=NO_SPAN)

_export: "Export | None" = None


def configure(component: str, model: str | None) -> None:
    global _export
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    default = "otlp" if any(map(os.environ.get, _ENDPOINTS)) else "none"
    exporters = {name.strip().lower() for name in (os.environ.get("OTEL_TRACES_EXPORTER") or default).split(",")}
    if not disabled and "none" not in exporters:
        from mortise_common.telemetry.export import Export

        _export = Export(exporters, component, model)


def shut_down() -> None:
    if _export:
        _export.shut_down()


def serve(name: str, headers: Mapping[str, str]) -> Span:
    """Starts the span of a call that has come in, and makes it the current one for the rest of the task."""
    span = _export.continue_from(name, headers) if _export else _unrecorded(headers)
    current.set(span)
    return span


@contextmanager
def span(name: str) -> Iterator[Span]:
    """Not for use around a `yield`, as a generator may be resumed by another task."""
    with _ending(current.get().child(name)) as child:
        token = current.set(child)
        try:
            yield child
        finally:
            current.reset(token)


def http_call(method: str, url: str) -> AbstractContextManager[Span]:
    """For a call to another server. It does not become the current span, so a generator may use it."""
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


def _unrecorded(headers: Mapping[str, str]) -> Span:
    if not (given := _TRACEPARENT.fullmatch(headers.get("traceparent", ""))):
        digits = f"{random.getrandbits(192):048x}"
        return Span(digits[:32], {"traceparent": f"00-{digits[:32]}-{digits[32:]}-00"}, only_for_logs=True)
    state = _TRACESTATE.fullmatch(headers.get("tracestate", ""))
    return Span(given[1], {"traceparent": given[0]} | ({"tracestate": state[0]} if state else {}))
