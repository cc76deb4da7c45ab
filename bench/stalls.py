"""How much memory one request can take in a gateway, and for how long it can keep the event loop from the others.

    python bench/stalls.py [BODY ...]

Sends each body of `worst_bodies.py` to a model on a worker and to one behind an upstream. A stall is the CPU time that
the gateway, on one core, uses between two turns of its event loop, so other work on the machine does not lengthen it.
Takes a few minutes, on Linux. Exits with 1 if a target is missed.
"""

import asyncio
import ctypes
import gc
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import httpx
import uvloop
from orders import MODEL
from serving import MIB, note, print_conditions, print_table
from worst_bodies import BODIES, CHAT, worst_body

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.runtime.lifecycle import freeze_heap
from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.catalog.discovery import FixedDiscovery
from mortise_gateway.service import run_gateway
from mortise_gateway.settings import Settings

MOST_MIB, MOST_MS = 200, 100
MODELS = ("worker", "upstream")


class InstantUpstream(BaseHTTPRequestHandler):
    """Answers every request with an empty JSON object as the model's text."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        choice = {"text": "{}", "message": {"content": "{}"}, "finish_reason": "stop"}
        reply = json.dumps({"choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: object) -> None:
        pass


def start_upstream() -> str:
    server = HTTPServer(("127.0.0.1", 0), InstantUpstream)
    Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def warm_up(port: int, model: str) -> None:
    small = {"model": model, "messages": [{"role": "user", "content": "Hello."}], "guided_json": {}}
    while post(port, CHAT, json.dumps(small).encode()) != 200:
        time.sleep(1)


def send(port: int, name: str, model: str) -> int:
    return post(port, *worst_body(name, model))


def post(port: int, path: str, body: bytes) -> int:
    return httpx.post(f"http://127.0.0.1:{port}{path}", content=body, timeout=600, trust_env=False).status_code


def memory_mib(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def reset_peak_memory() -> float:
    """Returns the memory in use, after giving back what earlier requests left free, which would hide growth."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return memory_mib("VmRSS")


async def longest_stall(request: asyncio.Future) -> float:
    longest, last = 0.0, time.process_time()
    while not request.done():
        await asyncio.sleep(0.001)
        now = time.process_time()
        longest, last = max(longest, now - last), now
    return 1000 * longest


@contextmanager
def running(command: list):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


async def main(names: list[str]) -> bool:
    print_conditions(MODEL)
    loop = asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        # The client and the upstream have a process of their own, so that this one holds only the gateway.
        outside = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        worker, compiler = f"unix:{folder}/worker", f"unix:{folder}/compiler"
        for command in (
            [Path(__file__).with_name("instant_worker.py"), worker],
            ["-m", "mortise_cli", "compiler", "--listen", compiler],
        ):
            stack.enter_context(running([sys.executable, *command]))
        upstream = {"url": await loop.run_in_executor(outside, start_upstream), "provider": "openai"}
        deployments = [
            Deployment("worker", ModelDeploymentSpec(model=MODEL), frozenset([worker])),
            Deployment("upstream", ModelDeploymentSpec(model=MODEL, engine="upstream", upstream=upstream), frozenset()),
        ]
        keyless = {"api_key": None, "api_keys_file": None, "redis_url": None}
        patient = {"hold_seconds": 300, "hold_requests": 1, "request_seconds": 600, "client_seconds": 600}
        store = {"store_seconds": 3600, "store_size": 64 * MIB}
        settings = Settings(
            host="127.0.0.1", port=0, max_in_flight=4096, compiler_address=compiler, **keyless, **patient, **store
        )
        stack.enter_context(one_core())
        freeze_heap()
        gateway = await stack.enter_async_context(run_gateway(settings, FixedDiscovery(deployments)))
        for model in MODELS:
            await loop.run_in_executor(outside, warm_up, gateway.port, model)

        rows, met = [], True
        for name in names:
            rows.append([name, f"{len(worst_body(name, '')[1]) / MIB:.1f}"])
            for model in MODELS:
                before = reset_peak_memory()
                request = loop.run_in_executor(outside, send, gateway.port, name, model)
                stall = await longest_stall(request)
                growth = memory_mib("VmHWM") - before
                rows[-1] += [str(request.result()), f"{growth:.0f}", f"{stall:.0f}"]
                met &= growth < MOST_MIB and stall < MOST_MS
            note(" ".join(rows[-1]))
    columns = [f"{model.title()}: {column}" for model in MODELS for column in ("status", "growth, MiB", "stall, ms")]
    print_table(["Body", "MiB", *columns], rows)
    return met


if __name__ == "__main__":
    sys.exit(not uvloop.run(main(sys.argv[1:] or list(BODIES))))
