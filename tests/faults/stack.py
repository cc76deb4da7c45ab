"""A gateway, a compiler, two workers and Redis, each a process that can be killed and started again."""

import json
import os
import re
import signal
import sys
from contextlib import ExitStack, suppress

import httpx
import redis
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import MORTISE, Process, free_port, is_ready

KEY = "sk-faults-0123456789abcdef"
KEYS = [KEY, *(f"{KEY}-{number}" for number in range(3))]
# Far more than the tests send, but counted all the same.
LIMITS = {"requestsPerMinute": 1_000_000, "tokensPerMinute": 1_000_000_000}
HINDERED = [sys.executable, "-m", "tests.faults.hindered"]
SMALL = ["--threads", 1, "--dtype", "float32", "--device", "cpu"]


class Service:
    """Keeps its ports when it is started again, as a pod behind a Service would."""

    def __init__(self):
        self.port, self.metrics_port = free_port(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.process = None
        self._lives = ExitStack()

    def launch(self, *command, **settings):
        self._launch = lambda: Process(*command, **settings)
        self.revive()

    def revive(self):
        """Does not wait, so that several can start together."""
        if self.process is None or self.process.popen.poll() is not None:
            self.process = self._lives.enter_context(self._launch())
        self.send(signal.SIGCONT)

    def is_ready(self):
        return is_ready(self.address)

    def wait_until(self, condition):
        self.process.wait_until(condition)

    def send(self, number):
        self.process.popen.send_signal(number)

    def kill(self):
        self.send(signal.SIGKILL)
        self.exit_status()

    def exit_status(self):
        return self.process.popen.wait(120)

    def metric(self, name, **labels):
        text = _scraper.get(f"http://127.0.0.1:{self.metrics_port}/metrics").raise_for_status().text
        samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
        values = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
        assert values, f"no {name} with {labels}"
        return sum(values)

    def close(self):
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.popen.pid, signal.SIGKILL)
        self._lives.close()


_scraper = httpx.Client(timeout=60, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


class Redis(Service):
    def __init__(self, folder):
        super().__init__()
        self.url = f"redis://{self.address}"
        self.client = redis.Redis.from_url(self.url, socket_timeout=60)
        self.launch("redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", "", cwd=folder)

    def is_ready(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()
        return False


class Compiler(Service):
    def __init__(self, cache):
        super().__init__()
        flags = ["--listen", self.address, "--metrics-port", self.metrics_port, "--redis-url", cache.url]
        self.launch(*MORTISE, "compiler", *flags)


class Worker(Service):
    def __init__(self, folder, cache, flags):
        super().__init__()
        self._hindrance = folder / f"hindrance-{self.port}"
        flags = ["--listen", self.address, "--metrics-port", self.metrics_port, "--redis-url", cache.url, *flags]
        self.launch(*HINDERED, "worker", *SMALL, *flags, env={"HINDRANCE": str(self._hindrance)})

    @property
    def cache_tokens(self):
        return int(re.search(r"The KV cache holds (\d+) tokens", self.process.output)[1])

    def hinder(self, how):
        """`slow`, `block`, `spin` or `crash`, or with "" not at all."""
        (draft := self._hindrance.with_suffix(".new")).write_text(how)
        draft.replace(self._hindrance)

    def took(self, request_id):
        """For each time that it was given the request, how many tokens of the reply came with it."""
        return [int(count) for count in re.findall(rf"took {request_id}/\d+ after (\d+) ", self.process.output)]


class Gateway(Service):
    def __init__(self, folder, cache, compiler, workers):
        super().__init__()
        self.url = f"http://{self.address}"
        entries = [{"name": "tests" + key.removeprefix(KEY), "key": key, **LIMITS} for key in KEYS]
        (keys := folder / "keys.json").write_text(json.dumps({"keys": entries}))
        flags = ["--port", self.port, "--admin-port", self.metrics_port, "--compiler-address", compiler.address]
        flags += ["--api-keys-file", keys, "--redis-url", cache.url]
        self.launch(*MORTISE, "gateway", *flags, *(f"--worker={worker.address}" for worker in workers))

    def is_ready(self):
        with suppress(httpx.TransportError):
            return _scraper.get(f"{self.url}/ready").is_success
        return False

    def wait_for_workers(self, count):
        self.wait_until(lambda: self.metric("mortise_ready_workers") == count)


class Stack:
    def __init__(self, folder, *worker_flags):
        self.redis = Redis(folder)
        self.compiler = Compiler(self.redis)
        self.workers = [Worker(folder, self.redis, worker_flags) for _ in range(2)]
        self.gateway = Gateway(folder, self.redis, self.compiler, self.workers)
        self.services = [self.redis, self.compiler, *self.workers, self.gateway]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for service in self.services:
            service.close()

    def mend(self):
        """Undoes whatever a test has done, and waits until all is in use."""
        for worker in self.workers:
            worker.hinder("")
        for service in self.services:
            service.revive()
        for service in self.services:
            service.wait_until(service.is_ready)
        self.gateway.wait_for_workers(2)

    def serving(self, request_id):
        """The one worker that has the request, and the other."""
        [one] = [worker for worker in self.workers if worker.took(request_id)]
        [other] = [worker for worker in self.workers if worker is not one]
        return one, other
