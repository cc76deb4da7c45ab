import asyncio
import base64
import json

import httpx
import pytest

from mortise_gateway.catalog.kubernetes import KubernetesDiscovery
from mortise_operator.api.resources import DEPLOYMENTS
from mortise_operator.api.status import Condition
from mortise_operator.control.reconciler import Reconciler
from mortise_operator.deciding.observed import Observed
from mortise_operator.deciding.upstreams import plan_upstream
from mortise_operator.observing.gateways import Gateways
from tests.operator.support import DEFAULTS, NOW, client_of, model, spec_of, verdict

ANSWER = {"ready": True, "reason": "Reachable", "message": "The upstream answers.", "generation": 1}
REACHABLE = Condition.of("Ready", True, "Reachable", "The upstream answers.")


def hosted(**fields):
    return model("gpt", engine="upstream", upstream={"url": "https://api.example/v1"}, **fields)


def planned(manifest, reach, after=None):
    manifest = manifest | {"status": after.status.to_wire()} if after else manifest
    return plan_upstream(Observed(manifest, spec_of(manifest)), reach, None, NOW)


def gateways_of(handler):
    return Gateways("admin.test:8001", httpx.AsyncClient(transport=httpx.MockTransport(handler)))


def test_the_status_is_the_gateways_verdict():
    assert verdict(planned(hosted(), None)) == (False, "Starting")
    refused = planned(hosted(), Condition.of("Ready", False, "KeyRefused", "401"))
    assert verdict(refused) == verdict(refused, "Available") == (False, "KeyRefused")
    ready = planned(hosted(), REACHABLE)
    assert verdict(ready) == verdict(ready, "Available") == (True, "Reachable")
    assert ready.children == {}


def test_a_verdict_outlives_a_restart_but_not_its_spec():
    ready = planned(hosted(), REACHABLE)
    assert verdict(planned(hosted(), None, after=ready)) == (True, "Reachable")
    assert verdict(planned(hosted(generation=2), None, after=ready)) == (False, "Starting")


def test_the_warm_up_waits_for_the_upstream():
    manifest = hosted(warmup=['{"guided_choice": ["a"]}'])
    assert not planned(manifest, None).warm_up
    assert planned(manifest, REACHABLE).warm_up


async def test_an_answer_about_an_earlier_spec_or_no_answer_is_not_ready():
    gateways = gateways_of(lambda _: httpx.Response(200, json=ANSWER))
    assert await gateways.upstream_health("gpt", 1) == REACHABLE
    assert await gateways.upstream_health("gpt", 2) == Condition.of("Ready", False, "NotListed", "")
    silent = await gateways_of(lambda _: httpx.Response(503)).upstream_health("gpt", 1)
    assert (silent.holds, silent.reason) == (False, "NoGateway")


async def test_a_model_that_becomes_an_upstream_loses_its_workers():
    calls, poked = [], asyncio.Event()

    def api(request):
        calls.append(request)
        return httpx.Response(200, json={})

    gateways = gateways_of(lambda _: httpx.Response(200, json=ANSWER))
    reconciler = Reconciler(client_of(api), gateways, DEFAULTS, poked.set)
    manifest, leftover = hosted(), {DEPLOYMENTS: {"metadata": {"name": "gpt-worker"}, "spec": {"replicas": 1}}}

    await reconciler.reconcile(Observed(manifest, spec_of(manifest), leftover))
    await asyncio.wait_for(poked.wait(), 60)
    await reconciler.reconcile(Observed(manifest, spec_of(manifest)))
    reconciler.close()

    assert [call.url.path.rpartition("/")[2] for call in calls if call.method == "DELETE"] == ["gpt-worker"]
    statuses = [json.loads(call.content)[1]["value"] for call in calls if call.method == "PATCH"]
    assert [status["conditions"][0]["reason"] for status in statuses] == ["Starting", "Reachable"]


async def test_the_gateway_reads_a_key_without_its_newline():
    secret = {"data": {"openai": base64.b64encode(b"sk-1\n").decode()}}
    discovery = KubernetesDiscovery("models", client_of(lambda _: httpx.Response(200, json=secret)))
    assert await discovery.secret("keys", "openai") == "sk-1"


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, {}, "has no key 'openai'"),
        (200, {"data": {"openai": "/w=="}}, "is not text"),
        (404, {}, "does not exist"),
        (403, {}, "gateway.upstreamSecrets"),
        (500, {"message": "etcd is away"}, "etcd is away"),
    ],
)
async def test_a_key_that_cannot_be_read_says_why(status, body, cause):
    discovery = KubernetesDiscovery("models", client_of(lambda _: httpx.Response(status, json=body)))
    with pytest.raises(LookupError, match=cause):
        await discovery.secret("keys", "openai")
