"""The time of one step on each runner, beside the least that this machine's memory and arithmetic allow.

    python bench/steps.py

The limits are those of torch's own kernels on large tensors. Takes about half a minute.
"""

import argparse
import statistics

from limits import Limits, timings
from orders import MODEL
from serving import print_conditions, print_table

from mortise_worker.engine.chunks import PAGE_TOKENS, Chunk
from mortise_worker.loading import load_model
from mortise_worker.settings import ModelSettings

SHARED_PAGES, OWN_PAGES, OWN_TOKENS = 20, 20, 48
# Requests, and tokens of each.
SHAPES = [(1, 1), (1, 8), (1, 48), (1, 256), (16, 1), (16, 5)]


def chunks(requests: int, tokens: int, start: int) -> list[Chunk]:
    firsts = [SHARED_PAGES + OWN_PAGES * number for number in range(requests)]
    return [Chunk([5] * tokens, start, [*range(SHARED_PAGES), *range(at, at + OWN_PAGES)], 1) for at in firsts]


def step_seconds(settings: ModelSettings) -> list[float]:
    runner, shared = load_model(settings).engine.runner, SHARED_PAGES * PAGE_TOKENS
    runner.step(chunks(1, shared, 0))
    runner.step(chunks(16, OWN_TOKENS, shared))
    steps = [chunks(*shape, shared + OWN_TOKENS) for shape in SHAPES]
    return [statistics.median(timings(lambda step=step: runner.step(step))) for step in steps]


def main(model: str, quantization: str | None) -> None:
    print_conditions(model)
    runners = ["native"] if quantization else ["reference", "native"]
    columns = [step_seconds(ModelSettings(model, runner=name, quantization=quantization)) for name in runners]
    print(limits := Limits.measure(model))
    print(f"Each request has {SHARED_PAGES * PAGE_TOKENS} shared tokens before it, and {OWN_TOKENS} of its own.\n")
    rows = []
    for (requests, tokens), *measured in zip(SHAPES, *columns, strict=True):
        least = limits.least_seconds(1, requests * tokens, requests, quantization)
        times = [f"{1000 * seconds:.1f}" for seconds in (*measured, least)]
        rows.append([requests, tokens, *times, f"{least / measured[-1]:.0%}"])
    headings = [f"{name.title()}, ms" for name in (*runners, "limit")]
    print_table(["Requests", "Tokens of each", *headings, "Share of the limit"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--quantization", choices=["int8", "int4"])
    main(**vars(parser.parse_args()))
