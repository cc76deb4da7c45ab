"""An OTLP receiver for traces, over gRPC and over HTTP, on the protocol's own messages."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as wire
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc
from opentelemetry.proto.trace.v1 import trace_pb2


@dataclass
class Span:
    name: str
    kind: str
    trace_id: str
    id: str
    parent_id: str
    start: int
    end: int
    failed: bool
    attributes: dict
    resource: dict

    @property
    def service(self):
        return self.resource["service.name"]


class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self, http_address=("127.0.0.1", 0)):
        self.spans = []
        self.headers = {}
        self.everything = b""
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(http_address, _Handler)
        self._http.receiver = self
        self._grpc = grpc.server(ThreadPoolExecutor(2))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._grpc)
        self._urls = {
            "http/protobuf": f"http://127.0.0.1:{self._http.server_port}",
            "grpc": f"http://127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}",
        }

    def __enter__(self):
        self._grpc.start()
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._grpc.stop(0).wait()
        self._http.shutdown()
        self._http.server_close()

    def variables(self, protocol):
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self._urls[protocol],
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def Export(self, request, context):  # noqa: N802
        self.take(request, dict(context.invocation_metadata()))
        return wire.ExportTraceServiceResponse()

    def take(self, request, headers):
        with self._lock:
            self.headers = headers
            self.everything += request.SerializeToString()
            for batch in request.resource_spans:
                resource = _plain(batch.resource.attributes)
                self.spans += [_span(span, resource) for scope in batch.scope_spans for span in scope.spans]

    def trace(self, trace_id):
        return [span for span in self.spans if span.trace_id == trace_id]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        assert (self.path, self.headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
        body = self.rfile.read(int(self.headers["content-length"]))
        body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
        self.server.receiver.take(wire.ExportTraceServiceRequest.FromString(body), self.headers)
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()


def _span(span, resource):
    return Span(
        span.name,
        trace_pb2.Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_").lower(),
        *(each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id)),
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
        _plain(span.attributes),
        resource,
    )


def _plain(attributes):
    return {each.key: _value(each.value) for each in attributes}


def _value(value):
    content = getattr(value, value.WhichOneof("value"))
    return [_value(each) for each in content.values] if value.HasField("array_value") else content
