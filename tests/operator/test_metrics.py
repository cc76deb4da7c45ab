import asyncio

import httpx
import pytest
from prometheus_client import REGISTRY

from mortise_operator.control.controller import Controller
from tests.operator.support import DEFAULTS, client_of, model, planned, pod


def samples(name):
    found = (sample for family in REGISTRY.collect() for sample in family.samples if sample.name == name)
    return {tuple(sample.labels.values()): sample.value for sample in found}


async def one_pass(models, writes=200):
    def api_server(request):
        if request.method != "GET":
            return httpx.Response(writes, content=request.content)
        if request.url.path.endswith("-worker"):
            return httpx.Response(404)
        return httpx.Response(200, json={"items": models if request.url.path.endswith("/modeldeployments") else []})

    controller = Controller(client_of(api_server), None, DEFAULTS)
    created, loop = controller.last_pass, asyncio.create_task(controller.reconcile_for_ever())
    while controller.last_pass == created and not loop.done():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    loop.cancel()


async def test_a_models_status_is_shown_until_the_model_goes():
    smol = model(replicas=2)

    await one_pass([smol | {"status": planned(smol, [pod(smol)]).status.to_wire()}])

    assert samples("mortise_model_replicas") == {("smol", "desired"): 2, ("smol", "ready"): 1}
    assert samples("mortise_model_condition") == {
        ("smol", "Ready", "Starting"): 0,
        ("smol", "Available", "Serving"): 1,
        ("smol", "Warm", "NothingToWarm"): 1,
    }
    await one_pass([])
    assert samples("mortise_model_replicas") == samples("mortise_model_condition") == {}


@pytest.mark.parametrize(("writes", "ok", "error"), [(200, 1, 0), (409, 0, 0), (500, 0, 1)])
async def test_reconciles_are_counted_and_a_conflict_is_no_error(writes, ok, error):
    before, passed_at = samples("mortise_reconciles_total"), samples("mortise_last_reconcile_timestamp_seconds")

    await one_pass([model()], writes)

    after = samples("mortise_reconciles_total")
    assert {result: after[result] - before[result] for result in after} == {("ok",): ok, ("error",): error}
    assert samples("mortise_last_reconcile_timestamp_seconds")[()] > passed_at[()]


async def test_a_status_that_cannot_be_read_does_not_stop_the_pass():
    await one_pass([model("odd") | {"status": {"replicas": "many"}}, model()])

    assert {name for name, _ in samples("mortise_model_replicas")} == {"smol"}
