"""Weights, adapters, priorities and usage by key, through a gateway that follows a changing cluster."""

import asyncio
import json
from dataclasses import replace

import grpc
import pytest

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_gateway.backends.deployment import Deployment
from mortise_proto.v2 import worker_pb2
from tests.gateway.in_process import gateway_client
from tests.gateway.served.scripted import CUT, HANG, ScriptedWorker
from tests.support.contract import error_of
from tests.support.server import CHAT
from tests.telemetry.support import Metrics

KEYS = [{"name": "chat", "key": "sk-chat"}, {"name": "batch", "key": "sk-batch", "priority": -5, "tokensPerDay": 300}]


class AdaptingWorker(ScriptedWorker):
    """It loads an adapter whose source is `/good`, fails on `/bad`, and takes for ever on any other."""

    def SetAdapters(self, request, context):  # noqa: N802
        sources = {key: adapter.source for key, adapter in request.adapters.items()}
        failed = {key: "/bad is private" for key in sources if sources[key] == "/bad"}
        return worker_pb2.SetAdaptersResponse(loaded=[key for key in sources if sources[key] == "/good"], failed=failed)


class Cluster:
    def __init__(self, address):
        self._workers = frozenset([address])

    async def follow(self, publish):
        self.publish = publish
        self.set(smol={})

    def set(self, **models):
        specs = {name: ModelDeploymentSpec.model_validate({"model": "m"} | fields) for name, fields in models.items()}
        self.deployments = [Deployment(name, spec, self._workers) for name, spec in specs.items()]
        self.publish(self.deployments)

    async def wake(self, name):
        pass

    async def ask(self, model="smol", key="chat", text="Hello.", **fields):
        body = {"model": model, "messages": [{"role": "user", "content": text}], **fields}
        return await self.http.post(CHAT, json=body, headers={"x-api-key": f"sk-{key}"})

    async def counted(self, metric, **labels):
        now = Metrics((await self.http.get("/metrics", headers={"x-api-key": "sk-chat"})).text)
        return now(metric, **labels) - self.before(metric, **labels)


@pytest.fixture
async def cluster(script, tmp_path):
    (keys := tmp_path / "keys.json").write_text(json.dumps({"keys": KEYS}))
    with AdaptingWorker(script) as worker:
        cluster = Cluster(worker.address)
        async with gateway_client(tmp_path, max_in_flight=8, discovery=cluster, api_keys_file=keys) as cluster.http:
            cluster.before = Metrics((await cluster.http.get("/metrics", headers={"x-api-key": "sk-chat"})).text)
            yield cluster


async def test_a_version_that_fails_is_covered_by_the_other_and_counted_against_it(cluster, script):
    cluster.set(**{name: {"aliases": ["prod"], "weight": 1} for name in ("blue", "green")})
    script.write("Up.", "Up.", "Hi.", ["Hi", CUT], [grpc.StatusCode.RESOURCE_EXHAUSTED], "Hi.")
    for name in ("blue", "green"):
        await cluster.ask(name)

    drawn, again, other = [(await cluster.ask("prod")).json()["model"] for _ in range(3)]

    assert drawn == again
    assert {drawn, other} == {"blue", "green"}
    for outcome in ("valid", "cut", "failed"):
        assert await cluster.counted("mortise_split_requests_total", model=drawn, outcome=outcome) == 1
    assert await cluster.counted("mortise_split_requests_total", model=other) == 0


async def test_a_request_waits_for_its_adapter_and_is_told_of_one_that_failed(cluster, script):
    script.write("Hi.", "Hi.")
    cluster.set(smol={"adapters": [{"name": "slow", "source": "/slow"}, {"name": "bad", "source": "/bad"}]})
    message = error_of(await cluster.ask("bad"), 503)["message"]
    assert "cannot be loaded" in message
    assert "private" not in message

    cluster.set(smol={"adapters": [{"name": "slow", "source": "/good"}]})

    assert [(await cluster.ask(name)).json()["model"] for name in ("slow", "smol")] == ["slow", "smol"]
    assert [each.adapter for each in script.requests] == [cluster.deployments[0].spec.adapters[0].key, ""]
    error_of(await cluster.ask("bad"), 404)


async def test_a_keys_priority_reaches_the_worker_and_its_budget_ends(cluster, script):
    script.write("Hi.", " word" * 300)

    assert [(await cluster.ask(key=key)).status_code for key in ("chat", "batch")] == [200, 200]

    assert [each.priority for each in script.requests] == [0, -5]
    assert "tokens per day" in error_of(await cluster.ask(key="batch"), 429)["message"]


async def test_a_key_is_charged_for_whole_and_abandoned_replies(cluster, script, caplog):
    caplog.set_level("INFO")
    script.write("One.", "Two.", ["one two three", HANG])
    usage = (await cluster.ask(n=2)).json()["usage"]
    assert sorted(each.repeats_prompt for each in script.requests) == [False, True]

    body = {"model": "smol", "messages": [{"role": "user", "content": "Hello."}], "stream": True}
    async with cluster.http.stream("POST", CHAT, json=body, headers={"x-api-key": "sk-chat"}) as stream:
        async for line in stream.aiter_lines():
            if "three" in line:
                break
    async with asyncio.timeout(30):
        while not await cluster.counted("mortise_key_requests_total", key="chat", outcome="abandoned"):  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    prompt = usage["prompt_tokens"]
    expected = {"prompt": 2 * prompt, "completion": usage["completion_tokens"] + 3, "abandoned": prompt + 3}
    assert {
        kind: await cluster.counted("mortise_key_tokens_total", key="chat", type=kind) for kind in expected
    } == expected
    left = next(record.fields for record in caplog.records if getattr(record, "fields", {}).get("status") == 499)
    assert (
        left.items()
        >= {"key_name": "chat", "prompt_tokens": prompt, "cached_tokens": 0, "completion_tokens": 3}.items()
    )


async def test_a_team_cannot_have_the_gateway_send_one_of_its_variables(cluster, monkeypatch):
    monkeypatch.setenv("PLATFORM_KEY", "secret")
    cluster.set(relay={})
    upstream = {"url": "http://127.0.0.1:1/v1", "apiKeyVariable": "PLATFORM_KEY"}
    spec = ModelDeploymentSpec.model_validate({"model": "m", "engine": "upstream", "upstream": upstream})
    cluster.publish([replace(cluster.deployments[0], name="a/relay", team="a", spec=spec)])

    assert "set apiKeySecret" in error_of(await cluster.ask("a/relay"), 503)["message"]
