"""Traces, as a real OTLP receiver gets them: over HTTP from `embedded`, and over gRPC from `gateway`."""

import os
import socket
import subprocess
import sys

import grpc
import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from tests.support.processes import MORTISE
from tests.support.server import json_schema
from tests.telemetry.support import CALLER_SPAN, Caller

ROOT = "POST /v1/chat/completions"
COMPILE = "mortise.v2.Compiler/Compile"
GENERATE = "mortise.v2.Worker/Generate"


def outline(spans, parent=CALLER_SPAN, depth=0):
    lines = []
    for span in sorted((each for each in spans if each.parent_id == parent), key=lambda each: each.start):
        lines += [f"{'  ' * depth}{span.service.removeprefix('mortise-')}: {span.name}"]
        lines += outline(spans, span.id, depth + 1)
    return lines


def named(spans, name):
    (span,) = (each for each in spans if each.name == name)
    return span


def test_one_trace_spans_gateway_compiler_and_worker(embedded, receiver):
    caller, schema = Caller(), {"type": "object", "properties": {"up": {"type": "boolean"}}, "required": ["up"]}
    fields = {"model": "smol", "response_format": json_schema(schema), "temperature": 0, "seed": 5}
    reply = caller.chat(embedded, 'Repeat this: {"up": true}', **fields).json()
    spans = caller.spans(embedded, receiver, "build text", "decode")

    # A compiler that lacks the tokenizer is asked twice, and then the same lines come again.
    assert list(dict.fromkeys(outline(spans))) == [
        f"gateway: {ROOT}",
        "  gateway: chat smol",
        "    gateway: compile",
        f"      gateway: {COMPILE}",
        f"        compiler: {COMPILE}",
        "          compiler: build text",
        f"    gateway: {GENERATE}",
        f"      worker: {GENERATE}",
        "        worker: pull",
        "        worker: queue",
        "        worker: prefill",
        "        worker: decode",
    ]
    queue, prefill, decode = (named(spans, name) for name in ("queue", "prefill", "decode"))
    root, chat = named(spans, ROOT), named(spans, "chat smol")
    assert root.start < queue.start < queue.end == prefill.start < prefill.end == decode.start < decode.end
    assert not any(span.failed for span in spans)
    assert {span.resource["deployment.environment.name"] for span in spans} == {"test"}
    assert decode.resource["mortise.model"] == "smol"
    assert (root.kind, root.attributes["http.response.status_code"]) == ("server", 200)
    assert root.attributes["mortise.request_id"] == caller.request_id
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "mortise",
        "gen_ai.request.model": "smol",
        "gen_ai.request.max_tokens": 24,
        "gen_ai.request.temperature": 0.0,
        "gen_ai.request.seed": 5,
        "gen_ai.output.type": "json",
        "gen_ai.response.model": "smol",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": reply["usage"]["prompt_tokens"],
        "gen_ai.usage.output_tokens": reply["usage"]["completion_tokens"],
        "mortise.outcomes": ["valid"],
        "mortise.forced_tokens": reply["mortise"]["forced_tokens"],
    }
    assert {key: chat.attributes.get(key) for key in expected} == expected


def test_the_pull_says_where_the_index_came_from(embedded, receiver):
    fields = {"model": "smol", "guided_regex": "(north|south) [0-9]"}
    assert embedded.http.post("/v1/grammars", json=fields).json()["tier"] == "fsm"

    def pulled_from():
        (caller := Caller()).chat(embedded, **fields)
        return named(caller.spans(embedded, receiver, "pull"), "pull").attributes["mortise.index.cache"]

    assert pulled_from() in ("redis", "miss")  # a slow Redis is not waited for
    embedded.wait_until(lambda: pulled_from() == "worker")


def test_the_trace_goes_on_through_the_sidecar_to_vllm(embedded, receiver):
    (caller := Caller()).chat(embedded, model="on-vllm", max_tokens=3).raise_for_status()
    spans = caller.spans(embedded, receiver, "POST")

    assert outline(spans)[2:] == [f"    gateway: {GENERATE}", f"      sidecar: {GENERATE}", "        sidecar: POST"]
    assert embedded.vllm.traceparent == f"00-{caller.trace_id}-{named(spans, 'POST').id}-01"


