"""Requests left in reference cycles would bring on full collections, each of which stalls every stream."""

import asyncio
import gc
from collections import deque

import pytest

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.runtime.lifecycle import freeze_heap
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


@pytest.fixture
def as_in_a_service():
    thresholds = gc.get_threshold()
    freeze_heap()
    gc.collect()  # the collector goes by the size of the heap at its last full pass
    yield
    gc.unfreeze()
    gc.set_threshold(*thresholds)


def alive(kind):
    return sum(type(each) is kind for each in gc.get_objects())


def test_a_scanner_leaves_no_cycles(no_collector):
    Scanner().feed('{"a": [1, {"b": 2}], "c": {"d": ')
    assert gc.collect() == 0


@pytest.mark.parametrize("ending", ["whole", "streamed", "abandoned", "late"])
async def test_a_request_and_its_reply_are_freed_without_the_collector(ending, no_collector, tmp_path):
    script, replies, requests = Script(), alive(Reply), alive(Request)
    script.write(["Hello", HANG] if ending in ("abandoned", "late") else "Hello")
    body = {"messages": [{"role": "user", "content": "Hi"}], "stream": ending != "whole"}
    with ScriptedWorker(script) as worker:
        deployment = Deployment("m", ModelDeploymentSpec(model="m"), frozenset([worker.address]))
        async with gateway_client(tmp_path, [deployment], request_seconds=3 if ending == "late" else 60) as http:
            async with http.stream("POST", "/v1/chat/completions", json=body) as response:
                assert response.status_code == 200
                if ending == "abandoned":
                    assert alive(Reply) == replies + 1
                else:
                    assert b"Hello" in await response.aread()
            async with asyncio.timeout(20):
                while alive(Reply) > replies or alive(Request) > requests:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)


async def test_a_refused_body_is_freed_without_the_collector(no_collector, tmp_path):
    async with gateway_client(tmp_path) as http:
        reply = await http.post("/v1/chat/completions", content=b'{"guided_json": 3, "of_a_refused_body": []}')
        assert reply.status_code == 400
        await http.get("/health")  # on the same connection, so the request before it has ended

        assert not any(type(each) is dict and "of_a_refused_body" in each for each in gc.get_objects())


class Knot:
    """Stands for a request that ends in a cycle of a hundred objects."""

    unfreed = 0

    def __init__(self):
        self.parts = [[self] for _ in range(100)]
        Knot.unfreed += 1

    def __del__(self):
        Knot.unfreed -= 1


def test_the_cycles_of_long_requests_do_not_pile_up(as_in_a_service):
    # With so many in flight, each outlives the young collections, and only a full one frees it.
    in_flight, most = deque(maxlen=1000), 0
    for _ in range(20_000):
        in_flight.append(Knot())
        most = max(most, Knot.unfreed - len(in_flight))

    assert most < 8000
