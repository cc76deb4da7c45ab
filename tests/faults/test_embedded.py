"""`mortise serve` starts a dead child again, and the replies in progress wait for it."""

import psutil

from tests.faults.replies import written
from tests.faults.stack import KEY, SMALL
from tests.faults.traffic import Client, Load, asking, never_seen, wait_until
from tests.support.processes import living
from tests.support.server import serving

# Thousands of steps, as these workers cannot be slowed.
LONG = asking(guided_regex="([a-z] ){1500}", seed=1, max_tokens=3500)


def child(server, command):
    [found] = [each for each in psutil.Process(server.popen.pid).children() if each.cmdline()[-1:] == [command]]
    return found


def test_dead_children_are_replaced_under_load_and_sigterm_drains(tiny_llama):
    flags = ["--kv-cache-size", "8Mi", "--api-key", KEY]
    with serving(tiny_llama, *SMALL, *flags) as server, Client(server.url) as client:
        undisturbed = written(client.ask(LONG))
        with Load(client, excused=lambda body, reply: "compiler" in getattr(reply, "text", "")) as load:
            load.wait_for(25)
            worker, compiler = child(server, "worker"), child(server, "compiler")
            stream = client.stream(LONG)
            stream.wait_until_under_way()
            worker.kill()
            compiler.kill()
            wait_until(lambda: not server.answers("/ready"))
            assert not stream.done
            assert written(stream.result()) == undisturbed
            load.wait_for(10)
            assert child(server, "worker") != worker
            wait_until(lambda: client.post(asking(**never_seen())).is_success)
            assert child(server, "compiler") != compiler

        family = psutil.Process(server.popen.pid).children(recursive=True)
        stream = client.stream(LONG)
        stream.wait_until_under_way()
        server.popen.terminate()
        assert written(stream.result()) == undisturbed
        assert server.popen.wait(120) == 0
        wait_until(lambda: not living(family))
