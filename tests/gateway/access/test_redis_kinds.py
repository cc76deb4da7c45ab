"""Counters, stored responses and grammars on a real Redis Cluster, and on Valkey."""

from contextlib import ExitStack

import pytest
import redis

from mortise_common.runtime.redis_client import RedisConnection
from mortise_gateway.access import ledger
from mortise_gateway.access.buckets import DAILY, Demand
from mortise_gateway.storage.redis_store import RedisStore as Responses
from mortise_grammar.store import RedisStore as Grammars
from tests.gateway.access.test_ledger import replicas
from tests.support.processes import free_port, redis_server

SLOTS = 16384


def cluster(servers, folder):
    """Starts two nodes that share the slots, and returns the first."""
    nodes = []
    for number in range(2):
        flags = (
            "--cluster-enabled",
            "yes",
            "--cluster-config-file",
            folder / f"{number}",
            "--cluster-port",
            bus := free_port(),
        )
        node = servers.enter_context(redis_server(port := free_port(), *flags))
        node.client = servers.enter_context(redis.Redis.from_url(node.url))
        node.client.execute_command("CLUSTER ADDSLOTSRANGE", number * SLOTS // 2, (number + 1) * SLOTS // 2 - 1)
        nodes.append(node)
    nodes[0].client.execute_command("CLUSTER MEET", "127.0.0.1", port, bus)
    for node in nodes:
        node.wait_until(lambda node=node: node.client.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
    return nodes[0]


@pytest.fixture(scope="module", params=["cluster", "valkey"])
def url(request, tmp_path_factory):
    with ExitStack() as servers:
        if request.param == "cluster":
            yield cluster(servers, tmp_path_factory.mktemp("cluster")).url
        else:
            yield servers.enter_context(redis_server(program="valkey-server")).url.replace("redis:", "valkey:")


@pytest.mark.parametrize("name", ["shop", "till", "a}{b", "}"])
async def test_gateways_share_a_key_with_every_limit(url, name, monkeypatch):
    monkeypatch.setattr(ledger, "PATIENCE_SECONDS", 30)
    demands = {"requests": Demand(1, 1), "tokens": Demand(1, 1), DAILY: Demand(40, 40)}
    async with replicas(url) as (one, two):
        for each in (one, two):
            each.account.name = name
            each.account.set_limits({"requests": 50, "tokens": 50, DAILY: 100})

        assert [await each.take(1, demands) for each in (one, two, one, two)] == [1, 1, 0, 0]
        assert one.account.buckets[DAILY].used == 80


async def test_responses_and_grammars_are_kept(url):
    responses, grammars = Responses(url, 60, 2**20), Grammars(url)
    for name in "abcdefgh":
        assert await responses.put(name, "resp", {"body": name.encode()})
        await grammars.put_text(name, name.encode())

    for name in "abcdefgh":
        assert await responses.get(name, ["resp"], "body") == [await grammars.get_text(name)] == [name.encode()]
    assert grammars.failures == 0
    await responses.close()
    await grammars.close()


async def test_responses_outlast_the_loss_of_the_script(url):
    responses = Responses(url, 60, 2**20)
    assert await responses.put("shop", "resp", {"body": b"kept"})
    connection = RedisConnection(url)
    await connection.command("script_flush")

    assert await responses.get("shop", ["resp"], "body") == [b"kept"]
    await responses.close()
    await connection.close()
