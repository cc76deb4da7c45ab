"""How the rate holds up on other runners and under other loads. Mortise alone, through HTTP.

    python bench/conditions.py

Each row changes one thing, and is measured in rounds that alternate with the usual load. Takes about three minutes.
"""

import argparse
import asyncio
import subprocess
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from itertools import count, islice

from orders import MODEL, SCHEMA, SYSTEM, bare_schema_request, conversation
from serving import MORTISE, Server, Summary, note, parse_runs, print_conditions, print_table, started, until_idle


def with_a_new_schema(seed: int) -> dict:
    """The bound is hardly ever reached, so the grammar is new and the reply much the same."""
    quantity = {"type": "integer", "minimum": 1, "maximum": 99 + seed}
    schema = SCHEMA | {"properties": SCHEMA["properties"] | {"quantity": quantity}}
    return bare_schema_request(seed, schema)


def with_system(text: Callable[[int], str]) -> Callable[[int], dict]:
    return lambda seed: bare_schema_request(seed) | {"messages": conversation(seed, text(seed))}


def with_fields(**fields: object) -> Callable[[int], dict]:
    return lambda seed: bare_schema_request(seed) | fields


@dataclass(frozen=True)
class Change:
    request: Callable[[int], dict] = bare_schema_request
    flags: tuple[str, ...] = ()
    clients: int = 1
    busy_neighbours: int = 0


CHANGES = {
    "The reference runner": Change(flags=("--runner", "reference")),
    "AVX2 only": Change(flags=("--instruction-set", "avx2")),
    "Temperature 1, top_p 0.9": Change(with_fields(temperature=1, top_p=0.9)),
    "A new schema in every request": Change(with_a_new_schema),
    "Ten times the system prompt": Change(with_system(lambda _: " ".join([SYSTEM] * 10))),
    "Ten times the clients": Change(clients=10),
    "Another process takes a core": Change(busy_neighbours=1),
}
seeds = count(1)


@contextmanager
def busy_processes(number: int):
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(number)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


async def run(server: Server, change: Change, concurrency: int, requests: int):
    clients = concurrency * change.clients
    bodies = list(map(change.request, islice(seeds, max(requests, clients))))
    await until_idle()
    with busy_processes(change.busy_neighbours):
        return await server.run(clients, bodies)


async def measure(usual: Server, server: Server, change: Change, options: argparse.Namespace) -> list[str]:
    await run(server, Change(change.request), 1, 3)
    cells = []
    for concurrency, requests in options.runs:
        before, after = [], []
        for _ in range(options.rounds):
            before.append(await run(usual, Change(), concurrency, requests))
            after.append(await run(server, change, concurrency, requests))
        base, changed = Summary(before, SCHEMA), Summary(after, SCHEMA)
        cells += [f"{changed.rate:.3g}", f"{changed.rate / base.rate:.0%} of {base.rate:.3g}"]
    return [*cells, changed.cells[-1]]


async def main(options: argparse.Namespace) -> None:
    print_conditions(options.model)
    rows = []
    async with started("Mortise", [*MORTISE, options.model]) as usual:
        await run(usual, Change(), 4, 16)
        for name, change in CHANGES.items():
            if options.only.lower() not in name.lower():
                continue
            async with AsyncExitStack() as stack:
                server = usual
                if change.flags:
                    server = await stack.enter_async_context(started(name, [*MORTISE, options.model, *change.flags]))
                rows.append([name, *await measure(usual, server, change, options)])
                note(str(rows[-1]))
    columns = [title for concurrency, _ in options.runs for title in (f"Requests/s at {concurrency}", "Of the usual")]
    print_table(["Change", *columns, "Valid"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--only", default="", help="a part of the name of the changes to measure")
    parser.add_argument("--runs", type=parse_runs, default="1:6,16:32", help="CONCURRENCY:REQUESTS, for each round")
    parser.add_argument("--rounds", type=int, default=2)
    asyncio.run(main(parser.parse_args()))
