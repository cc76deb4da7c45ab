"""Real processes for tests: a Redis server, and any `mortise` command."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import grpc
import psutil
import redis
from grpc_health.v1 import health_pb2, health_pb2_grpc

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MORTISE = [sys.executable, "-m", "mortise_cli"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Process:
    """A command in a process group of its own, with its output kept for assertions and failure reports."""

    def __init__(self, *command, env=None, cwd=None):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        self.popen = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            start_new_session=True,
        )

    @property
    def output(self):
        return os.pread(self._log.fileno(), 2**24, 0).decode(errors="replace")

    def wait_until(self, condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.popen.poll() is None, f"exited with {self.popen.returncode}:\n{self.output}"
            assert time.monotonic() < deadline, f"timed out:\n{self.output}"
            time.sleep(0.05)

    def stop(self):
        self.popen.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._log.close()


@contextmanager
def redis_server(port=None, *flags, program="redis-server"):
    """Yields the process, whose `url` is the server's."""
    port = port or free_port()
    with Process(program, "--bind", "127.0.0.1", "--port", port, "--save", "", *flags) as process:
        process.url = f"redis://127.0.0.1:{port}"
        process.wait_until(lambda: _redis_answers(process.url))
        yield process


@contextmanager
def grpc_service(name, *flags, port=None):
    """Yields a ready `mortise worker` or `mortise compiler`, whose `address` is where it listens."""
    address = f"127.0.0.1:{port or free_port()}"
    with Process(*MORTISE, name, "--listen", address, *flags) as process:
        process.address = address
        process.wait_until(lambda: is_ready(address))
        yield process


def living(processes):
    """Of these psutil processes, those that have not ended."""
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def is_ready(address):
    with grpc.insecure_channel(address, options=[("grpc.use_local_subchannel_pool", 1)]) as channel:
        try:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5)
        except grpc.RpcError:
            return False
    return reply.status == health_pb2.HealthCheckResponse.SERVING


def _redis_answers(url):
    with suppress(redis.ConnectionError), redis.Redis.from_url(url) as client:
        return client.ping()
    return False
