import json
from collections import Counter
from types import SimpleNamespace

import httpx
import pytest

from mortise_common.kubernetes import WAKE_ANNOTATION
from mortise_operator.control.reconciler import Reconciler
from mortise_operator.deciding.observed import Observed
from mortise_operator.observing.gateways import Load
from tests.operator.support import DEFAULTS, client_of, model, pod, spec_of


class Run:
    """A reconciler on a clock that the test sets, with an API server that keeps only the model's status."""

    def __init__(self):
        self.model = model(autoscaling={"minReplicas": 0, "maxReplicas": 4, "scaleDownDelaySeconds": 60})
        self.now, self.pokes = 0, []
        self.reconciler = Reconciler(client_of(self._answer), None, DEFAULTS, lambda: self.pokes.append(self.now))

    async def desired_at(self, now, *, ready):
        self.now = now
        pods = [pod(self.model, ready=ready)]
        await self.reconciler.reconcile(Observed(self.model, spec_of(self.model), pods=pods))
        self.report(0)
        return self.model["status"]["desiredReplicas"]

    def report(self, in_flight):
        self.reconciler.observe(Load(Counter(smol=in_flight), complete=True))

    def _answer(self, request):
        if request.method == "GET":
            return httpx.Response(404)
        body = json.loads(request.content)
        if request.url.path.endswith("/status"):
            self.model = self.model | {"status": body[-1]["value"]}
        return httpx.Response(200, json=body)


@pytest.fixture
def run(monkeypatch):
    run = Run()
    monkeypatch.setattr("mortise_operator.control.reconciler.time", SimpleNamespace(monotonic=lambda: run.now))
    return run


async def test_the_quiet_spell_begins_when_a_slow_worker_is_ready_and_a_wake_ends_the_sleep(run):
    assert await run.desired_at(0, ready=False) == 1
    assert await run.desired_at(1000, ready=True) == 1
    assert await run.desired_at(1060, ready=True) == 1
    assert await run.desired_at(1061, ready=True) == 0

    run.model["metadata"]["annotations"] = {WAKE_ANNOTATION: "noon"}

    assert await run.desired_at(2000, ready=False) == 1


async def test_load_brings_a_pass_only_when_it_changes_the_count(run):
    await run.desired_at(0, ready=False)
    await run.desired_at(1, ready=True)
    run.pokes.clear()

    for run.now, in_flight in [(10, 16), (20, 17)]:
        run.report(in_flight)

    assert run.pokes == [20]
