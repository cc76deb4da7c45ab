"""A weighted split between the models of a fixed catalog, such as `mortise serve --config` makes."""

from collections import Counter
from contextlib import ExitStack

import pytest

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_gateway.backends.deployment import Deployment
from tests.gateway.in_process import gateway_client
from tests.gateway.served.scripted import ScriptedWorker
from tests.support.server import CHAT
from tests.telemetry.support import Metrics

WEIGHTS = {"stable": 3, "trial": 1, "parked": 0}
CONVERSATIONS = 80


async def served_by(http, model, *turns):
    messages = [
        {"role": role, "content": text} for role, text in zip(("user", "assistant", "user"), turns, strict=False)
    ]
    reply = await http.post(CHAT, json={"model": model, "messages": messages})
    assert reply.status_code == 200, reply.text
    return reply.json()["model"]


async def test_an_alias_is_split_by_weight_and_a_conversation_stays_on_its_version(script, tmp_path):
    script.write(*["Hi."] * 2 * CONVERSATIONS)
    with ExitStack() as running:
        workers = {name: running.enter_context(ScriptedWorker(script)) for name in WEIGHTS}
        deployments = [
            Deployment(
                name,
                ModelDeploymentSpec(model=name, aliases=["prod"], weight=WEIGHTS[name]),
                frozenset([worker.address]),
            )
            for name, worker in workers.items()
        ]
        async with gateway_client(tmp_path, deployments) as http:
            # Each answers to its own name, and is then ready to take its share.
            assert [await served_by(http, name, "Hello.") for name in WEIGHTS] == list(WEIGHTS)

            drawn = [await served_by(http, "prod", f"Question {number}") for number in range(CONVERSATIONS)]
            counts = Counter(drawn)
            assert counts.keys() == {"stable", "trial"}
            assert counts["trial"] / CONVERSATIONS == pytest.approx(0.25, abs=0.1)
            assert {name: worker.served - 1 for name, worker in workers.items()} == {**counts, "parked": 0}
            metrics = Metrics((await http.get("/metrics")).text)
            for name in WEIGHTS:
                assert metrics("mortise_split_requests_total", model=name, outcome="valid") == counts[name]

            later = [await served_by(http, "prod", f"Question {number}", "Hi.", "Why?") for number in range(20)]
            assert later == drawn[:20]
