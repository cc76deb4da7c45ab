"""A real Prometheus scrapes the release under traffic, and has data for every panel and every alert.

A real OTLP receiver gets its traces.
"""

import json
import re
import uuid
from contextlib import suppress

import openai
import pytest

from e2e.support.cluster import NODE_ADDRESS, eventually, names, needs_pod_network
from e2e.support.prometheus import watching
from e2e.support.release import OTLP_PORT
from e2e.support.traffic import RESPONSE_FORMAT, SCHEMA, ask, user
from mortise_common.errors import OverloadedError
from tests.telemetry.receiver import Receiver

pytestmark = needs_pod_network

# A healthy release has no such series, so only the label is looked for.
TROUBLE = {'status=~"5.."': 'status=~"[1-5].."', f'code="{OverloadedError.code}"': 'code!=""'}


@pytest.fixture(scope="module")
def prometheus(release, smol, tmp_path_factory):
    """It has seen valid, cut and refused replies, free text, and a new schema."""
    services = release.pods("app.kubernetes.io/component in (gateway, compiler, operator)")
    with watching(release, tmp_path_factory.mktemp("prometheus")) as prometheus, release.client() as client:
        prometheus.await_pods(names(services + release.workers(smol)))
        for _ in range(2):  # a series that is not there from the start has a rate only from its second event
            send_traffic(client, smol)
        yield prometheus


def new_format():
    """One that no cache has."""
    schema = SCHEMA | {"properties": SCHEMA["properties"] | {"tag": {"const": uuid.uuid4().hex[:6]}}}
    return {"type": "json_schema", "json_schema": {"name": "pet", "schema": schema}}


def send_traffic(client, model):
    response_format = new_format()
    for stream in (False, True):
        ask(client, model, stream=stream, response_format=response_format)
    short = {"model": model, "messages": user("Name a pet."), "max_tokens": 2}
    client.chat.completions.create(**short)
    client.chat.completions.create(**short, response_format=RESPONSE_FORMAT)
    with suppress(openai.BadRequestError):
        client.chat.completions.create(**short, extra_body={"guided_regex": "("})


@pytest.fixture(scope="module")
def dashboards(release):
    """As Grafana's sidecar finds them."""
    found = release.get("configmaps", "--selector", "grafana_dashboard=1")["items"]
    return [json.loads(text) for config in found for text in config["data"].values()]


def panel_queries(dashboards, namespace, model):
    variables = {"$namespace": namespace, "$model": model, "$__rate_interval": "5m", "$__range": "1h"}
    for dashboard in dashboards:
        for panel in dashboard["panels"]:
            for target in panel.get("targets", []):
                query = re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"])
                yield (
                    f"{dashboard['title']}: {panel['title']}: {target['refId']}",
                    query,
                    target.get("legendFormat", ""),
                )


def rules(prometheus):
    return [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]


def settle(faults):
    """Waits for the scrapes that leave `faults` empty."""
    with suppress(AssertionError):
        eventually(lambda: not faults(), "the next scrapes", seconds=60)
    assert faults() == []


@pytest.mark.parametrize("model", [".*", "smol"], ids=["all models", "one model"])
def test_every_panel_has_data_with_the_labels_of_its_legend(release, prometheus, dashboards, model):
    queries = list(panel_queries(dashboards, release.name, model))

    def is_drawn(query, legend):
        return any(found["metric"].keys() >= set(re.findall(r"{{(\w+)}}", legend)) for found in prometheus.query(query))

    settle(lambda: [panel for panel, query, legend in queries if not is_drawn(query, legend)])
    assert len(dashboards) == 4
    assert len(queries) > 60


def test_every_selector_of_a_panel_or_an_alert_matches_a_series(release, prometheus, dashboards):
    """A misspelt name would otherwise hide behind `or 0`, and keep an alert quiet for ever."""
    queries = [query for _, query, _ in panel_queries(dashboards, release.name, ".*")]
    text = "\n".join(queries + [rule["query"] for rule in rules(prometheus)])
    for trouble, anything in TROUBLE.items():
        assert trouble in text
        text = text.replace(trouble, anything)

    selectors = set(re.findall(r"\w+{[^}]*}", text))

    settle(lambda: sorted(selector for selector in selectors if not prometheus.query(selector)))
    assert len(selectors) > 50


def test_the_variables_offer_the_namespace_and_the_models(release, prometheus, dashboards, smol, sleepy):
    for dashboard in dashboards:
        offered = {}
        for variable in dashboard["templating"]["list"]:
            if asked := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
                series = prometheus.query(asked[1].replace("$namespace", release.name))
                offered[variable["name"]] = {found["metric"][asked[2]] for found in series}

        assert offered == {"namespace": {release.name}, "model": {smol, sleepy}}


def test_the_outcomes_that_were_sent_are_counted(prometheus, smol):
    counted = f'sum by (outcome) (increase(mortise_replies_total{{model="{smol}", constraint!="none"}}[1h])) > 0'

    settle(
        lambda: sorted({"valid", "cut", "refused"} ^ {one["metric"]["outcome"] for one in prometheus.query(counted)})
    )


def test_every_rule_runs_and_sees_that_the_services_are_up(prometheus):
    def unwell(rule):
        return rule["health"] != "ok" or (rule["query"].startswith("absent") and rule["state"] != "inactive")

    settle(lambda: [rule["name"] for rule in rules(prometheus) if unwell(rule)])


def test_a_callers_trace_goes_on_through_the_gateway_the_compiler_and_a_worker(release, smol, client):
    trace = uuid.uuid4().hex
    traced = client.with_options(default_headers={"traceparent": f"00-{trace}-{'1' * 16}-01"})

    def services():
        return {span.service for span in receiver.trace(trace)}

    with Receiver((NODE_ADDRESS, OTLP_PORT)) as receiver:
        ask(client, smol)
        ask(traced, smol, response_format=new_format())
        eventually(lambda: services() == {"mortise-gateway", "mortise-compiler", "mortise-worker"}, "the spans")

    assert {span.trace_id for span in receiver.spans} == {trace}
    assert {span.resource["k8s.pod.name"] for span in receiver.spans} <= names(release.pods())
