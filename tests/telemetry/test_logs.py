import json
import logging

import grpc
import pytest

from mortise_common.runtime import logs
from tests.support.server import CHAT, function, json_schema
from tests.telemetry.support import API_KEY, TOKEN, Caller
from tests.upstreams.fakes import KEY, openai_error

PRIVATE = "zanzibar"


def test_every_service_logs_the_requests_ids(embedded):
    callers = {"worker": Caller(), "sidecar": Caller()}
    callers["worker"].chat(embedded, model="smol", guided_regex="[a-f] 1")
    callers["sidecar"].chat(embedded, model="on-vllm", guided_regex="[a-f] 2")

    for component, caller in callers.items():
        wanted = {"gateway", "compiler", component}
        embedded.wait_until(lambda c=caller, w=wanted: {entry["component"] for entry in c.log(embedded)} == w)
        assert {entry["trace_id"] for entry in caller.log(embedded)} == {caller.trace_id}


def test_a_request_has_one_access_line(gateway, script):
    script.write("12")
    usage = (caller := Caller()).chat(gateway, guided_regex=r"\d\d").json()["usage"]
    line = caller.access_line(gateway)

    assert 0 < line.pop("first_token_ms") <= line.pop("duration_ms")
    assert line.pop("time").endswith("+00:00")
    assert line == {
        "level": "info",
        "component": "gateway",
        "logger": "mortise_common.access",
        "message": f"POST {CHAT}",
        "status": 200,
        "model": "smol",
        "key_name": "default",
        "constraint": "regex",
        "outcome": "valid",
        "prompt_tokens": usage["prompt_tokens"],
        "cached_tokens": 0,
        "completion_tokens": usage["completion_tokens"],
        "request_id": caller.request_id,
        "trace_id": caller.trace_id,
    }
    assert all(json.loads(each) for each in gateway.output.splitlines())


def test_a_service_that_exports_nothing_still_logs_the_trace(gateway, script, compiler):
    script.write("q")
    (caller := Caller()).chat(gateway, guided_regex="q+")

    compiler.wait_until(lambda: caller.log(compiler))
    assert {entry["trace_id"] for entry in caller.log(compiler)} == {caller.trace_id}


def test_no_log_or_span_holds_a_key_or_a_prompt_even_at_debug_level(embedded, receiver):
    quoting = f"Cannot do {PRIVATE} with {KEY}"
    named = {"type": "object", "properties": {PRIVATE: {"const": PRIVATE}}, "required": [PRIVATE]}
    embedded.vllm.refuses = lambda body: (400, quoting) if body["structured_outputs"] else None
    cases = [
        ({"model": "smol", "response_format": json_schema(named), "stop": PRIVATE, "user": PRIVATE}, []),
        ({"model": "smol", "tools": [function(PRIVATE)], "tool_choice": "required", "stream": True}, []),
        ({"model": "smol", "response_format": json_schema({"$ref": f"#/{PRIVATE}"})}, []),
        ({"model": "smol", "guided_regex": f"({PRIVATE}"}, []),
        ({"model": "smol", "guided_grammar": f"root ::= {PRIVATE}"}, []),
        ({"model": "smol", "temperature": PRIVATE}, []),
        ({"model": PRIVATE}, []),
        ({"model": "on-vllm", "guided_regex": f"{PRIVATE}[0-9]"}, []),
        ({"model": "remote"}, [openai_error(quoting, 503), openai_error(quoting, 500)]),
        ({"model": "remote", "response_format": json_schema(named)}, [openai_error(quoting), *[PRIVATE] * 9]),
    ]
    told = ""
    for fields, replies in cases:
        embedded.fakes.script(*replies)
        told += (caller := Caller()).chat(embedded, f"My password is {PRIVATE}.", **fields).text
        caller.access_line(embedded)
    embedded.vllm.reset()
    headers = (last := Caller()).headers | {"authorization": f"Bearer {PRIVATE}"}
    embedded.http.post(f"/{PRIVATE}?key={API_KEY}", content=f"{{{PRIVATE}", headers=headers)
    last.access_line(embedded)
    last.spans(embedded, receiver)

    assert told.count(PRIVATE) >= 5, "the errors no longer quote the request, so this proves little"
    assert all(words in embedded.output for words in ("falls back", "is tried", "Steering"))
    for secret in (PRIVATE, API_KEY, TOKEN, KEY):
        assert secret not in embedded.output
        assert secret.encode() not in receiver.everything


def test_prompts_are_logged_when_asked_for_and_keys_still_not(start_gateway, script):
    script.write("It is mine.", [grpc.StatusCode.INVALID_ARGUMENT])
    with start_gateway("--log-prompts", "--api-key", API_KEY) as gateway:
        gateway.http.headers["authorization"] = f"Bearer {API_KEY}"
        (caller := Caller()).chat(gateway, f"{PRIVATE}\nERROR forged")
        gateway.chat()
        gateway.wait_until(lambda: "as scripted" in gateway.output)

        (line,) = (each for each in gateway.output.splitlines() if caller.request_id in each)
        assert f'prompts=[[{{"role": "user", "content": "{PRIVATE}\\nERROR forged"}}]]' in line
        assert 'replies=[{"content": "It is mine."}]' in line
        assert f"trace_id={caller.trace_id}" in line
        assert API_KEY not in gateway.output


@pytest.mark.parametrize("prompts", [False, True])
def test_an_unforeseen_exception_keeps_its_frames_and_loses_its_words(monkeypatch, prompts):
    def fail():
        try:
            {}[PRIVATE]
        except KeyError as cause:
            raise ExceptionGroup(PRIVATE, [ValueError(PRIVATE)]) from cause

    with pytest.raises(ExceptionGroup) as caught:
        fail()
    record = logging.makeLogRecord({"msg": "failed: %r", "args": (caught.value,), "exc_info": caught._excinfo})
    monkeypatch.setattr(logs, "with_prompts", prompts)
    token = logs.serving.set({"request_id": "req-1"})
    entry = json.loads(logs.Formatter("gateway", as_json=True).format(record))
    logs.serving.reset(token)

    assert all(word in entry["exception"] for word in ("in fail", "KeyError", "ValueError", "ExceptionGroup"))
    assert [PRIVATE in entry[part] for part in ("message", "exception")] == [prompts, prompts]
