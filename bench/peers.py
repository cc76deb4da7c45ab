"""Mortise beside llama.cpp and vLLM on the same processor, all through HTTP.

    python bench/peers.py --model MODEL --llama-server PATH --gguf MODEL-Q8_0.gguf --gguf MODEL-Q4_0.gguf
    python bench/peers.py --llama-server PATH --gguf MODEL-bf16.gguf --gguf MODEL-f16.gguf --vllm PATH

Each row sets Mortise, with its defaults but for `--quantization`, against the peers whose weights are as wide. The rows
that have such a peer are run, or those named with `--row`. Servers are loaded one at a time, with the same requests.
Every peer has a first round, and those near the best go on to the others, in alternating order. Build llama.cpp for the
processor (GGML_NATIVE), or the comparison means nothing.

All rows take over an hour for a 1.7B model on two cores. For a few minutes, name one row, one setting of
`--flash-attention`, and few requests, such as `--runs 1:2`.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

from agent_loop import AGENT, PREFILL
from limits import Limits
from orders import MODEL, WORKLOADS, Workload
from serving import (
    MORTISE,
    Round,
    Server,
    Summary,
    note,
    parse_runs,
    print_conditions,
    print_table,
    started,
    until_idle,
)

# A peer that is slower than this share of the best one in the first round runs no others.
CONTENDING = 0.85
# The types of GGUF that each `--quantization` is set against.
PEER_TYPES = {None: ("bf16", "f16"), "int8": ("q8_0",), "int4": ("q4_0", "q4_k_m")}
LLAMA = "llama.cpp"
STEPS = "mortise_worker_batch_size_count"


@dataclass(frozen=True)
class Row:
    workload: Workload
    quantization: str | None
    # CONCURRENCY:CONVERSATIONS, for each round.
    runs: str
    context_tokens: int = 1024

    @property
    def title(self) -> str:
        return f"{self.workload.name}, {self.quantization or '16 bits'}"


ROWS = {
    **{name: Row(workload, None, "1:4,16:32") for name, workload in WORKLOADS.items()},
    "schema-int8": Row(WORKLOADS["schema"], "int8", "1:4,8:16"),
    "schema-int4": Row(WORKLOADS["schema"], "int4", "1:4,8:16"),
    "agent": Row(AGENT, "int8", "1:1,8:8", context_tokens=4096),
    "prefill": Row(PREFILL, "int8", "1:1", context_tokens=2560),
}


def peer_commands(row: Row, slots: int, folder: str, options: argparse.Namespace) -> dict[str, list[object]]:
    types = {Path(gguf).stem.rpartition("-")[2]: gguf for gguf in options.gguf}
    commands = {
        f"{LLAMA}, {name}, flash attention {flash}": [
            *(options.llama_server, "-m", gguf, "-fa", flash, "-t", options.threads),
            *("-np", slots, "-c", slots * row.context_tokens, "--slot-save-path", folder),
        ]
        for name, gguf in types.items()
        if name.lower() in PEER_TYPES[row.quantization]
        for flash in options.flash_attention.split(",")
    }
    if options.vllm and not row.quantization:
        commands["vLLM, bf16"] = [
            *(options.vllm, "serve", options.model, "--served-model-name", "m", "--dtype", "bfloat16"),
            *("--max-model-len", 2 * row.context_tokens, "--max-num-seqs", slots),
        ]
    return commands


class Comparison:
    """Runs one row, and adds its lines to the two tables."""

    def __init__(self, row: Row, ours: Server, peers: list[Server], limits: Limits) -> None:
        self.row, self.ours, self.peers, self.limits = row, ours, peers, limits
        self.ratios: list[list] = []
        self.details: list[list] = []
        self._conversations = count(1)

    async def warm(self, slots: int) -> None:
        workload = self.row.workload
        for server in [self.ours, *self.peers]:
            if not workload.has_prefix:
                await server.run(1, [WORKLOADS["text"].request(0) | {"max_tokens": 2}])
                continue
            await server.run(1, [self._body(server, 0) | ({"id_slot": 0} if LLAMA in server.name else {})] * 2)
            if LLAMA in server.name:
                # Each of its slots keeps its own copy of the prompt's prefix.
                for slot in range(slots):
                    await server.post(f"/slots/{slot}?action={'restore' if slot else 'save'}", {"filename": "prefix"})

    async def measure(self, concurrency: int, conversations: int, round_count: int) -> None:
        ours, workload = self.ours, self.row.workload
        rounds: dict[Server, list[Round]] = {server: [] for server in [ours, *self.peers]}
        contenders, steps_before = list(rounds), await ours.metric(STEPS)
        for number in range(round_count):
            seeds = list(self._seeds(conversations))
            for server in contenders[:: -1 if number % 2 else 1]:
                rounds[server].append(result := await self._run(server, concurrency, seeds))
                note(f"{self.row.title} at {concurrency}, {server.name}: {result.rate():.3g} requests/s")
            summaries = {server: self._summary(results) for server, results in rounds.items()}
            ranked = sorted(self.peers, key=lambda peer: -summaries[peer].rate)
            contenders = [
                ours,
                *(peer for peer in ranked if summaries[peer].rate >= CONTENDING * summaries[ranked[0]].rate),
            ]

        best = ranked[0]
        paired = [mine / theirs for mine, theirs in zip(summaries[ours].rates, summaries[best].rates, strict=False)]
        ratio = [f"**{statistics.median(paired):.1f}x**", f"{min(paired):.1f} to {max(paired):.1f}"]
        share = self._share_of_limit(rounds[ours], await ours.metric(STEPS) - steps_before)
        self.ratios.append([self.row.title, concurrency, *ratio, best.name, f"{share:.0%}"])
        lines = {server.name: summaries[server] for server in [ours, *ranked]}
        if option := workload.eager_option:
            eager = await self._run(ours, concurrency, list(self._seeds(conversations)), mortise={option: True})
            lines[f"Mortise, `{option}`"] = self._summary([eager])
        for name, summary in lines.items():
            self.details.append([self.row.title, concurrency, name, *summary.cells, f"{summary.cached_tokens:.0f}"])

    def _seeds(self, conversations: int) -> Iterator[int]:
        turns = self.row.workload.turns
        for number in islice(self._conversations, conversations):
            yield from range(number * turns, (number + 1) * turns)

    def _body(self, server: Server, seed: int) -> dict:
        workload = self.row.workload
        return (workload.request if server is self.ours else workload.peer_request or workload.request)(seed)

    async def _run(self, server: Server, concurrency: int, seeds: list[int], **changes: object) -> Round:
        await until_idle()
        bodies = [self._body(server, seed) | changes for seed in seeds]
        return await server.run(concurrency, bodies, self.row.workload.turns)

    def _summary(self, rounds: list[Round]) -> Summary:
        return Summary(rounds, self.row.workload.schema, of_tokens=self.row.workload is WORKLOADS["text"])

    def _share_of_limit(self, rounds: list[Round], steps: float) -> float:
        replies = [reply for one in rounds for reply in one.replies]
        written = sum(reply.completion_tokens for reply in replies)
        read = sum(reply.prompt_tokens - reply.cached_tokens for reply in replies)
        least = self.limits.least_seconds(steps, read + written, written, self.row.quantization)
        return least / sum(one.seconds for one in rounds)


async def compare(row: Row, limits: Limits, options: argparse.Namespace) -> Comparison:
    runs = options.runs or parse_runs(row.runs)
    slots = max(concurrency for concurrency, _ in runs)
    flags = ["--threads", options.threads, *(["--quantization", row.quantization] if row.quantization else [])]
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        peers = [
            await stack.enter_async_context(started(name, command, "/health"))
            for name, command in peer_commands(row, slots, folder, options).items()
        ]
        ours = await stack.enter_async_context(started("Mortise", [*MORTISE, options.model, *flags]))
        comparison = Comparison(row, ours, peers, limits)
        await comparison.warm(slots)
        for concurrency, conversations in runs:
            await comparison.measure(concurrency, conversations, options.rounds)
    return comparison


async def main(options: argparse.Namespace) -> None:
    possible = [name for name, row in ROWS.items() if peer_commands(row, 1, "", options)]
    if not possible or set(options.row) - set(possible):
        raise SystemExit(f"Each row needs a --gguf of its width. Those that have one: {', '.join(possible) or 'none'}.")
    print_conditions(options.model)
    print(limits := Limits.measure(options.model, options.threads), end="\n\n")
    comparisons = [await compare(ROWS[name], limits, options) for name in options.row or possible]
    print("Mortise's rate over the best peer's, round by round, and Mortise's share of the machine's limit.\n")
    ratios = (line for each in comparisons for line in each.ratios)
    print_table(["Workload", "Concurrency", "Ratio", "Range", "Best peer", "Share of the limit"], ratios)
    print("Requests/s, or tokens/s for free text.\n")
    details = (line for each in comparisons for line in each.details)
    print_table(["Workload", "Concurrency", "Server", *Summary.COLUMNS, "Tokens cached"], details)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--llama-server", default="llama-server", help="the program")
    parser.add_argument("--gguf", action="append", default=[], help="the model for llama.cpp, as NAME-TYPE.gguf")
    parser.add_argument("--flash-attention", default="off,on", help="the settings of llama.cpp to try")
    parser.add_argument("--vllm", help="the program")
    parser.add_argument("--row", action="append", default=[], choices=ROWS, help="by default all that have a peer")
    parser.add_argument("--runs", type=parse_runs, help="CONCURRENCY:REQUESTS for each round; an agent's are six each")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for Mortise and llama.cpp")
    asyncio.run(main(parser.parse_args()))
