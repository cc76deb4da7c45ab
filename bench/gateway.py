"""What the gateway itself costs, in front of a worker that answers at once, beside calling that worker directly.

    python bench/gateway.py

The gateway has one core, and the worker and the clients share another. Takes a minute, on an otherwise idle Linux
machine. Exits with 1 if a target is missed.
"""

import asyncio
import itertools
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import psutil
from orders import MODEL, SCHEMA, bare_schema_request, conversation
from serving import MIB, background, print_conditions, print_table, started

from mortise_common.runtime.rpc import open_channel
from mortise_proto.v2 import worker_pb2, worker_pb2_grpc
from mortise_proto.v2.grammar_pb2 import GrammarText

MORTISE = [sys.executable, "-m", "mortise_cli"]
CHAT = "/v1/chat/completions"
STREAMS = 1000
# Brings the prompt to 400 tokens.
PADDING = " Thank you." * 13
PROMPTS = {"shared system prompt": False, "all of the prompt new": True}
seeds = itertools.count()


def body(seed: int, *, all_new: bool = False) -> bytes:
    """The gateway remembers the tokens of a turn. The user's is always new, and with `all_new` so is the system's."""
    request = bare_schema_request(seed) | {"stream": True}
    request["messages"][-1]["content"] += PADDING
    if all_new:
        request["messages"][0]["content"] += f" Desk {seed}."
    return json.dumps(request).encode()


async def first_token_seconds(http: aiohttp.ClientSession, data: bytes) -> float:
    began = time.perf_counter()
    async with http.post(CHAT, data=data, raise_for_status=True) as response:
        await response.content.readuntil(b'"content":"{')
        seconds = time.perf_counter() - began
        assert b'"finish_reason":"stop"' in await response.content.read()
    return seconds


async def direct_seconds(worker: worker_pb2_grpc.WorkerStub) -> float:
    # This worker does not run the grammar, so only its size matters.
    grammar = worker_pb2.Grammar(text=GrammarText(rules=json.dumps(SCHEMA)))
    request = worker_pb2.GenerateRequest(prompt_tokens=range(400), grammar=grammar)
    began = time.perf_counter()
    times = [time.perf_counter() - began async for _ in worker.Generate(request)]
    return times[0]


async def rate(send, count: int = 3000, concurrency: int = 16) -> float:
    pending = iter(range(count))

    async def client() -> None:
        for number in pending:
            await send(number)

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(concurrency)))
    return count / (time.perf_counter() - began)


async def memory_with_open_streams(http: aiohttp.ClientSession, gateway: psutil.Process) -> int:
    async with AsyncExitStack() as streams:
        for seed in range(STREAMS):
            post = http.post(CHAT, json={"messages": conversation(seed), "stream": True}, raise_for_status=True)
            await (await streams.enter_async_context(post)).content.readline()
        return gateway.memory_info().rss


async def longest_stall(http: aiohttp.ClientSession, path: str, request: dict) -> float:
    """The slowest health check while the request is served."""

    async def send(data: bytes) -> None:
        async with http.post(path, data=data, raise_for_status=True) as response:
            await response.read()

    heavy, longest = asyncio.create_task(send(json.dumps(request).encode())), 0.0
    while not heavy.done():
        began = time.perf_counter()
        async with http.get("/health") as response:
            await response.read()
        longest = max(longest, time.perf_counter() - began)
        await asyncio.sleep(0.001)
    await heavy
    return longest


def heavy_requests() -> dict[str, dict]:
    wide = {f"field_{number}": {"type": "integer", "description": "A count. " * 8} for number in range(2000)}
    long_text = [{"role": "user", "content": "Please send some chisels. " * 20_000}]
    return {
        "a prompt of 120,000 tokens": bare_schema_request(0) | {"messages": long_text},
        "a new schema of 240 kB": bare_schema_request(0, SCHEMA | {"properties": SCHEMA["properties"] | wide}),
    }


async def measure_speed(http: aiohttp.ClientSession, worker: worker_pb2_grpc.WorkerStub, *, all_new: bool):
    """The median milliseconds to the first token, through the gateway and directly, and the gateway's rate."""
    bodies = [body(next(seeds), all_new=all_new) for _ in range(4200)]
    await rate(lambda _: first_token_seconds(http, bodies.pop()), count=200)
    pairs = [(await first_token_seconds(http, bodies.pop()), await direct_seconds(worker)) for _ in range(1000)]
    through, direct = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
    return through, direct, await rate(lambda _: first_token_seconds(http, bodies.pop()))


async def measure(http: aiohttp.ClientSession, worker: worker_pb2_grpc.WorkerStub, gateway: psutil.Process) -> bool:
    speeds = {name: await measure_speed(http, worker, all_new=all_new) for name, all_new in PROMPTS.items()}
    served_directly = await rate(lambda _: direct_seconds(worker))
    memory = await memory_with_open_streams(http, gateway) / MIB
    await asyncio.sleep(1)
    rows = []
    for name, (through, direct, served) in speeds.items():
        rows.append([f"First token, median, {name}", f"{through:.2f} ms", f"{direct:.2f} ms", "under 3 ms more"])
        rows.append([f"Requests/s, 16 clients, {name}", f"{served:.0f}", f"{served_directly:.0f}", "at least 300"])
    rows.append([f"Memory with {STREAMS:,} open streams", f"{memory:.0f} MiB", "", "under 400 MiB"])
    for name, request in heavy_requests().items():
        rows.append(
            [f"Slowest health check beside {name}", f"{1000 * await longest_stall(http, CHAT, request):.0f} ms", "", ""]
        )
    print_table(["", "Through the gateway", "The worker alone", "Target"], rows)
    return memory < 400 and all(through - direct < 3 and served >= 300 for through, direct, served in speeds.values())


async def main() -> bool:
    print_conditions(MODEL)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * STREAMS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    *_, ours, gateways = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [ours])
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        worker, compiler = f"unix:{folder}/worker", f"unix:{folder}/compiler"
        await stack.enter_async_context(
            background([sys.executable, Path(__file__).with_name("instant_worker.py"), worker])
        )
        await stack.enter_async_context(background([*MORTISE, "compiler", "--listen", compiler]))
        command = ["taskset", "-c", gateways, *MORTISE, "gateway", "--worker", worker, "--compiler-address", compiler]
        server = await stack.enter_async_context(started("the gateway", command))
        http = await stack.enter_async_context(
            aiohttp.ClientSession(server.url, connector=aiohttp.TCPConnector(limit=0))
        )
        stub = worker_pb2_grpc.WorkerStub(await stack.enter_async_context(open_channel(worker)))
        return await measure(http, stub, psutil.Process(server.process.pid))


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
