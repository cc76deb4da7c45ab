"""What a constraint costs: Mortise's compiler, Redis and matchers, beside plain llguidance and outlines-core.

    python bench/grammars.py SCHEMAS.jsonl BFCL.jsonl

Each line of the first file has a `schema`, and each of the second has `tools`. Needs redis-server. Takes about two
minutes, on an otherwise idle machine. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from time import perf_counter

import numpy as np
from grammar_peers import Llguidance, Outlines, walk
from huggingface_hub import hf_hub_download
from serving import note, print_conditions, print_table

from mortise_common.runtime.rpc import open_channel
from mortise_grammar.constraint import Constraint, Either, Json, Marker, Text, sequence
from mortise_grammar.index import FsmIndex
from mortise_grammar.matchers import create_matcher
from mortise_grammar.store import RedisStore
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2.compiler_pb2 import CompileRequest
from mortise_proto.v2.compiler_pb2_grpc import CompilerStub
from mortise_proto.v2.model_pb2 import Tokenizer

TEXT, INDEX = "Mortise, grammar text", "Mortise, FSM index"
# Each measure's title and its factor from seconds or bytes.
MEASURES = {
    "cold": ("First mask, cold, ms", 1e3),
    "cached": ("First mask from Redis, ms", 1e3),
    "step": ("Mask and step, µs", 1e6),
    "size": ("Artifact, kB", 1e-3),
}
TARGETS = [
    (TEXT, "cold", 50, 10),
    (TEXT, "cold", 99, 250),
    (INDEX, "cached", 50, 2),
    (INDEX, "step", 99, 20),
    (INDEX, "size", 50, 50),
]
INDEXED_SHARE = 0.9
# Ten times the size may cost this many times as much.
GROWTH = 20


class Mortise:
    """Calls the compiler as a gateway does, and makes matchers as a worker does."""

    def __init__(self, vocabulary: Vocabulary, compiler: CompilerStub, store: RedisStore) -> None:
        self.vocabulary, self.compiler, self.store = vocabulary, compiler, store

    async def compile(self, root, **fields):
        request = CompileRequest(
            constraint=Constraint(root).encode(), tokenizer_digest=self.vocabulary.digest, **fields
        )
        response = await self.compiler.Compile(request, wait_for_ready=True)
        return response.compiled if response.HasField("compiled") else None

    async def on_text(self, root, steps: bool = True) -> dict[str, list[float]] | None:
        began = perf_counter()
        if not (compiled := await self.compile(root)):
            return None
        matcher = create_matcher(self.vocabulary, compiled.grammar_text)
        matcher.mask()
        cold = perf_counter() - began
        size = len(await self.store.get_text(compiled.key))
        return {"cold": [cold], "size": [size], "step": self._steps(matcher) if steps else []}

    async def on_index(self, root) -> dict[str, list[float]] | None:
        began = perf_counter()
        if not (compiled := await self.compile(root, build_index=True)) or not compiled.indexed:
            return None
        built = perf_counter()
        data = await self.store.get_index(compiled.key)
        matcher = create_matcher(
            self.vocabulary, compiled.grammar_text, FsmIndex.from_bytes(data, compiled.key, self.vocabulary)
        )
        matcher.mask()
        ready = perf_counter()
        return {"cold": [ready - began], "cached": [ready - built], "size": [len(data)], "step": self._steps(matcher)}

    def _steps(self, matcher) -> list[float]:
        return walk(self.vocabulary, matcher.mask, lambda token: matcher.advance([token]))


@asynccontextmanager
async def running(*command: str):
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)
    try:
        yield
    finally:
        process.terminate()
        await process.wait()


@asynccontextmanager
async def mortise_for(vocabulary: Vocabulary):
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        redis_url, address = f"unix://{folder}/redis", f"unix:{folder}/compiler"
        await stack.enter_async_context(
            running("redis-server", "--port", "0", "--unixsocket", f"{folder}/redis", "--save", "")
        )
        flags = ["--listen", address, "--redis-url", redis_url, "--log-level", "warning"]
        await stack.enter_async_context(running(sys.executable, "-m", "mortise_cli", "compiler", *flags))
        channel = await stack.enter_async_context(open_channel(address))
        store = RedisStore(redis_url)
        stack.push_async_callback(store.close)
        mortise = Mortise(vocabulary, CompilerStub(channel), store)
        tokenizer = Tokenizer(
            definition=vocabulary.definition, end_tokens=vocabulary.end_tokens, vocab_size=vocabulary.size
        )
        await mortise.compile(Text("warm"), tokenizer=tokenizer)
        await mortise.on_text(Text("warm"))
        await mortise.on_index(Text("warm"))
        yield mortise, redis_url


def call_to(tools: list[dict]):
    """A forced call, in the Hermes format."""
    calls = (
        sequence(Text(f'{tool["name"]}", "arguments": '), Json(tool["parameters"], f"tools[{place}]", object_only=True))
        for place, tool in enumerate(tools)
    )
    return sequence(
        Marker("<tool_call>"), Text('\n{"name": "'), Either(tuple(calls)), Text("}\n"), Marker("</tool_call>")
    )


def grown(count: int, salt: int) -> dict[str, object]:
    kinds = [{"type": "string"}, {"type": "integer"}, {"type": "array", "items": {"type": "boolean"}}]
    properties = {f"field_{salt}_{place}": kinds[place % 3] for place in range(count)}
    parameters = {"type": "object", "properties": dict(list(properties.items())[:3])}
    return {
        "Required properties": Json({"type": "object", "properties": properties, "required": list(properties)}, "s"),
        "Optional properties": Json({"type": "object", "properties": properties}, "s"),
        "Enum values, in tens": Json({"enum": [f"value {salt} {place * 7919}" for place in range(10 * count)]}, "s"),
        "Tools": call_to([{"name": f"tool_{place}", "parameters": parameters} for place in range(count)]),
    }


async def compare(mortise: Mortise, redis_url: str, schemas: list, sampled: int) -> bool:
    results = defaultdict(lambda: defaultdict(list))
    held, tried = Counter(), Counter()

    def add(engine: str, result: dict[str, list[float]] | None) -> None:
        tried[engine] += 1
        held[engine] += result is not None
        for measure, values in (result or {}).items():
            results[engine][measure] += [value * MEASURES[measure][1] for value in values]

    note("Grammar text.")
    llguidance = Llguidance(mortise.vocabulary)
    for schema in schemas:
        add(TEXT, await mortise.on_text(Json(schema, "schema")))
        add("llguidance", llguidance.measure(schema))
    note("Indices.")
    with Outlines(mortise.vocabulary, redis_url) as outlines:
        for schema in schemas[:: max(1, len(schemas) // sampled)]:
            add(INDEX, await mortise.on_index(Json(schema, "schema")))
            add("outlines-core", outlines.measure(schema))

    def cell(values: list[float]) -> str:
        return (
            " / ".join(f"{value:,.{0 if value >= 100 else 1}f}" for value in np.percentile(values, [50, 99]))
            if values
            else ""
        )

    rows = ([name, f"{held[name]} of {tried[name]}", *(cell(results[name][key]) for key in MEASURES)] for name in tried)
    print_table(["p50 / p99", "Schemas held", *(title for title, _ in MEASURES.values())], rows)
    missed = [target for target in TARGETS if np.percentile(results[target[0]][target[1]], target[2]) >= target[3]]
    for engine, measure, percentile, limit in missed:
        print(f"Missed: {engine}: {MEASURES[measure][0]}: p{percentile} under {limit}.\n")
    return not missed


async def index_share(mortise: Mortise, requests: list[dict]) -> bool:
    note("Tools.")
    tools = {json.dumps(tool): tool["function"] for request in requests for tool in request["tools"]}
    indexed = [await mortise.compile(call_to([tool]), build_index=True) for tool in tools.values()]
    count = sum(bool(compiled and compiled.indexed) for compiled in indexed)
    print(f"A forced call gets an FSM index for {count} of {len(tools)} distinct tools ({count / len(tools):.1%}).\n")
    return count >= INDEXED_SHARE * len(tools)


async def growth(mortise: Mortise) -> bool:
    note("Growth.")
    counts, times = (5, 50, 500), defaultdict(lambda: defaultdict(list))
    for salt in range(3):
        for count in counts:
            for kind, root in grown(count, salt).items():
                times[kind][count] += (await mortise.on_text(root, steps=False))["cold"]
    medians = {kind: [1e3 * np.median(by_count[count]) for count in counts] for kind, by_count in times.items()}
    print_table(
        ["First mask, cold, ms", *map(str, counts)],
        ([kind, *(f"{ms:.1f}" for ms in row)] for kind, row in medians.items()),
    )
    return all(row[-1] < GROWTH * row[-2] for row in medians.values())


async def main(arguments: argparse.Namespace) -> bool:
    schemas = [json.loads(line)["schema"] for line in arguments.schemas.read_text().splitlines()][:: arguments.every]
    requests = [json.loads(line) for line in arguments.bfcl.read_text().splitlines()][:: arguments.every]
    print_conditions(arguments.model)
    async with mortise_for(load_vocabulary(arguments.model)) as (mortise, redis_url):
        return all(
            [
                await compare(mortise, redis_url, schemas, arguments.sampled),
                await index_share(mortise, requests),
                await growth(mortise),
            ]
        )


def load_vocabulary(model: str) -> Vocabulary:
    config = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
    definition = Path(hf_hub_download(model, "tokenizer.json")).read_text()
    return Vocabulary(definition, np.ravel(config["eos_token_id"]).tolist(), config["vocab_size"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("schemas", type=Path)
    parser.add_argument("bfcl", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="whose tokenizer to use")
    parser.add_argument("--sampled", type=int, default=75, help="about how many schemas the two indices are built for")
    parser.add_argument("--every", type=int, default=1, help="use every Nth line of the files")
    sys.exit(0 if asyncio.run(main(parser.parse_args())) else 1)
