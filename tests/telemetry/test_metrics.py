import re
from collections import Counter
from pathlib import Path

import grpc
import httpx
import pytest
from prometheus_client.metrics import MetricWrapperBase

from mortise_gateway.core import limits
from mortise_operator.control import metrics as operator_metrics
from tests.gateway.served.scripted import CUT, HANG
from tests.support.processes import free_port, grpc_service
from tests.support.server import CHAT, function, json_schema
from tests.telemetry.support import API_KEY, Caller, Metrics, scrape
from tests.upstreams.fakes import Failure

MANUAL = Path(__file__).parents[2] / "docs" / "operations.md"
AGE = json_schema({"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]})
CALL = '<tool_call>\n{"name": "pay", "arguments": {"amount": 3}}\n</tool_call>'


def growth(server, **fields):
    """By how much one request raises a metric."""
    before, caller = scrape(server), Caller()
    reply = caller.chat(server, **fields)
    caller.access_line(server)
    after = scrape(server)
    return reply, lambda name, **labels: after(name, **labels) - before(name, **labels)


@pytest.mark.parametrize(
    ("fields", "replies", "constraint", "outcome"),
    [
        ({}, ["Hi."], "none", "valid"),
        ({"response_format": AGE}, ['{"age": 3}'], "json_schema", "valid"),
        ({"response_format": {"type": "json_object"}}, [['{"a', CUT]], "json", "cut"),
        ({"guided_regex": r"\d+"}, ["x", "12"], "regex", "regenerated"),
        ({"guided_choice": ["a", "b"]}, ["A draft.", *["c"] * limits.ATTEMPTS_AT_A_VALUE], "choice", "refused"),
        ({"guided_grammar": "root ::= missing"}, [], "grammar", "refused"),
        ({"tools": [function("pay", amount={"type": "integer"})]}, [CALL], "tools", "valid"),
    ],
)
def test_replies_are_counted_by_outcome(gateway, script, fields, replies, constraint, outcome):
    script.write(*replies)
    reply, grew = growth(gateway, **fields)

    assert grew("mortise_replies_total", model="smol", constraint=constraint, outcome=outcome) == 1
    assert grew("mortise_replies_total") == grew("mortise_requests_total") == 1
    assert grew("mortise_requests_total", model="smol", route=CHAT, status=str(reply.status_code)) == 1


def test_each_choice_is_a_reply_and_the_prompt_counts_once(gateway, script):
    script.write("One two.", ["Three", CUT])
    reply, grew = growth(gateway, n=2)

    assert [grew("mortise_replies_total", outcome=outcome) for outcome in ("valid", "cut")] == [1, 1]
    for kind in ("prompt", "completion"):
        assert grew("mortise_tokens_total", type=kind) == reply.json()["usage"][f"{kind}_tokens"]
    assert grew("mortise_time_to_first_token_seconds_count") == grew("mortise_time_per_output_token_seconds_count") == 1


def test_a_stream_that_fails_midway_counts_as_its_error(gateway, script):
    script.write(["So", grpc.StatusCode.INTERNAL])
    reply, grew = growth(gateway, stream=True)

    assert reply.status_code == 200
    assert grew("mortise_requests_total", status="500", code="internal_error") == grew("mortise_requests_total") == 1


def test_a_lost_worker_is_counted_and_its_request_is_no_error(gateway, script):
    script.write(["So", grpc.StatusCode.UNAVAILABLE], " be it.")
    _, grew = growth(gateway)

    assert grew("mortise_lost_workers_total", model="smol") == grew("mortise_requests_total", status="200") == 1


def test_a_client_that_leaves_is_a_499(gateway, script):
    script.write(["So", HANG])
    caller, body = Caller(), {"messages": [{"role": "user", "content": "Hi"}], "stream": True}
    with gateway.http.stream("POST", CHAT, json=body, headers=caller.headers):
        script.hanging.wait(60)
        assert scrape(gateway)("mortise_requests_in_flight", model="smol") == 1

    assert caller.access_line(gateway)["status"] == 499
    assert scrape(gateway)("mortise_requests_total", status="499") == 1
    assert scrape(gateway)("mortise_requests_in_flight") == 0


def test_no_label_takes_a_clients_string(gateway):
    for caller, method, path, headers in [
        (Caller(), "POST", CHAT, {}),
        (Caller(), "POST", CHAT, {"authorization": "Bearer invented"}),
        (Caller(), "GET", "/v1/models/invented", {}),
        (Caller(), "PROPFIND", "/invented?invented", {}),
    ]:
        body = {"model": "invented", "messages": [{"role": "user", "content": "Hi"}]}
        assert gateway.http.request(method, path, json=body, headers=caller.headers | headers).is_client_error
        caller.access_line(gateway)

    assert "invented" not in gateway.http.get("/metrics").text + gateway.output
    metrics = scrape(gateway)
    assert metrics("mortise_requests_total", model="", route=CHAT, code="invalid_api_key") >= 1
    assert metrics("mortise_requests_total", route="other") == 1
    assert not metrics("mortise_requests_total", route="/metrics") + metrics("mortise_requests_total", route="/ready")


def test_the_worker_counts_what_the_client_is_told(embedded):
    fields = {"model": "smol", "content": "Count this. " * 20, "guided_regex": "age: [0-9] years", "temperature": 0}
    _, first = growth(embedded, **fields)
    reply, grew = growth(embedded, **fields)
    usage, forced = reply.json()["usage"], reply.json()["mortise"]["forced_tokens"]
    worker = {"component": "worker", "model": "smol"}

    assert first("mortise_grammar_lookups_total", model="smol", cache="miss") == 1
    assert first("mortise_compile_duration_seconds_count", artifact="text", outcome="ok") == 1
    assert grew("mortise_grammar_lookups_total", model="smol", cache="gateway") == 1
    assert {
        kind: grew("mortise_worker_tokens_total", type=kind, **worker) for kind in ("prompt", "cached", "forced")
    } == {
        "prompt": usage["prompt_tokens"],
        "cached": usage["prompt_tokens_details"]["cached_tokens"],
        "forced": forced,
    }
    assert grew("mortise_tokens_total", type="forced") == forced > 0
    assert grew("mortise_tokens_total", type="cached") > 0
    assert grew("mortise_worker_tokens_total", type="sampled") == usage["completion_tokens"] - forced
    assert grew("mortise_worker_batch_size_sum") == grew("mortise_worker_batch_size_bucket", le="1.0") > 0
    assert grew("mortise_worker_busy_seconds_total") > 0


def test_an_idle_worker_has_no_page_in_use(embedded):
    Caller().chat(embedded, "Fill a few pages. " * 10, model="smol", max_tokens=2).raise_for_status()
    metrics = scrape(embedded)

    assert metrics("mortise_worker_kv_pages", state="in_use") == metrics("mortise_worker_requests", model="smol") == 0
    assert min(metrics("mortise_worker_kv_pages", state=state) for state in ("free", "cached")) > 0


def test_a_reply_closed_on_its_budget_has_its_own_outcome(embedded):
    schema = json_schema({"type": "array", "items": {"type": "string"}})
    fields = {"response_format": schema, "mortise": {"close_on_budget": True}, "logit_bias": {"77": -100}}
    reply, grew = growth(embedded, content="List forty animals.", model="smol", max_tokens=5, temperature=0, **fields)

    assert reply.json()["mortise"]["closed_early"]
    assert grew("mortise_replies_total", outcome="closed_early") == 1


def test_a_fallback_counts_for_both_models(embedded):
    embedded.fakes.script(Failure(503), "Hi.")
    _, grew = growth(embedded, model="remote")

    assert grew("mortise_fallbacks_total", model="remote") == grew("mortise_requests_total", model="remote") == 1
    assert grew("mortise_replies_total", model="spare") == 1


def test_serve_shows_every_child_once(embedded):
    text = embedded.http.get("/metrics").text
    samples = Metrics(text).samples

    memory = [each for each in samples if each.name == "process_resident_memory_bytes" and each.value > 2**20]
    assert {each.labels["component"]: each.labels.get("model") for each in memory} == {
        "gateway": None,
        "compiler": None,
        "sidecar": "on-vllm",
        "worker": "smol",
    }
    assert max(Counter(re.findall(r"^# TYPE (\S+)", text, re.M)).values()) == 1
    assert max(Counter((each.name, *sorted(each.labels.items())) for each in samples).values()) == 1


def test_the_manual_lists_every_metric_with_its_type_and_labels(embedded):
    Caller().chat(embedded, model="smol", guided_regex="[ab]")
    # No operator runs here, so its definitions are read. A family that has no series yet still has its labels' names.
    defined = vars(operator_metrics).values()
    collectors = [
        operator_metrics.MODELS,
        *(each for each in defined if isinstance(each, MetricWrapperBase)),
    ]
    exposed = {
        family.name: (family.type, set(getattr(family, "_labelnames", None) or collector._labelnames))
        for collector in collectors
        for family in collector.collect()
    }
    for family in scrape(embedded).families:
        labels = {label for sample in family.samples for label in sample.labels}
        exposed[family.name] = (family.type, labels - {"component", "le"})

    rows = re.findall(r"^\| `(mortise_\w+)` \| (counter|gauge|histogram) \|([^|]*)\|", MANUAL.read_text(), re.M)
    assert {name: (kind, set(re.findall(r"`(\w+)`", labels))) for name, kind, labels in rows} == {
        name + "_total" * (kind == "counter"): (kind, labels)
        for name, (kind, labels) in exposed.items()
        if name.startswith("mortise_")
    }


def test_a_second_compiler_finds_the_grammar_in_redis(gateway, compiler, start_gateway, script):
    script.write("ab", "ab")
    Caller().chat(gateway, guided_regex="[a-c]+").raise_for_status()
    port = free_port()
    with (
        grpc_service("compiler", "--redis-url", compiler.redis_url, "--metrics-port", port) as second,
        start_gateway("--compiler-address", second.address, "--log-format", "json", "--api-key", API_KEY) as other,
    ):
        other.http.headers["authorization"] = f"Bearer {API_KEY}"
        _, grew = growth(other, guided_regex="[a-c]+")
        metrics = Metrics(httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text)

    assert grew("mortise_grammar_lookups_total", cache="redis") == grew("mortise_grammar_lookups_total") == 1
    assert metrics("mortise_rpc_calls_total", component="compiler", method="Compile", code="OK") >= 1
    assert metrics("mortise_compile_duration_seconds_count", artifact="text") == 0
