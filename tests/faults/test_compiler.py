"""Without its compiler, a gateway serves every constraint that it has seen. New ones wait briefly, or get a 503."""

import signal
from contextlib import suppress

import psutil
import pytest

from tests.faults.traffic import CONSTRAINTS, Load, asking, never_seen, wait_until
from tests.support.contract import error_of
from tests.support.processes import living


@pytest.fixture
def warm_load(client):
    for constraint in CONSTRAINTS:
        client.ask(asking(**constraint))
    with Load(client) as load:
        load.wait_for(5)
        yield load


def family_of(compiler):
    return psutil.Process(compiler.process.popen.pid).children(recursive=True)


def signal_jobs(compiler, number):
    """The processes that compile are the children of its fork server."""
    jobs = [job for child in psutil.Process(compiler.process.popen.pid).children() for job in child.children()]
    assert jobs
    for job in jobs:
        with suppress(psutil.NoSuchProcess):
            job.send_signal(number)
    return jobs


def assert_refused_for_now(reply):
    assert "compiler" in error_of(reply, 503)["message"]
    assert int(reply.headers["retry-after"]) > 0


def test_a_killed_compiler(stack, client, warm_load):
    family = family_of(stack.compiler)
    stack.compiler.kill()
    refused = client.start(client.post, asking(**never_seen()))
    warm_load.wait_for(25)
    assert_refused_for_now(refused.result())
    wait_until(lambda: not living(family))

    # The new one knows no tokenizer. Only on a very slow machine does it start too late for the first try.
    body = asking(**never_seen())
    waiting = client.start(client.post, body)
    stack.compiler.revive()
    if not waiting.result().is_success:
        assert_refused_for_now(waiting.result())
        stack.mend()
    assert client.ask(body).finish == "stop"


def test_a_frozen_compiler(stack, client, warm_load):
    stack.compiler.send(signal.SIGSTOP)
    refused = client.start(client.post, body := asking(**never_seen()))
    warm_load.wait_for(25)
    assert_refused_for_now(refused.result())

    stack.mend()
    assert client.ask(body).finish == "stop"


def test_a_compiler_whose_processes_are_killed_fails_no_request(stack, client):
    with Load(client, new_share=0.7) as load:
        for _ in range(3):
            load.wait_for(5)
            signal_jobs(stack.compiler, signal.SIGKILL)
        load.wait_for(10)


def test_sigterm_lets_a_compile_finish(stack, client, warm_load):
    compiler = stack.compiler
    wait_until(lambda: compiler.metric("mortise_compiler_jobs") == 0)
    # So that the compile is surely in progress.
    paused = signal_jobs(compiler, signal.SIGSTOP)
    compiling = client.start(client.ask, asking(**never_seen()))
    wait_until(lambda: compiler.metric("mortise_compiler_jobs"))
    compiler.send(signal.SIGTERM)
    compiler.wait_until(lambda: not compiler.is_ready())
    assert not compiling.done()
    for process in paused:
        process.resume()
    assert compiling.result().finish == "stop"
    assert compiler.exit_status() == 0
    warm_load.wait_for(10)
