"""Whatever happens to Redis, no request fails. It holds grammars, indices and the key's rate counters."""

import random
import signal

import pytest

from tests.faults.traffic import Load, asking, never_seen, wait_until


def kill(cache):
    cache.kill()


def terminate(cache):
    cache.send(signal.SIGTERM)
    cache.exit_status()


def freeze(cache):
    cache.send(signal.SIGSTOP)


def flush(cache):
    cache.client.flushall()


def fill(cache):
    cache.client.config_set("maxmemory", 1, "maxmemory-policy", "noeviction")


def spoil(cache):
    rng = random.Random(0)
    spoilers = [
        lambda name: cache.client.set(name, rng.randbytes(300)),
        lambda name: cache.client.pipeline().delete(name).rpush(name, "a list").execute(),
        lambda name: cache.client.pipeline().delete(name).hset(name, "a", "hash").execute(),
        lambda name: cache.client.set(name, "-1e999"),
    ]
    for name in cache.client.keys():  # noqa: SIM118 - a Redis command
        rng.choice(spoilers)(name)


@pytest.fixture
def cache(stack):
    yield stack.redis
    restore(stack)


def restore(stack):
    stack.mend()
    stack.redis.client.config_set("maxmemory", 0)


def counters(cache):
    return [name for name in cache.client.scan_iter() if not name.startswith((b"mortise:text:", b"mortise:index:"))]


@pytest.mark.parametrize("fault", [kill, terminate, freeze, flush, fill, spoil])
def test_no_request_fails_and_redis_is_used_again(stack, cache, client, fault):
    with Load(client, new_share=0.2) as load:
        unpulled = stored_constraint(cache, client)
        errors = stack.compiler.metric("mortise_redis_errors_total")
        wait_until(lambda: counters(cache))

        fault(cache)
        # No worker has pulled this index yet, so the tier shows whether Redis could still give it.
        reply = client.post(unpulled)
        assert reply.json()["mortise"]["tier"] == "cfg" or fault is fill
        client.ask(asking(**never_seen()))
        load.wait_for(25)
        if fault not in (flush, spoil):
            assert stack.compiler.metric("mortise_redis_errors_total") > errors

        restore(stack)
        stored_constraint(cache, client)
        wait_until(lambda: counters(cache))
        load.wait_for(5)


def stored_constraint(cache, client):
    """A new request whose index is in Redis, as soon as the compiler writes there again."""
    bodies = []

    def store_one():
        bodies.append(asking(**never_seen()))
        return cache.client.exists(f"mortise:index:{client.preflight(bodies[-1])['key']}")

    wait_until(store_one)
    return bodies[-1]
