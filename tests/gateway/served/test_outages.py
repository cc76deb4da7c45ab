"""A request waits only for a worker that is on its way, and one that gets none shows in the metrics."""

import asyncio
from dataclasses import replace

import pytest

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_gateway.backends.deployment import Deployment, Outage
from mortise_gateway.backends.workers import waiting_room
from mortise_gateway.dialects.registry import DIALECTS
from tests.gateway.in_process import gateway_client
from tests.gateway.served.scripted import ScriptedWorker
from tests.support.contract import error_of
from tests.support.server import CHAT
from tests.telemetry.support import Metrics

BROKEN, UNPLACED = Outage("Broken", "ModelNotFound"), Outage("Unplaced", "NoGpuFree")


class Cluster:
    """It has the model `main` with no worker, and `spare` with one."""

    def __init__(self, address):
        self.workers = frozenset([address])
        self.woken = asyncio.Event()

    async def follow(self, publish):
        self.publish = publish
        self.set()

    def set(self, outage=None, *, serving=False, **fields):
        spare = Deployment("spare", ModelDeploymentSpec(model="org/model"), self.workers)
        main = replace(spare, name="main", spec=ModelDeploymentSpec(model="org/model", **fields), outage=outage)
        self.publish([main if serving else replace(main, addresses=frozenset()), spare])

    async def wake(self, name):
        self.woken.set()


@pytest.fixture
async def cluster(script, tmp_path, monkeypatch):
    monkeypatch.setattr(waiting_room, "GRACE_SECONDS", 0)
    with ScriptedWorker(script) as worker:
        cluster = Cluster(worker.address)
        async with gateway_client(tmp_path, max_in_flight=8, discovery=cluster) as cluster.http:
            script.write("Hi.", "Hi.")
            await ask(cluster, "spare")
            cluster.woken.clear()
            cluster.before = await scrape(cluster)
            yield cluster


def ask(cluster, model="main", **fields):
    body = {"model": model, "messages": [{"role": "user", "content": "Hello."}], **fields}
    return asyncio.create_task(cluster.http.post(CHAT, json=body))


async def scrape(cluster):
    return Metrics((await cluster.http.get("/metrics")).text)


async def reaches(cluster, value, metric, **labels):
    """Waits until the model's metric has grown by this much."""
    expected = cluster.before(metric, model="main", **labels) + value
    async with asyncio.timeout(30):
        while (await scrape(cluster))(metric, model="main", **labels) != expected:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.mark.parametrize(("outage", "broken"), [(BROKEN, 1), (UNPLACED, 1), (Outage("Stopped", "Stopped"), 0)])
async def test_an_outage_is_a_503_with_its_reason(cluster, outage, broken):
    cluster.set(outage)
    assert error_of(await ask(cluster), 503)["message"].endswith(f"none is coming: {outage.reason}.")
    assert cluster.woken.is_set()
    await reaches(cluster, 1, "mortise_unserved_requests_total", outcome="refused")
    await reaches(cluster, broken, "mortise_model_broken")


async def test_requests_that_wait_hear_of_an_outage(cluster):
    held = ask(cluster)
    await reaches(cluster, 1, "mortise_requests_held")
    cluster.set(BROKEN)
    assert "ModelNotFound" in error_of(await held, 503)["message"]


@pytest.mark.parametrize(
    ("outage", "grace", "fields"),
    [(BROKEN, 60, {}), (UNPLACED, 0, {"hold_seconds": 60}), (None, 0, {"hold_seconds": 60, "fallbacks": ["spare"]})],
    ids=["a passing fault", "a node that is being added", "before a fallback"],
)
async def test_a_request_waits_for_a_worker_that_may_come(cluster, monkeypatch, outage, grace, fields):
    monkeypatch.setattr(waiting_room, "GRACE_SECONDS", grace)
    cluster.set(outage, **fields)
    held = ask(cluster)
    await reaches(cluster, 1, "mortise_requests_held")
    cluster.set(serving=True, **fields)
    assert (await held).json()["model"] == "main"


@pytest.mark.parametrize(
    ("outage", "fields", "outcome"),
    [(None, {}, "passed_on"), (BROKEN, {"hold_seconds": 60}, "refused"), (None, {"hold_seconds": 0}, "expired")],
)
async def test_a_fallback_answers_while_the_model_is_woken(cluster, outage, fields, outcome):
    cluster.set(outage, fallbacks=["spare"], **fields)
    assert (await ask(cluster)).json()["model"] == "spare"
    assert cluster.woken.is_set()
    await reaches(cluster, 1, "mortise_unserved_requests_total", outcome=outcome)
    await reaches(cluster, 1, "mortise_requests_total", status="200")


@pytest.mark.parametrize("fields", [{}, {"stream": True, "n": 2}])
async def test_a_client_that_gives_up_waiting_is_a_server_error(cluster, fields):
    held = ask(cluster, **fields)
    await reaches(cluster, 1, "mortise_requests_held")
    held.cancel()
    await reaches(cluster, 1, "mortise_requests_total", status="503", code="left_while_held")
    await reaches(cluster, 1, "mortise_unserved_requests_total", outcome="left")
    await reaches(cluster, 0, "mortise_requests_held")


async def test_every_generating_route_has_its_series_before_its_first_error(cluster):
    lines = (await cluster.http.get("/metrics")).text.splitlines()
    waiting = [line for line in lines if 'model="spare"' in line and 'code="unavailable"' in line]

    assert [each.path for each in DIALECTS if not any(f'route="{each.path}"' in line for line in waiting)] == []
