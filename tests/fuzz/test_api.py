"""Schemathesis, and damaged requests of real clients, against a whole server: no 500, no invalid reply, no hang."""

import json
from pathlib import Path

import pytest
import schemathesis
from hypothesis import Phase, given, seed, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.faults.stack import SMALL
from tests.faults.tiny import save_tiny_llama
from tests.fuzz import corpus
from tests.fuzz.cases import SCALE, SEED, damaged_json, generators, scaled
from tests.support.contract import error_of, events_of
from tests.support.server import CHAT, serving

pytestmark = pytest.mark.timeout(600 * max(SCALE, 1))

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
RECORDED = Path(__file__).parents[1] / "system/data"
HANG_SECONDS = 100


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = save_tiny_llama(tmp_path_factory.mktemp("tiny"))
    # The short context bounds a reply that sets no limit of its own.
    with serving(model, *SMALL, "--context-length", 1024, "--kv-cache-size", "16Mi") as server:
        yield server
        assert "Traceback" not in server.output, server.output[server.output.find("Traceback") - 300 :][:9000]
        assert "starting it again" not in server.output


@pytest.fixture(scope="module")
def description(server):
    with pytest.MonkeyPatch.context() as patch:
        # This shortcut needs an older jsonschema-rs than the gateway does. Without it, hypothesis-jsonschema is used.
        patch.setattr("schemathesis.specs.openapi._hypothesis._canonical_strategy_or_none", lambda *_: None)
        yield schemathesis.openapi.from_dict(server.http.get("/openapi.json").json())


@pytest.mark.parametrize("mode", GenerationMode)
def test_every_operation_keeps_to_its_description(server, description, mode):
    operations = [result.ok() for result in description.get_all_operations()]
    assert {"/v1/chat/completions", "/v1/grammars"} <= {operation.path for operation in operations}
    for operation in operations:
        if mode is GenerationMode.NEGATIVE and not operation.body:
            continue

        @seed(SEED)
        @settings(max_examples=scaled(4), phases=[Phase.generate])
        @given(operation.as_strategy(generation_mode=mode))
        def send(case):
            case.call_and_validate(base_url=server.url, checks=CHECKS, timeout=HANG_SECONDS)

        send()


def test_damaged_requests_of_real_clients(server):
    lines = [line for file in sorted(RECORDED.glob("*.jsonl")) for line in file.read_text().splitlines()]
    recorded = [json.loads(line) for line in lines]
    fields = server.http.get("/openapi.json").json()["components"]["schemas"].values()
    keys = sorted({key for each in fields for key in each.get("properties", ())} | {*corpus.KEYWORDS})
    statuses, finds = set(), []
    for rng in generators(100):
        request = {"path": CHAT} | rng.choice(recorded)
        limit = "max_output_tokens" if request["path"].endswith("responses") else "max_tokens"
        body = damaged_json(rng, request["body"] | {limit: 16}, keys, corpus.SCHEMA_VALUES)
        reply = server.http.post(request["path"], content=json.dumps(body), timeout=HANG_SECONDS)
        statuses.add(reply.status_code)
        errors = [each.get("error") for each in events_of(reply)] if reply.is_success else [reply.json()["error"]]
        if reply.status_code >= 500 or any(error and "internal_error" in str(error) for error in errors):
            finds.append(f"{request['path']} {json.dumps(body)}\n{errors[-1]}")
    assert not finds, "\n\n".join(finds[:10])
    assert statuses >= {200, 400}


def test_a_grammar_that_no_reply_could_follow_is_refused_before_the_stream_opens(server):
    for _ in range(2):
        error = error_of(server.chat(stream=True, guided_grammar="root ::= root root root | root root | [^!]"), 400)
        assert error["param"] == "guided_grammar"
        assert "within their first tokens" in error["message"]
    harmless = 'root ::= root "+" root | root "*" root | "(" root ")" | [0-9]+'
    assert server.chat(guided_grammar=harmless, max_tokens=40).is_success
