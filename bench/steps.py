"""The time of one step on each runner, beside the least that this machine's memory and arithmetic allow.

    python bench/steps.py

The limits are those of torch's own kernels on large tensors. Takes about half a minute.
"""

import argparse
import statistics
import time
from collections.abc import Callable

from orders import MODEL
from serving import print_conditions, print_table

from mortise_worker import host

host.limit_spinning()

import torch  # noqa: E402

from mortise_model.files import ModelFiles  # noqa: E402
from mortise_worker.loading import load_model  # noqa: E402
from mortise_worker.model.architecture import Architecture  # noqa: E402
from mortise_worker.runners.base import PAGE_TOKENS, Chunk  # noqa: E402
from mortise_worker.settings import ModelSettings  # noqa: E402

SHARED_PAGES, OWN_PAGES, OWN_TOKENS = 20, 20, 48
# Requests, and tokens of each.
SHAPES = [(1, 1), (1, 8), (1, 48), (1, 256), (16, 1), (16, 5)]


def timings(work: Callable[[], object], seconds: float = 1) -> list[float]:
    work()
    results = []
    while sum(results) < seconds or len(results) < 3:
        began = time.perf_counter()
        work()
        results.append(time.perf_counter() - began)
    return results


def limits() -> tuple[float, float]:
    """Bytes read, and operations, in a second."""
    memory, side = torch.ones(2**27), 1536
    squares = [torch.rand(side, side).to(dtype) for dtype in (torch.float32, torch.bfloat16)]
    product = min(min(timings(lambda square=square: square @ square)) for square in squares)
    return memory.nbytes / min(timings(memory.sum)), 2 * side**3 / product


def chunks(requests: int, tokens: int, start: int) -> list[Chunk]:
    firsts = [SHARED_PAGES + OWN_PAGES * number for number in range(requests)]
    return [Chunk([5] * tokens, start, [*range(SHARED_PAGES), *range(at, at + OWN_PAGES)], 1) for at in firsts]


def step_seconds(model: str, runner_name: str) -> list[float]:
    runner, shared = load_model(ModelSettings(model, runner=runner_name)).engine.runner, SHARED_PAGES * PAGE_TOKENS
    runner.step(chunks(1, shared, 0))
    runner.step(chunks(16, OWN_TOKENS, shared))
    steps = [chunks(*shape, shared + OWN_TOKENS) for shape in SHAPES]
    return [statistics.median(timings(lambda step=step: runner.step(step))) for step in steps]


def main(model: str) -> None:
    print_conditions(model)
    native, reference = (step_seconds(model, name) for name in ("native", "reference"))
    bandwidth, arithmetic = limits()
    print(f"Limits: {bandwidth / 1e9:.0f} GB/s of reads, and {arithmetic / 1e9:.0f} Gop/s.")
    print(f"Each request has {SHARED_PAGES * PAGE_TOKENS} shared tokens before it, and {OWN_TOKENS} of its own.\n")
    sizes, rows = Architecture.read(ModelFiles(model)), []
    for (requests, tokens), ours, theirs in zip(SHAPES, native, reference, strict=True):
        # For the weights alone: attention is left out of the limit.
        operations = 2 * requests * (tokens * sizes.layer_weights + sizes.table_weights)
        least = max(2 * (sizes.layer_weights + sizes.table_weights) / bandwidth, operations / arithmetic)
        times = [f"{1000 * seconds:.1f}" for seconds in (theirs, ours, least)]
        rows.append([requests, tokens, *times, f"{least / ours:.0%}"])
    print_table(["Requests", "Tokens of each", "Reference, ms", "Native, ms", "Limit, ms", "Share of the limit"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    main(parser.parse_args().model)
