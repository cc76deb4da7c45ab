"""Several replicas' counts in one real Redis, which may be frozen, gone, full or corrupt."""

import asyncio
import signal
from contextlib import asynccontextmanager

import pytest
import redis

from mortise_gateway.access import ledger as ledger_module
from mortise_gateway.access.buckets import Account, Demand, duration
from mortise_gateway.access.ledger import Ledger
from tests.support.processes import redis_server

ONE = {"requests": Demand(1, 1)}
NAME = "mortise:rate:{shop}:requests"
# So low that the buckets hardly drain during a test.
LIMIT = 3


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


class Replica:
    def __init__(self, url):
        self.ledger, self.account = Ledger(url), Account("shop")
        self.account.set_limits({"requests": LIMIT, "tokens": 100})

    async def take(self, count=1, demands=ONE):
        return sum(await asyncio.gather(*(self.ledger.take(self.account, demands) for _ in range(count))))


@asynccontextmanager
async def replicas(url):
    pair = Replica(url), Replica(url)
    tasks = [asyncio.create_task(each.ledger.run()) for each in pair]
    await until(lambda: all(each.ledger.responsive for each in pair))
    yield pair
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


@pytest.fixture
def server(monkeypatch):
    """A busy machine must not pass for a slow Redis."""
    monkeypatch.setattr(ledger_module, "PATIENCE_SECONDS", 30)
    monkeypatch.setattr(ledger_module, "_RETRY_SECONDS", 0.01)
    with redis_server() as process, redis.Redis.from_url(process.url) as process.client:
        yield process


def stored(server):
    return float((server.client.get(NAME) or b"0").split()[0])


async def test_replicas_admit_the_limit_between_them(server):
    async with replicas(server.url) as (one, two):
        assert sum(await asyncio.gather(one.take(20), two.take(20))) == LIMIT
        assert [each.account.headers()["x-ratelimit-remaining-requests"] for each in (one, two)] == ["0", "0"]
    assert 0 < server.client.ttl(NAME) <= 180


async def test_a_refusal_costs_nothing_and_a_refund_is_seen_elsewhere(server):
    large = ONE | {"tokens": Demand(90, 90)}
    async with replicas(server.url) as (one, two):
        assert (await one.take(1, large), await two.take(10, large)) == (1, 0)
        one.account.add("tokens", -90)
        assert await one.take() == 1  # carries the refund
        assert await two.take(1, large) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda client: client.flushall(),
        lambda client: client.set(NAME, b"\xff\x00 garbage"),
        lambda client: client.set(NAME, "9" * 18),
        lambda client: client.set(NAME, b"999" + client.get(NAME)),
        lambda client: client.set(NAME, client.get(NAME.replace("requests", "tokens"))),
        lambda client: (client.delete(NAME), client.rpush(NAME, "a list")),
        lambda client: client.config_set("maxmemory", 1),
        lambda client: client.execute_command("ACL", "SETUSER", "default", "-eval"),
        lambda client: client.client_kill_filter(_type="normal"),
        lambda client: client.shutdown(nosave=True),
    ],
    ids=["flushed", "bytes", "huge", "altered", "swapped", "list", "full", "forbidden", "hung-up", "gone"],
)
async def test_whatever_befalls_redis_the_limit_holds_and_no_request_fails(server, damage):
    with redis.Redis.from_url(server.url, retry=redis.retry.Retry(redis.backoff.NoBackoff(), 0)) as client:
        async with replicas(server.url) as (one, _):
            assert await one.take() == 1
            damage(client)
            assert [await one.take() for _ in range(LIMIT + 1)] == [1, 1, 0, 0]


async def test_what_was_counted_while_redis_was_full_reaches_the_others(server):
    async with replicas(server.url) as (one, two):
        server.client.config_set("maxmemory", 1)
        assert await one.take(LIMIT) == LIMIT
        server.client.config_set("maxmemory", 0)
        await until(lambda: stored(server) > LIMIT - 1)
        assert await two.take() == 0


async def test_a_frozen_redis_is_waited_for_once_and_then_counts_nothing_twice(server, monkeypatch):
    async with replicas(server.url) as (one, _):
        monkeypatch.setattr(ledger_module, "PATIENCE_SECONDS", 0.05)
        monkeypatch.setattr(ledger_module, "_GIVE_UP_SECONDS", 60)
        server.popen.send_signal(signal.SIGSTOP)
        assert await one.take() == 1
        with pytest.raises(StopIteration, match="True"):
            one.ledger.take(one.account, ONE).send(None)  # it ends without once waiting
        monkeypatch.setattr(ledger_module, "PATIENCE_SECONDS", 30)
        server.popen.send_signal(signal.SIGCONT)
        await until(lambda: one.ledger.responsive)
        assert await one.take(5) == LIMIT - 2


def test_a_bucket_drains_evenly_and_pays_off_a_debt(monkeypatch):
    now = 0
    monkeypatch.setattr("time.monotonic", lambda: now)
    account, demands = Account("shop"), {"tokens": Demand(10, 120)}
    account.set_limits({"tokens": 60})
    assert account.take(demands)
    assert account.waits(demands) == {"tokens": 70}
    assert list(account.headers().values()) == ["60", "0", "2m0s"]
    now = 69
    assert not account.take(demands)
    now = 70
    assert account.take(demands)


def test_durations_are_written_as_openai_writes_them():
    assert [duration(seconds) for seconds in (0, 0.02, 1, 8.64, 360)] == ["0s", "20ms", "1s", "8.64s", "6m0s"]
