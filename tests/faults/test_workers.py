"""Workers that die, freeze, drain or are merely slow, under replies in progress."""

import signal
import time

import pytest

from tests.faults.replies import LONG, Replies
from tests.faults.traffic import Load, asking, wait_until


def assert_used_again(stack, worker, load):
    stack.mend()
    before = worker.process.output.count("took ")
    wait_until(lambda: worker.process.output.count("took ") > before)
    load.wait_for(5)


@pytest.mark.parametrize("how", ["stop", "block", "spin"])
def test_a_frozen_worker_is_left_and_used_again_when_it_thaws(stack, client, how):
    with Load(client) as load:
        replies = Replies(stack, client, LONG)
        frozen = replies.busiest
        frozen.send(signal.SIGSTOP) if how == "stop" else frozen.hinder(how)
        replies.assert_moved()
        assert stack.gateway.metric("mortise_ready_workers") == 1
        load.wait_for(10)
        assert_used_again(stack, frozen, load)
    wait_until(lambda: frozen.metric("mortise_worker_kv_pages", state="in_use") == 0)


def test_replies_wait_when_every_worker_is_frozen(stack, client):
    replies = Replies(stack, client, LONG)
    for worker in stack.workers:
        worker.send(signal.SIGSTOP)
    stack.gateway.wait_until(lambda: stack.gateway.metric("mortise_requests_held") == len(LONG))
    stack.mend()
    replies.assert_unbroken()


def test_a_long_queue_and_a_long_prefill_are_not_taken_for_a_freeze(stack, client):
    lost = stack.gateway.metric("mortise_lost_workers_total")
    for worker in stack.workers:
        worker.hinder("slow")
    # The cache holds two of these at a time, and each takes eight steps before its first token.
    bodies = [asking(f"{number}" + " word" * 1900, max_tokens=30) for number in range(16)]
    streams = [client.stream(body) for body in bodies]
    time.sleep(7)
    assert sum(worker.metric("mortise_worker_requests", state="waiting") for worker in stack.workers)
    stack.mend()
    for stream in streams:
        stream.result()
        assert [count for worker in stack.workers for count in worker.took(stream.id)] == [0]
    assert stack.gateway.metric("mortise_lost_workers_total") == lost


@pytest.mark.parametrize("how", ["kill", "crash"])
def test_replies_go_on_elsewhere_when_their_worker_dies(stack, client, how):
    with Load(client) as load:
        replies = Replies(stack, client, LONG)
        dead = replies.busiest
        dead.kill() if how == "kill" else dead.hinder(how)
        replies.assert_moved()
        assert dead.exit_status() != 0
        load.wait_for(10)
        assert_used_again(stack, dead, load)


def test_sigterm_lets_a_worker_finish_its_replies(stack, client):
    with Load(client) as load:
        replies = Replies(stack, client, LONG)
        draining = replies.busiest
        draining.send(signal.SIGTERM)
        stack.gateway.wait_for_workers(1)
        assert not any(stream.done for stream in replies.at_risk)
        for worker in stack.workers:
            worker.hinder("")
        replies.assert_unbroken()
        assert not any(replies.other.took(stream.id) for stream in replies.at_risk)
        assert draining.exit_status() == 0
        load.wait_for(10)
