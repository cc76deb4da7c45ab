"""Compares the CUDA runner with the reference runner and sampler, on the device and with the model that it will serve.

This also has every kernel compiled before the first request.
"""

from collections.abc import Iterator

import numpy as np
import torch

from mortise_grammar.spellings import mask_of
from mortise_grammar.vocabulary import TokenSet
from mortise_worker.engine.chunks import PAGE_TOKENS, Chunk, pages_for
from mortise_worker.engine.interfaces import Runner
from mortise_worker.engine.request import Request, Sampling
from mortise_worker.engine.sampler import Scores, sample
from mortise_worker.engine.sequence import Sequence
from mortise_worker.runners.cuda import device
from mortise_worker.runners.cuda.picker import Picker
from mortise_worker.runners.cuda.rows import Row
from mortise_worker.runners.cuda.runner import CudaRunner

# The tokens that each of three sequences adds in a step: prompts, forced runs and single tokens.
_STEPS = [(230, 45, 3), (1, 9, 30), (1, 1, 1), (1,)]
_PAGES_EACH = pages_for(sum(counts[0] for counts in _STEPS))
PAGES = _PAGES_EACH * len(_STEPS[0])

# Of the median row. Two correct passes in 16 bits differ by a few hundredths, and a single row by several times that.
_TOLERANCE = 0.1
_WORST_ROW_TOLERANCE = 0.5

_DRAWS = [
    Sampling(),
    Sampling(repetition_penalty=2, frequency_penalty=0.5, presence_penalty=0.5, logit_bias={3: 1}),
    # Each of these leaves one token in the race.
    Sampling(temperature=0.7, top_p=1e-9, seed=1),
    Sampling(temperature=1, top_k=5, min_p=1, seed=2),
]


class MismatchError(Exception):
    pass


def compare_logits(actual: Scores, expected: Scores) -> float:
    """Returns the median row's error, as a share of the spread of its logits, or raises if that is too large."""
    errors = (actual - expected).std(axis=1) / expected.std(axis=1)
    median, worst = float(np.median(errors)), float(errors.max())
    if not (median <= _TOLERANCE and worst <= _WORST_ROW_TOLERANCE):  # also for NaN
        raise MismatchError(f"its logits are off by {median:.0%}, and in the worst row by {worst:.0%}")
    return median


def logits_on_host(runner: CudaRunner, chunks: list[Chunk]) -> Scores:
    return device.download(runner.step(chunks).float())


def check_logits(runner: CudaRunner, reference: Runner[Scores]) -> float:
    """Returns the error of the worst probe step: each runs other kernels. The reference needs `PAGES` pages."""
    return max(compare_logits(logits_on_host(runner, step), reference.step(step)) for step in probe_steps(runner))


def check_sampler(picker: Picker, runner: CudaRunner, dtype: torch.dtype) -> None:
    random, size = np.random.default_rng(0), runner.vocab_size
    for sampling in _DRAWS:
        mask = mask_of(np.flatnonzero(random.random(size) < 0.5).tolist(), size)
        # Whole numbers survive the rounding to 16 bits, and the leaders are not tied.
        logits = -np.minimum(random.permutation(size), 200).astype(np.float32)
        leaders = np.argsort(-logits)[:8].tolist()
        request = Request(leaders[:4], 8, sampling, generated=leaders[4:], top_logprobs=0)
        sequence = Sequence(request, TokenSet(mask, frozenset()), None, lambda _: None)
        (actual,) = picker.begin(device.upload(logits[None], runner.device).to(dtype), [Row(sequence)])()
        expected = sample(logits, mask, request, sequence.tokens)
        if actual is None or actual.id != expected.id:
            raise MismatchError(f"its sampler chose {actual} instead of {expected}")
    # A queued step must find the token that was picked.
    queued, told = (logits_on_host(runner, [Chunk([token], 0, [0], outputs=1)]) for token in (~0, expected.id))
    compare_logits(queued, told)


def probe_steps(runner: CudaRunner) -> Iterator[list[Chunk]]:
    """Yields `_STEPS`, cut down to the runner's limits, on pages in no order."""
    random, limits = np.random.default_rng(0), runner.limits
    sequences = min(len(_STEPS[0]), limits.sequences, runner.page_count)
    pages_each = min(_PAGES_EACH, runner.page_count // sequences)
    pages = random.permutation(sequences * pages_each).reshape(sequences, -1).tolist()
    room, starts = min(pages_each * PAGE_TOKENS, limits.context_length), [0] * sequences
    for counts in _STEPS:
        step, budget = [], limits.tokens
        for place, wanted in enumerate(counts[:sequences]):
            if count := min(wanted, budget, room - starts[place]):
                tokens = random.integers(runner.vocab_size, size=count).tolist()
                step.append(Chunk(tokens, starts[place], pages[place], outputs=min(count, 4)))
                starts[place] += count
                budget -= count
        if step:
            yield step
