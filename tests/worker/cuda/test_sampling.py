from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from mortise_model.reply import allows
from mortise_worker.engine import sampler as host
from mortise_worker.engine.request import Request, Sampling
from mortise_worker.runners.cuda.masks import MaskTable
from mortise_worker.runners.cuda.picker import Picker
from mortise_worker.runners.cuda.rows import Row
from tests.worker.cuda.support import make_sequence, pack

# The interpreter is numpy, which reports the infinities that are meant.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LOGITS = [1.0, 2.5, -1.0, 2.0, 0.0, 1.5]


def sample(logits, sequences):
    logits = torch.tensor(np.array(logits, np.float32))
    picker = Picker(MaskTable(logits.shape[1], len(logits), logits.device, size=0), torch.zeros(len(logits)).int())
    return picker.begin(logits, [*map(Row, sequences)])()


def free(size, prompt=(0,), reply=(), **settings):
    return make_sequence(Request([*prompt], 100, Sampling(**settings), [*reply]), pack(np.ones(size, bool)))


def random_row(random, size, extreme):
    def maybe(value, extremes):
        return float(random.choice([0, random.choice(extremes) if extreme else value]))

    sampling = Sampling(
        temperature=maybe(random.uniform(0.2, 2), [1e-45, 1e300]),
        top_k=int(maybe(random.integers(1, 9), [1, 2**32 - 1])),
        top_p=maybe(random.uniform(0.1, 0.9), [1e-30, 1]),
        min_p=maybe(random.uniform(0.1, 0.5), [1e-45, 1]),
        frequency_penalty=maybe(random.normal(), [-3e38, 3e38]),
        presence_penalty=maybe(random.normal(), [-3e38, 3e38]),
        repetition_penalty=maybe(random.uniform(0.5, 3), [1e-45, 3e38]),
        logit_bias={int(token): maybe(2, [-3e38, 3e38]) for token in random.integers(size, size=random.integers(3))},
        seed=int(random.integers(2**64, dtype=np.uint64)),
    )
    prompt, reply = (random.integers(size, size=count).tolist() for count in (20, random.choice([0, 60])))
    request = Request(prompt, 100, sampling, reply, top_logprobs=random.choice([None, 0, 3, 200]))
    request = replace(request, watch=sampling.seed % 2 == 0)
    allowed = random.random(size) < random.choice([0.05, 0.5, 1])
    allowed[random.integers(size)] = True
    return make_sequence(request, pack(allowed))


@pytest.mark.parametrize(("size", "rows", "extreme"), [(75, 300, False), (75, 300, True), (4500, 6, False)])
def test_a_mixed_batch_agrees_with_the_reference_sampler(size, rows, extreme):
    random = np.random.default_rng(0)
    logits = random.normal(size=(rows, size)).astype(np.float32) * 2
    sequences = [random_row(random, size, extreme) for _ in range(rows)]
    for token, row, sequence in zip(sample(logits, sequences), logits, sequences, strict=True):
        request, sampling = sequence.request, sequence.request.sampling
        scores = host.mask_logits(row, sequence.allowed)
        with np.errstate(over="ignore"):
            adjusted = host.adjust_scores(scores, request, sequence.tokens)
        assert allows(sequence.allowed, token.id)
        refusal = host.refusal_by(sequence.allowed, row) if request.watch else None
        assert token.refusal == (refusal and pytest.approx(refusal, abs=1e-5))
        if sampling.temperature == 0 or sampling.top_k == 1:
            assert token.id == adjusted.argmax()
        elif not extreme:
            assert host.draw_weights(adjusted, sampling)[token.id] > 0
        if request.top_logprobs is None:
            assert token.logprobs is None
            continue
        expected = host.logprobs_of(scores, token.id, request.top_logprobs)
        assert token.logprobs.top_tokens == expected.top_tokens
        assert token.logprobs.top_logprobs == pytest.approx(expected.top_logprobs, abs=1e-5)
        assert token.logprobs.logprob == pytest.approx(expected.logprob, abs=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 2, "top_k": 3},
        {"temperature": 0.5, "top_p": 0.8},
        {"min_p": 0.2},
        {"top_k": 3, "top_p": 0.8},
    ],
)
def test_draws_follow_the_distribution_of_the_reference_sampler(settings):
    settings, draws = {"temperature": 1} | settings, 2000
    counts = Counter(
        token.id for token in sample([LOGITS] * draws, [free(6, seed=n, **settings) for n in range(draws)])
    )
    weights = host.draw_weights(np.array(LOGITS, np.float32), Sampling(**settings))
    assert set(counts) == set(np.flatnonzero(weights))
    assert [counts[token] / draws for token in range(6)] == pytest.approx(weights / weights.sum(), abs=0.035)


def test_randomness_depends_on_seed_choice_and_position_alone():
    def draws(prompt=(0,), filler=0, **settings):
        return [free(200, prompt, [filler] * position, temperature=1, **settings) for position in range(8)]

    streams = [{"seed": 1}, {"seed": 2}, {"seed": 1, "choice": 1}, {"seed": 2**32 + 1}, {"seed": 2**64 - 1}]
    together = [token.id for token in sample(np.zeros((40, 200)), [row for one in streams for row in draws(**one)])]
    assert len({tuple(together[first : first + 8]) for first in range(0, 40, 8)}) == 5
    assert len(set(together[:8])) > 4
    _, *apart = sample(np.zeros((9, 200)), [free(200), *draws((4, 5, 6), 3, seed=1)[::-1]])
    assert [token.id for token in apart[::-1]] == together[:8]


def test_every_block_of_a_large_vocabulary_can_win():
    tokens = sample(np.zeros((6, 4000)), [free(4000, temperature=1, seed=seed) for seed in range(6)])
    assert {token.id // 2048 for token in tokens} == {0, 1}


def test_a_row_without_a_finite_logit_fails_alone():
    broken = make_sequence(Request([0], 9, Sampling(temperature=1, top_p=0.5), top_logprobs=2), pack(np.ones(3, bool)))
    tokens = sample([[np.nan, np.inf, -np.inf], [np.nan, 1, np.inf]], [broken, free(3)])
    assert [token and token.id for token in tokens] == [None, 1]
