"""The health check for Argo CD. Redis runs it here, as both have Lua 5.1."""

import json

import pytest
import redis

from mortise_common.api.report import AdapterReport
from tests.chart.test_chart import CHART
from tests.operator.support import crashed_pod, model, planned, pod, spec_of
from tests.support.processes import redis_server

SCRIPT = "local obj = cjson.decode(ARGV[1])\nlocal function check()\n{}\nend\nreturn check().status"
SMOL, TUNED = model(), model(adapters=[{"name": "a", "source": "b"}])
FAILED = {spec_of(TUNED).adapters[0].key: AdapterReport(workers=0, fault="no such folder")}


@pytest.fixture(scope="module")
def lua():
    with redis_server() as server, redis.Redis.from_url(server.url, decode_responses=True) as client:
        yield client


@pytest.mark.parametrize(
    ("plan", "generation", "health"),
    [
        (planned(SMOL, [pod(SMOL)]), 1, "Healthy"),
        (planned(SMOL, [pod(SMOL)]), 2, "Progressing"),
        (planned(SMOL), 1, "Progressing"),
        (planned(SMOL, [crashed_pod(SMOL, 3)]), 1, "Degraded"),
        (planned(model(replicas=0)), 1, "Suspended"),
        (planned(TUNED, [pod(TUNED)], adapters={}), 1, "Progressing"),
        (planned(TUNED, [pod(TUNED)], adapters=FAILED), 1, "Degraded"),
    ],
)
def test_the_health_of_each_status(lua, plan, generation, health):
    stored = {"metadata": {"generation": generation}, "status": plan.status.to_wire()}

    assert lua.eval(SCRIPT.format((CHART / "files/argocd-health.lua").read_text()), 0, json.dumps(stored)) == health
