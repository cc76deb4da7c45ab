"""Requests/s with a JSON schema: `mortise serve` through HTTP, beside transformers' `generate` with outlines.

    python bench/load.py

Both get the same requests, in alternating rounds, with new ones each round. Takes about three minutes, on an otherwise
idle machine. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import json
import sys
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from itertools import count, islice
from pathlib import Path

from orders import MODEL, SCHEMA, bare_schema_request
from serving import (
    MIB,
    MORTISE,
    MemoryWatch,
    Reply,
    Round,
    Summary,
    note,
    parse_runs,
    print_conditions,
    print_table,
    started,
)

TARGET_RATIO = 3
MEMORY_BESIDE_THE_CACHE = 2048 * MIB


@asynccontextmanager
async def transformers_peer(model: str):
    """Yields a function that runs a round, and returns it with the name of the type that the peer chose."""
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "limit": 64 * MIB}
    script = Path(__file__).with_name("transformers_peer.py")
    process = await asyncio.create_subprocess_exec(sys.executable, script, model, **pipes)

    async def run(concurrency: int, seeds: list[int]) -> tuple[str, Round]:
        process.stdin.write(json.dumps({"concurrency": concurrency, "seeds": seeds}).encode() + b"\n")
        if not (line := await process.stdout.readline()):
            raise RuntimeError("the peer has failed")
        result = json.loads(line)
        replies = [Reply(**reply) for reply in result["replies"]]
        return f"transformers + outlines, {result['dtype']}", Round(result["seconds"], replies)

    try:
        yield run
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


def report(results: dict[int, dict[str, list[Round]]]) -> bool:
    met, rows = True, []
    for concurrency, by_server in results.items():
        (_, ours), (peer_name, peer) = ((name, Summary(rounds, SCHEMA)) for name, rounds in by_server.items())
        met &= ours.all_valid and ours.rate >= TARGET_RATIO * peer.rate
        rows.append([concurrency, "Mortise", f"{ours.rate / peer.rate:.1f}x", *ours.cells])
        rows.append([concurrency, peer_name, "", *peer.cells])
    print(f"Requests/s. The target is {TARGET_RATIO}x the peer.\n")
    print_table(["Concurrency", "Server", "Ratio", *Summary.COLUMNS], rows)
    return met


async def main(options: argparse.Namespace) -> bool:
    print_conditions(options.model)
    command = [*MORTISE, options.model, "--kv-cache-size", options.kv_cache_mib * MIB]
    async with transformers_peer(options.model) as peer, started("Mortise", command) as server:

        async def mortise(concurrency: int, seeds: list[int]) -> tuple[str, Round]:
            return server.name, await server.run(concurrency, list(map(bare_schema_request, seeds)))

        memory, seeds = MemoryWatch(server.process.pid), count(1)
        for concurrency, _ in options.runs:
            await mortise(concurrency, list(islice(seeds, 2 * concurrency)))
            await peer(concurrency, [])  # picks its type and warms up

        results = defaultdict(lambda: defaultdict(list))
        for number in range(1, options.rounds + 1):
            for concurrency, requests in options.runs:
                batch = list(islice(seeds, requests))
                for contender in [mortise, peer] if number % 2 else [peer, mortise]:
                    name, result = await contender(concurrency, batch)
                    results[concurrency][name].append(result)
                    note(f"Round {number}, {name} at {concurrency}: {result.rate():.2f}/s")
        memory.task.cancel()

    met = report(results)
    limit = MEMORY_BESIDE_THE_CACHE + options.kv_cache_mib * MIB
    print(
        f"Peak memory of Mortise's {memory.processes} processes: {memory.peak / MIB:.0f} MiB, "
        f"with a KV cache of {options.kv_cache_mib} MiB (target: under {limit / MIB:.0f} MiB)."
    )
    return met and memory.peak < limit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--runs", type=parse_runs, default="1:4,16:16", help="CONCURRENCY:REQUESTS, for each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--kv-cache-mib", type=int, default=256)
    sys.exit(not asyncio.run(main(parser.parse_args())))
