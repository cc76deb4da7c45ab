"""Mortise, with its defaults, beside llama.cpp and vLLM on the same processor, all through HTTP.

    python bench/peers.py --llama-server PATH --gguf bf16.gguf --gguf f16.gguf --vllm PATH

The servers start in turn and are loaded one at a time, with the same requests. Every peer has a first round, and those
near the best go on to the others, in alternating order. Build llama.cpp for the processor (GGML_NATIVE), or the
comparison means nothing. With all five peers it takes about twelve minutes on two cores.
"""

import argparse
import asyncio
import os
from contextlib import AsyncExitStack
from itertools import count, islice
from pathlib import Path

from orders import MODEL, WORKLOADS, Workload
from serving import MORTISE, Server, Summary, note, parse_runs, print_conditions, print_table, started, until_idle

# A peer that is slower than this share of the best one in the first round runs no others.
CONTENDING = 0.85
CONTEXT_TOKENS = 1024


def peer_commands(options: argparse.Namespace) -> dict[str, list[object]]:
    slots = max(concurrency for concurrency, _ in options.runs)
    commands = {
        f"llama.cpp, {Path(gguf).stem.rpartition('-')[2]}, flash attention {flash}": [
            *(options.llama_server, "-m", gguf, "-fa", flash, "-t", os.cpu_count()),
            *("-np", slots, "-c", slots * CONTEXT_TOKENS),
        ]
        for gguf in options.gguf
        for flash in options.flash_attention.split(",")
    }
    if options.vllm:
        commands["vLLM, bf16"] = [
            *(options.vllm, "serve", options.model, "--served-model-name", "m", "--dtype", "bfloat16"),
            *("--max-model-len", 2 * CONTEXT_TOKENS, "--max-num-seqs", slots),
        ]
    return commands


async def compare(ours: Server, peers: list[Server], workload: Workload, options: argparse.Namespace) -> list[list]:
    seeds, rows = count(1), []

    async def run(server: Server, concurrency: int, batch: list[int], **changes: object):
        make = workload.request if server is ours else workload.peer_request or workload.request
        await until_idle()
        return await server.run(concurrency, [make(seed) | changes for seed in batch])

    slots = max(concurrency for concurrency, _ in options.runs)
    warming = list(islice(seeds, slots))
    for server in [ours, *peers]:
        await run(server, 1, [0, 0])
        # Each of llama.cpp's slots keeps its own copy of the prompt's prefix.
        await run(server, slots, warming, max_tokens=2)

    for concurrency, requests in options.runs:
        rounds = {server: [] for server in [ours, *peers]}
        contenders = list(rounds)
        for number in range(options.rounds):
            batch = list(islice(seeds, requests))
            for server in contenders[:: -1 if number % 2 else 1]:
                rounds[server].append(result := await run(server, concurrency, batch))
                note(f"{workload.name} at {concurrency}, {server.name}: {result.rate():.2f} requests/s")
            summaries = {server: Summary(results, workload.schema) for server, results in rounds.items()}
            best = max((summaries[peer].rate for peer in peers), default=0)
            contenders = [ours, *(peer for peer in peers if summaries[peer].rate >= CONTENDING * best)]
        for server in [ours, *sorted(peers, key=lambda peer: -summaries[peer].rate)]:
            ratio = f"**{summaries[ours].rate / best:.1f}x**" if best and server is ours else ""
            rows.append([workload.name, concurrency, server.name, ratio, *summaries[server].cells])
        if option := workload.eager_option:
            eager = await run(ours, concurrency, list(islice(seeds, requests)), mortise={option: True})
            rows.append(
                [workload.name, concurrency, f"Mortise, `{option}`", "", *Summary([eager], workload.schema).cells]
            )
    return rows


async def main(options: argparse.Namespace) -> None:
    print_conditions(options.model)
    rows = []
    async with AsyncExitStack() as stack:
        peers = [
            await stack.enter_async_context(started(name, command, "/health"))
            for name, command in peer_commands(options).items()
        ]
        ours = await stack.enter_async_context(started("Mortise", [*MORTISE, options.model]))
        for name in options.workload or ["schema", "tools", "text"]:
            rows += await compare(ours, peers, WORKLOADS[name], options)
    print("Requests/s, or tokens/s for free text. The ratio is to the best peer.\n")
    print_table(["Workload", "Concurrency", "Server", "Ratio", *Summary.COLUMNS], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--llama-server", default="llama-server", help="the program")
    parser.add_argument("--gguf", action="append", default=[], help="the model for llama.cpp, as NAME-TYPE.gguf")
    parser.add_argument("--flash-attention", default="off,on", help="the settings of llama.cpp to try")
    parser.add_argument("--vllm", help="the program")
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="by default schema, tools and text")
    parser.add_argument("--runs", type=parse_runs, default="1:4,16:32", help="CONCURRENCY:REQUESTS, for each round")
    parser.add_argument("--rounds", type=int, default=3)
    asyncio.run(main(parser.parse_args()))
