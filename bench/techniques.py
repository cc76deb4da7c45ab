"""What each of the engine's techniques is worth, and how near the whole comes to the machine's limits.

    python bench/techniques.py

The engine runs in this process, without HTTP, so that a technique can be taken out. Every variant answers the same
requests in each round. Takes about two minutes.
"""

import argparse
import json
import time
from dataclasses import dataclass, replace
from itertools import count, islice
from statistics import median
from typing import NamedTuple

import jsonschema
import numpy as np
from limits import Limits
from orders import MAX_TOKENS, MODEL, SCHEMA, conversation
from serving import parse_runs, print_conditions, print_table
from tokenizers import Tokenizer

from mortise_compiler.fsm import TokenTrie, build_tables
from mortise_compiler.lowering import lower
from mortise_grammar.constraint import Constraint, Json
from mortise_grammar.index import FsmIndex
from mortise_grammar.matchers import create_matcher
from mortise_worker.engine.chunks import Chunk, Mask
from mortise_worker.engine.core import Engine
from mortise_worker.engine.interfaces import LoadedRunner, Runner
from mortise_worker.engine.request import Request
from mortise_worker.loading import load_model
from mortise_worker.settings import ModelSettings


@dataclass(frozen=True)
class Variant:
    skips_forced: bool = True
    drafts: bool = True
    narrows_head: bool = True
    indexed: bool = True
    shares_prefix: bool = True


VARIANTS = {
    "Nothing": Variant(),
    "Skipping forced tokens": Variant(skips_forced=False),
    "Drafts": Variant(drafts=False),
    "Both of those": Variant(skips_forced=False, drafts=False),
    "The head on allowed tokens only": Variant(narrows_head=False),
    "The FSM index": Variant(indexed=False),
    "Shared prefixes": Variant(shares_prefix=False),
}


class Result(NamedTuple):
    rate: float
    steps: int
    share_of_limit: float


class MeteredRunner:
    """Adds up the least time that its steps could have taken."""

    def __init__(self, runner: Runner, limits: Limits, narrows_head: bool) -> None:
        self.vocab_size, self.page_count, self.copy_page = runner.vocab_size, runner.page_count, runner.copy_page
        self.least_seconds: list[float] = []
        self._runner, self._limits, self._narrows_head = runner, limits, narrows_head

    def step(self, chunks: list[Chunk], wanted: Mask | None = None):
        wanted = wanted if self._narrows_head else None
        share = 1 if wanted is None else np.bitwise_count(wanted).sum() / self.vocab_size
        tokens, outputs = sum(len(chunk.tokens) for chunk in chunks), sum(chunk.outputs for chunk in chunks)
        self.least_seconds.append(self._limits.step_seconds(tokens, outputs, share))
        return self._runner.step(chunks, wanted)


def without_forcing(follower):
    follower.forced = list
    return follower


class Rig:
    def __init__(self, model: str) -> None:
        self._model = load_model(ModelSettings(model))
        vocabulary = self._model.vocabulary
        self._tokenizer = Tokenizer.from_str(self._model.tokens.definition)
        self._grammar = lower(Constraint(Json(SCHEMA, "schema")), {})
        self._index = FsmIndex(build_tables(self._grammar.regular, TokenTrie(vocabulary.spellings)), vocabulary)
        self.limits = Limits.measure(model)

    def run(self, variant: Variant, concurrency: int, seeds: list[int]) -> Result:
        runner = MeteredRunner(self._model.engine.runner, self.limits, variant.narrows_head)
        usual = self._model.engine
        step_limits = usual.limits if variant.drafts else replace(usual.limits, draft_tokens=0)
        engine = Engine(LoadedRunner(runner, usual.sampler, step_limits), self._model.tokens.token_set)
        self._add(engine, variant, 0)  # puts the system prompt in the cache
        while engine.busy:
            engine.step()
        runner.least_seconds.clear()

        pending, sequences, began = list(seeds), [], time.perf_counter()
        while pending or engine.busy:
            while pending and sum(not sequence.done for sequence in sequences) < concurrency:
                sequences.append(self._add(engine, variant, pending.pop()))
            engine.step()
        seconds = time.perf_counter() - began
        for sequence in sequences:
            reply = self._tokenizer.decode(sequence.tokens[len(sequence.request.prompt) :])
            jsonschema.validate(json.loads(reply), SCHEMA)
        return Result(len(seeds) / seconds, len(runner.least_seconds), sum(runner.least_seconds) / seconds)

    def _add(self, engine: Engine, variant: Variant, seed: int):
        turns = "".join(f"<|im_start|>{turn['role']}\n{turn['content']}<|im_end|>\n" for turn in conversation(seed))
        prompt = self._tokenizer.encode(f"{turns}<|im_start|>assistant\n").ids
        matcher = create_matcher(self._model.vocabulary, self._grammar.text, self._index if variant.indexed else None)
        if not variant.skips_forced:
            fork = without_forcing(matcher).fork
            matcher.fork = lambda: without_forcing(fork())
        request = Request(prompt, MAX_TOKENS, cache_salt="" if variant.shares_prefix else str(seed))
        sequence = engine.prepare(request, matcher, lambda _: None)
        engine.add(sequence)
        return sequence


def main(options: argparse.Namespace) -> None:
    print_conditions(options.model)
    rig, seeds, rows, columns = Rig(options.model), count(1), {name: [] for name in VARIANTS}, []
    print(rig.limits)
    rig.run(Variant(), 16, list(islice(seeds, 16)))
    for concurrency, requests in options.runs:
        results = {name: [] for name in VARIANTS}
        for number in range(options.rounds):
            batch = list(islice(seeds, requests))
            for name in list(VARIANTS)[:: -1 if number % 2 else 1]:
                results[name].append(rig.run(VARIANTS[name], concurrency, batch))
        whole = results["Nothing"]
        share = median(one.share_of_limit for one in whole)
        print(f"At concurrency {concurrency}, the limits account for {share:.0%} of the engine's time.")
        columns += [f"Requests/s at {concurrency}", "Gain", "Steps a request"]
        for name, rounds in results.items():
            gain = median(full.rate / one.rate for full, one in zip(whole, rounds, strict=True))
            steps = median(one.steps for one in rounds) / requests
            rows[name] += [f"{median(one.rate for one in rounds):.3g}", f"{gain:.2f}x", f"{steps:.1f}"]
    print()
    print_table(["Taken out", *columns], ([name, *cells] for name, cells in rows.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL, help="one that takes ChatML")
    parser.add_argument("--runs", type=parse_runs, default="1:5,16:16", help="CONCURRENCY:REQUESTS, for each round")
    parser.add_argument("--rounds", type=int, default=3)
    main(parser.parse_args())
