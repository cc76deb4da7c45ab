"""Requests left in reference cycles would bring on full collections, each of which stalls every stream."""

import asyncio
import gc

import pytest

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.core.reply import Reply
from mortise_gateway.core.request import Request
from mortise_gateway.core.scanner import Scanner
from tests.gateway.in_process import gateway_client
from tests.gateway.served.scripted import HANG, Script, ScriptedWorker


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def alive(kind):
    return sum(type(each) is kind for each in gc.get_objects())


def test_a_scanner_leaves_no_cycles(no_collector):
    Scanner().feed('{"a": [1, {"b": 2}], "c": {"d": ')
    assert gc.collect() == 0


@pytest.mark.parametrize("ending", ["whole", "streamed", "abandoned"])
async def test_a_request_and_its_reply_are_freed_without_the_collector(ending, no_collector, tmp_path):
    script, replies, requests = Script(), alive(Reply), alive(Request)
    script.write(["Hello", HANG] if ending == "abandoned" else "Hello")
    body = {"messages": [{"role": "user", "content": "Hi"}], "stream": ending != "whole"}
    with ScriptedWorker(script) as worker:
        deployment = Deployment("m", ModelDeploymentSpec(model="m"), frozenset([worker.address]))
        async with gateway_client(tmp_path, [deployment]) as http:
            async with http.stream("POST", "/v1/chat/completions", json=body) as response:
                assert response.status_code == 200
                if ending == "abandoned":
                    assert alive(Reply) == replies + 1
                else:
                    assert b"Hello" in await response.aread()
            async with asyncio.timeout(20):
                while alive(Reply) > replies or alive(Request) > requests:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