def test_the_trace_goes_on_to_an_upstream_without_the_callers_baggage(embedded, receiver):
    embedded.fakes.script("Hi.")
    caller = Caller()
    caller.headers |= {"baggage": "user=ada", "tracestate": "vendor=7"}
    caller.chat(embedded, model="remote").raise_for_status()
    call = named(caller.spans(embedded, receiver, "POST", "chat remote"), "POST")

    assert call.attributes["url.full"] == f"{embedded.fakes.url}/openai/v1/chat/completions"
    (headers,) = embedded.fakes.headers
    assert headers["traceparent"] == f"00-{caller.trace_id}-{call.id}-01"
    assert (headers["tracestate"], headers["baggage"]) == ("vendor=7", None)


def test_a_caller_that_does_not_sample_is_followed_by_every_service(embedded, receiver):
    (unsampled := Caller(sampled=False)).chat(embedded, model="smol", guided_regex="no [0-9]").raise_for_status()
    (later := Caller()).chat(embedded, model="smol", guided_regex="yes [0-9]")
    later.spans(embedded, receiver, "build text", "decode")

    assert not receiver.trace(unsampled.trace_id)
    assert unsampled.access_line(embedded)["trace_id"] == unsampled.trace_id


def test_the_variables_choose_the_sampler_and_the_name(gateway, script, receiver):
    script.write("Hi.")
    (caller := Caller(sampled=False)).chat(gateway, stream=True, top_p=0.5, presence_penalty=1)
    chat = named(caller.spans(gateway, receiver, "chat smol"), "chat smol")

    assert chat.service == "front-door"
    assert chat.attributes["gen_ai.response.time_to_first_chunk"] > 0
    assert (chat.attributes["gen_ai.request.top_p"], chat.attributes["gen_ai.request.stream"]) == (0.5, True)
    published = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    used = {key for span in receiver.spans for key in span.attributes if key.startswith("gen_ai.")}
    assert used <= published


@pytest.mark.parametrize("traceparent", [None, "nonsense", f"00-{'0' * 32}-{CALLER_SPAN}-01"])
def test_without_a_usable_traceparent_a_new_trace_begins(gateway, script, receiver, traceparent):
    script.write("Hi.")
    caller = Caller()
    caller.headers = {"x-request-id": caller.request_id} | ({"traceparent": traceparent} if traceparent else {})
    caller.chat(gateway).raise_for_status()
    trace_id = caller.access_line(gateway)["trace_id"]

    gateway.wait_until(lambda: any(span.name == ROOT and not span.parent_id for span in receiver.trace(trace_id)))


def test_a_failure_marks_its_spans_with_its_kind(gateway, script, receiver):
    script.write(["So", grpc.StatusCode.INTERNAL])
    (caller := Caller()).chat(gateway, stream=True)
    spans = caller.spans(gateway, receiver, GENERATE)

    assert {span.name: span.attributes["error.type"] for span in spans if span.failed} == {
        ROOT: "internal_error",
        "chat smol": "internal_error",
        GENERATE: "INTERNAL",
    }


def test_a_collector_that_is_away_holds_up_neither_a_request_nor_the_exit(start_gateway, script):
    # It takes connections and never answers. The exporter would wait for a day.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_TIMEOUT": "86400", "no_proxy": "127.0.0.1"}
        with start_gateway(env=variables) as gateway:
            script.write("Hi.")
            gateway.chat().raise_for_status()
            gateway.popen.terminate()
            assert gateway.popen.wait(120) == 0


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318", "OTEL_SDK_DISABLED": "true"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318", "OTEL_TRACES_EXPORTER": "none"},
    ],
)
def test_the_opentelemetry_sdk_is_not_imported_unless_it_exports(variables):
    code = (
        "import sys; from mortise_common.runtime import rpc; from mortise_common.telemetry import tracing;"
        "tracing.configure('worker', None); assert not tracing.serve('call', {}).recording;"
        "assert 'opentelemetry.sdk' not in sys.modules"
    )
    others = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    subprocess.run([sys.executable, "-c", code], env=others | variables, check=True)


def test_the_engine_imports_no_telemetry_library():
    code = "import sys, mortise_worker.engine.loop; assert not {'opentelemetry', 'prometheus_client'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_protocol_that_cannot_be_spoken_is_named():
    variables = {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}
    result = subprocess.run([*MORTISE, "compiler"], env=os.environ | variables, capture_output=True, text=True)

    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        "mortise: the OTEL_* variables cannot be used: "
        "OTEL_EXPORTER_OTLP_PROTOCOL takes grpc or http/protobuf, not 'http/json'"
    ]
