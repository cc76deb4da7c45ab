"""What the speed benchmarks share: starting servers, loading them through HTTP, and summing up rounds."""

import asyncio
import json
import os
import signal
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp
import jsonschema
import psutil

MIB = 2**20
MORTISE = [sys.executable, "-m", "mortise_cli", "serve"]
_MOST_IDLE_CHECKS = 15
_PATIENT = aiohttp.ClientTimeout(total=1800)


@dataclass
class Reply:
    # The content, or a tool call as JSON with its name and arguments.
    text: str = ""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    first_token_seconds: float | None = None
    # The model held to a number that the schema forbids, such as the order's number for its quantity.
    refused: bool = False

    def fits(self, schema: dict | None) -> bool:
        with suppress(ValueError):
            return schema is None or jsonschema.Draft202012Validator(schema).is_valid(json.loads(self.text))
        return False


@dataclass
class Round:
    seconds: float
    replies: list[Reply]

    def rate(self, of_tokens: bool = False) -> float:
        count = sum(reply.completion_tokens for reply in self.replies) if of_tokens else len(self.replies)
        return count / self.seconds


class Summary:
    COLUMNS = ("Median", "Range", "Tokens in", "Tokens out", "First token, ms", "Valid")

    def __init__(self, rounds: list[Round], schema: dict | None, of_tokens: bool | None = None) -> None:
        """Rates are in requests/s, or in tokens/s if `of_tokens`, which is the default when there is no schema."""
        self.rates = rates = [one.rate(schema is None if of_tokens is None else of_tokens) for one in rounds]
        replies = [reply for one in rounds for reply in one.replies]
        waits = [reply.first_token_seconds for reply in replies if reply.first_token_seconds]
        valid = sum(reply.fits(schema) for reply in replies)
        self.rate = statistics.median(rates)
        refused = sum(reply.refused for reply in replies)
        self.all_valid = valid + refused == len(replies)
        answered = [reply for reply in replies if not reply.refused]
        self.cached_tokens = statistics.mean(reply.cached_tokens for reply in answered)
        self.cells = [
            f"{self.rate:.3g}",
            f"{min(rates):.3g} to {max(rates):.3g}" if len(rates) > 1 else "one round",
            f"{statistics.mean(reply.prompt_tokens for reply in answered):.0f}",
            f"{statistics.mean(reply.completion_tokens for reply in answered):.1f}",
            f"{1000 * statistics.median(waits):.0f}" if waits else "",
            f"{valid}/{len(replies)}" + f", {refused} refused" * bool(refused) if schema else "",
        ]


