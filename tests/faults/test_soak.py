"""After 2,000 mixed requests, a fifth of them abandoned, nothing is left behind."""

import json
import random
import socket
from collections import Counter

from tests.faults.stack import KEY
from tests.faults.traffic import PATIENCE_SECONDS, judge, mixed, wait_until
from tests.support.server import CHAT

WARM_UP, REQUESTS, CLIENTS = 400, 2000, 16
# A leak of a reply's state, such as its matcher or its tokens' logits, would take several times this.
MOST_GROWTH_BYTES = 16 * 2**20
ENDLESS = [{"guided_regex": "[a-z ]{20000}"}, {"logit_bias": {"2": -100}, "n": 2}]


def abandon(stack, rng, number):
    """Asks for far more than it waits for. It leaves in mid-body, at once, once a worker has it, or in mid-stream."""
    moment = rng.choice(["body", "sent", "taken", "streaming", "streaming"])
    prompt = mixed(rng)["messages"]
    body = json.dumps({"messages": prompt, "max_tokens": 1500, "stream": moment == "streaming", **rng.choice(ENDLESS)})
    head = f"POST {CHAT} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {KEY}\r\nX-Request-Id: left-{number}\r\n"
    with socket.create_connection(("127.0.0.1", stack.gateway.port), PATIENCE_SECONDS) as connection:
        sent = body[:20] if moment == "body" else body
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{sent}".encode())
        if moment == "streaming":
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        elif moment == "taken":
            wait_until(lambda: any(f"took left-{number}/" in worker.process.output for worker in stack.workers))


def run(stack, client, numbers):
    def send(share):
        outcomes = Counter()
        for number in share:
            rng = random.Random(number)
            if number % 5 == 0:
                abandon(stack, rng, number)
                outcomes["abandoned"] += 1
            else:
                body = mixed(rng, new_share=0.02)
                outcomes[judge(body, client.post(body))[0].finish] += 1
        return outcomes

    senders = [client.start(send, numbers[first::CLIENTS]) for first in range(CLIENTS)]
    return sum((sender.result() for sender in senders), Counter())


def at_rest(stack):
    """Each service's memory and open files, once all is free."""
    wait_until(lambda: stack.gateway.metric("mortise_requests_in_flight") == 0)
    wait_until(lambda: not any(worker.metric("mortise_worker_requests") for worker in stack.workers))
    wait_until(lambda: not any(worker.metric("mortise_worker_kv_pages", state="in_use") for worker in stack.workers))
    services = [stack.gateway, stack.compiler, *stack.workers]
    return [(each.metric("process_resident_memory_bytes"), each.metric("process_open_fds")) for each in services]


def test_every_page_is_free_or_cached_and_memory_is_flat(stack, client):
    run(stack, client, range(WARM_UP))
    before = at_rest(stack)
    cancelled = [worker.metric("mortise_rpc_calls_total", code="CANCELLED") for worker in stack.workers]

    outcomes = run(stack, client, range(WARM_UP, WARM_UP + REQUESTS))
    after = at_rest(stack)

    assert outcomes.total() == REQUESTS
    assert outcomes["abandoned"] == REQUESTS / 5
    assert outcomes["stop"] + outcomes["tool_calls"] > REQUESTS / 2
    for worker, earlier in zip(stack.workers, cancelled, strict=True):
        assert worker.metric("mortise_rpc_calls_total", code="CANCELLED") - earlier > REQUESTS / 50
        free, cached = (worker.metric("mortise_worker_kv_pages", state=state) for state in ("free", "cached"))
        assert cached > 0
        assert (free + cached) * 16 == worker.cache_tokens
    growth = [(now[0] - then[0], now[1] - then[1]) for then, now in zip(before, after, strict=True)]
    print("Growth in bytes and open files of the gateway, the compiler and the workers:", growth)
    assert all(memory < MOST_GROWTH_BYTES and files <= 2 * CLIENTS for memory, files in growth), growth
