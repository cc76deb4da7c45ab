"""Greedy float32 replies are those of transformers' `generate`, however they are scheduled."""

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from mortise_worker.runners.base import Chunk, pages_for
from tests.support.processes import MODEL
from tests.worker.support import END, Rig, load, random_tokens, save_tiny_model, transformers_replies

WINDOWED = {"use_sliding_window": True, "sliding_window": 21, "max_window_layers": 1}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 10000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 4.0, "original_max_position_embeddings": 256}
TINY = {
    "llama": {"num_key_value_heads": 4, "attention_bias": True, "mlp_bias": True, "shard_size": "100KB"},
    "llama-3": {"tie_word_embeddings": True, "rope_parameters": LLAMA3_ROPE, "dtype": torch.bfloat16},
    "mistral": {"sliding_window": None, "num_key_value_heads": 1, "head_dim": 32},
    "mistral-window": {"sliding_window": 21},
    "qwen2": {"rope_parameters": YARN},
    "qwen2-window": WINDOWED,
    "qwen3": {"head_dim": 24},
    "qwen3-window": WINDOWED,
    "smollm3": {"no_rope_layer_interval": 2},
    "smollm3-window": {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 21},
}
MAX_TOKENS = 20


@pytest.fixture(scope="module", params=[*TINY, MODEL])
def case(request, tmp_path_factory):
    """A model, prompts of which the first three begin alike, and transformers' replies to them."""
    if request.param == MODEL:
        model = load(MODEL)
        tokenizer = Tokenizer.from_str(model.tokens.definition)
        system = "<|im_start|>system\nYou are a patient teacher who explains things at length.<|im_end|>\n"
        questions = ["Why is the sky blue?", "How do bees make honey, and why?", "Tell me about Rome."]
        texts = [f"{system}<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n" for question in questions]
        prompts = [tokenizer.encode(text).ids for text in texts]
        return model, prompts, transformers_replies(MODEL, prompts, MAX_TOKENS)
    folder = save_tiny_model(tmp_path_factory.mktemp("model"), request.param.split("-")[0], **TINY[request.param])
    prompts = [random_tokens(600, seed=0) + random_tokens(length, seed=length) for length in (1, 7, 40)]
    prompts += [random_tokens(length, seed=length) for length in (1, 16, 33)]
    return load(folder), prompts, transformers_replies(folder, prompts, MAX_TOKENS, defined=END + 1)


def test_alone_and_then_from_a_cached_prefix(case):
    model, prompts, expected = case
    rig = Rig(model)
    replies = [rig.generate(prompt, MAX_TOKENS) for prompt in prompts]
    assert [reply.ids for reply in replies] == expected
    assert replies[0].last.cached_tokens == 0
    assert replies[1].last.cached_tokens >= 16


def test_batched_with_chunked_prefill(case):
    model, prompts, expected = case
    rig = Rig(model, max_batch_tokens=len(prompts[0]) // 3)
    assert [reply.ids for reply in rig.generate_all(prompts, MAX_TOKENS)] == expected
    assert max(map(len, rig.steps)) >= 3


def test_after_preemption(case):
    model, prompts, expected = case
    # Room to admit a second request that shares nothing, but not to finish both.
    rig = Rig(model, pages=2 * pages_for(len(prompts[0])) + 1)
    replies = [rig.submit(prompts[0], MAX_TOKENS, cache_salt=salt) for salt in "ab"]
    rig.drain()
    assert rig.scheduler.preemptions > 0
    assert [reply.ids for reply in replies] == [expected[0]] * 2


@pytest.mark.parametrize("dtype", ["auto", "float16", "bfloat16"])
def test_narrow_types_stay_close_to_float32(tiny, tiny_folder, dtype):
    prefix, pages = random_tokens(640, seed=0), list(range(40))
    steps = [
        [Chunk(prefix, 0, pages, sample=True)],
        [Chunk(random_tokens(count, count), 640, [*pages, 40 + count], sample=True) for count in (1, 2, 9)],
    ]
    narrow = load(tiny_folder, dtype=dtype).engine.runner
    for step in steps:
        exact = tiny.engine.runner.step(step)
        assert np.linalg.norm(narrow.step(step) - exact) < 0.05 * np.linalg.norm(exact)