class Server:
    def __init__(self, name: str, url: str, process: asyncio.subprocess.Process, http: aiohttp.ClientSession) -> None:
        self.name = name
        self.url = url
        self.process = process
        self._http = http

    async def run(self, concurrency: int, bodies: list[dict], turns: int = 1) -> Round:
        """A closed loop: each client takes `turns` requests at a time, and sends each when it has the last reply."""
        pending = (bodies[first : first + turns] for first in range(0, len(bodies), turns))

        async def client() -> list[Reply]:
            return [await self._ask(body) for conversation in pending for body in conversation]

        began = time.perf_counter()
        shares = await asyncio.gather(*(client() for _ in range(concurrency)))
        return Round(time.perf_counter() - began, [reply for share in shares for reply in share])

    async def answers(self, path: str) -> bool:
        with suppress(aiohttp.ClientConnectionError):
            async with self._http.get(path) as response:
                return response.ok
        return False

    async def post(self, path: str, body: dict) -> None:
        async with self._http.post(path, json=body) as response:
            if not response.ok:
                raise RuntimeError(f"{self.name}: {await response.text()}")

    async def metric(self, name: str) -> float:
        async with self._http.get("/metrics") as response:
            lines = (await response.text()).splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))

    async def _ask(self, body: dict) -> Reply:
        body = {"model": "m", "temperature": 0, "stream": True, "stream_options": {"include_usage": True}} | body
        reply, function, began = Reply(), {"name": "", "arguments": ""}, time.perf_counter()
        async with self._http.post("/v1/chat/completions", json=body) as response:
            if not response.ok:
                raise RuntimeError(f"{self.name}: {await response.text()}")
            async for line in response.content:
                if not line.startswith(b"data: {"):
                    continue
                chunk = json.loads(line.removeprefix(b"data: "))
                if "error" in chunk:
                    if chunk["error"].get("code") == "value_overruled":
                        return Reply(refused=True)
                    raise RuntimeError(f"{self.name}: {chunk['error']}")
                if usage := chunk.get("usage"):
                    reply.prompt_tokens, reply.completion_tokens = usage["prompt_tokens"], usage["completion_tokens"]
                    reply.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
                for choice in chunk["choices"]:
                    reply.text += choice["delta"].get("content") or ""
                    for call in choice["delta"].get("tool_calls") or []:
                        function = {key: text + (call["function"].get(key) or "") for key, text in function.items()}
                if (reply.text or function["name"]) and not reply.first_token_seconds:
                    reply.first_token_seconds = time.perf_counter() - began
        if function["name"]:
            reply.text = f'{{"name": "{function["name"]}", "arguments": {function["arguments"]}}}'
        return reply


async def until_idle() -> None:
    """A server's threads may spin, or build an index, after its last reply. That must not count against the next."""
    for _ in range(_MOST_IDLE_CHECKS):
        psutil.cpu_percent()
        await asyncio.sleep(0.2)
        if psutil.cpu_percent() < 20:
            return


@asynccontextmanager
async def background(command: list[object]):
    """Yields the process, and ends it with all of its children. Its output is shown if it ends first."""
    # Its group gets none of our signals, so SIGTERM has to unwind to here as Ctrl-C does.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # as in a shell's background job
        signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(*map(str, command), stdout=log, stderr=log, process_group=0)
        try:
            yield process
        finally:
            if process.returncode:
                log.seek(0)
                note(log.read().decode(errors="replace")[-4000:])
            with suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                await asyncio.wait_for(process.wait(), 10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@asynccontextmanager
async def started(name: str, command: list[object], ready_path: str = "/ready"):
    """Runs the command with a free `--port`, and yields the server once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    note(f"Starting {name}.")
    url = f"http://127.0.0.1:{port}"
    # A connection for each request, as llama.cpp resets one that is reused straight after a stream.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with (
        aiohttp.ClientSession(url, connector=connector, timeout=_PATIENT) as http,
        background([*command, "--host", "127.0.0.1", "--port", port]) as process,
    ):
        server = Server(name, url, process, http)
        while not await server.answers(ready_path):
            if process.returncode is not None:
                raise RuntimeError(f"{name} did not start")
            await asyncio.sleep(0.25)
        yield server


class MemoryWatch:
    """The peak of a process tree's summed resident memory, in which a page that processes share counts for each."""

    def __init__(self, pid: int) -> None:
        self.peak = self.processes = 0
        self.task = asyncio.create_task(self._watch(psutil.Process(pid)))

    async def _watch(self, root: psutil.Process) -> None:
        while True:
            with suppress(psutil.NoSuchProcess):
                tree = [root, *root.children(recursive=True)]
                now = sum(process.memory_info().rss for process in tree), len(tree)
                self.peak, self.processes = max((self.peak, self.processes), now)
            await asyncio.sleep(1)


def parse_runs(text: str) -> list[tuple[int, int]]:
    return [(int(concurrency), int(count)) for concurrency, count in (run.split(":") for run in text.split(","))]


def print_conditions(model: str) -> None:
    print(f"{model}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f} at the start.\n")


def print_table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    columns = list(columns)
    for cells in [columns, ["---"] * len(columns), *rows]:
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
