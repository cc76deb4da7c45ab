"""What the interpreter cannot show. The conftest turns it on, so run these with `pytest --noconftest`."""

import re

import numpy as np
import pytest
import torch
import triton

from mortise_worker.engine.request import Sampling
from mortise_worker.runners.cuda import check
from mortise_worker.runners.cuda.runner import CudaRunner
from tests.worker.cuda.support import Pattern, drain, submit
from tests.worker.support import ARCHITECTURES, END, load, random_tokens, save_tiny_model

pytestmark = pytest.mark.skipif(
    triton.knobs.runtime.interpret or not torch.cuda.is_available(), reason="needs a GPU, and --noconftest"
)

PATTERN = r"id=[0-9]{2}, ok=(yes|no), name=[a-z]{3,9}\."


def load_on_gpu(folder, **settings):
    model = load(folder, **{"device": "cuda", "runner": "cuda", "dtype": "float16", "max_batch_tokens": 512} | settings)
    assert isinstance(model.engine.runner, CudaRunner)
    return model


@pytest.mark.parametrize("name", ["llama", "mistral-window", "qwen2", "qwen3-window", "smollm3-window"])
def test_logits_are_those_of_float32_on_the_cpu(name, tmp_path):
    folder = save_tiny_model(tmp_path, name.partition("-")[0], **ARCHITECTURES[name])
    cuda, reference = load_on_gpu(folder).engine.runner, load(folder, runner="reference").engine.runner
    assert check.check_logits(cuda, reference) < 0.02


def test_heads_of_256_give_the_logits_of_float32_on_the_cpu(tmp_path):
    folder = save_tiny_model(tmp_path, head_dim=256)
    cuda, reference = load_on_gpu(folder).engine.runner, load(folder, runner="reference").engine.runner
    assert check.check_logits(cuda, reference) < 0.02


@pytest.mark.parametrize("tier", [None, "fsm", "cfg"])
def test_queued_steps_and_drafts_give_the_reply_of_float32_on_the_cpu(tier, tmp_path):
    folder, replies = save_tiny_model(tmp_path), []
    for model in (load(folder, runner="reference"), load_on_gpu(folder, draft_tokens=0), load_on_gpu(folder)):
        matcher = tier and Pattern(model.vocabulary, PATTERN).matcher(tier)
        replies.append(submit(model.engine, random_tokens(4, seed=0) * 3, 30, matcher, watch=bool(tier)))
        drain(model.engine)
    assert replies[0].ids == replies[1].ids == replies[2].ids


def test_the_defaults_serve_a_full_batch_of_both_tiers_and_a_seed_repeats(tmp_path):
    model = load(save_tiny_model(tmp_path), device=None, dtype="auto")
    assert isinstance(model.engine.runner, CudaRunner)
    pattern, rounds = Pattern(model.vocabulary, PATTERN), []
    for salt in "ab":
        replies = [
            submit(
                *(model.engine, random_tokens(1 + seed % 70, seed), 60, pattern.matcher(["fsm", "cfg"][seed % 2])),
                sampling=Sampling(temperature=1, top_p=0.95, seed=seed),
                cache_salt=salt,
            )
            for seed in range(300)
        ]
        drain(model.engine)
        spellings = model.vocabulary.token_bytes
        rounds.append([b"".join(spellings[token] for token in one.ids if token != END).decode() for one in replies])
    assert all(re.fullmatch(PATTERN, text) for text in rounds[0])
    assert len(set(rounds[0])) > 250
    assert rounds[0] == rounds[1]


def test_draws_follow_the_models_distribution(tmp_path):
    model, prompt = load_on_gpu(save_tiny_model(tmp_path)), random_tokens(5, seed=0)
    replies = [
        submit(model.engine, prompt, 1, sampling=Sampling(temperature=1, seed=seed), top_logprobs=5)
        for seed in range(4000)
    ]
    drain(model.engine)
    shares = np.bincount([reply.ids[0] for reply in replies], minlength=END + 1) / len(replies)
    reported = replies[0].tokens[0].logprobs
    np.testing.assert_allclose(shares[reported.top_tokens], np.exp(reported.top_logprobs), atol=0.012)


def test_a_real_lack_of_memory_preempts_and_every_reply_finishes(tmp_path):
    engine = load_on_gpu(save_tiny_model(tmp_path, vocab_size=2**17)).engine
    torch.cuda.empty_cache()
    # Sorting a full batch's logits for top_p takes over a gigabyte.
    allowed = torch.cuda.memory_reserved() + 2**28
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        sampling = Sampling(temperature=1, top_p=0.9, seed=0, logit_bias={END: -100})
        replies = [submit(engine, random_tokens(2, seed), 4, sampling=sampling) for seed in range(256)]
        drain(engine)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine.scheduler.preemptions
    assert {(len(reply.ids), reply.last.error) for reply in replies} == {(4, None)}


def test_refusals_are_those_of_the_cpu(tmp_path):
    folder, refusals = save_tiny_model(tmp_path), []
    for model in (load_on_gpu(folder), load(folder, runner="reference")):
        matcher = Pattern(model.vocabulary, PATTERN).matcher("fsm")
        reply = submit(model.engine, random_tokens(9, seed=0), 8, matcher, watch=True)
        drain(model.engine)
        refusals.append([number for token in reply.tokens if token.refusal for number in token.refusal])
    assert refusals[0]
    assert refusals[0] == pytest.approx(refusals[1], abs=0.01)
