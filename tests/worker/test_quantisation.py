"""Weights of 8 and 4 bits on the native runner: what they lose, what they save, and who refuses them."""

from functools import reduce

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from mortise_common.errors import StartupError
from mortise_model.files import ModelFiles
from mortise_worker.engine.chunks import Chunk
from mortise_worker.loading import plan_model
from mortise_worker.settings import ModelSettings
from tests.support.processes import MODEL
from tests.worker.support import VOCAB_SIZE, edit_weights, load, save_tiny_model
from tests.worker.test_native import (
    STEPS,
    assert_within_8_bits,
    distances,
    each_instruction_set,
    native,
    reference_logits,
)

HADAMARD = reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * 5)


def errors(folder, instruction_set, quantization):
    runner = native(folder, instruction_set, quantization=quantization, threads=2)
    return distances([runner.step(chunks) for chunks in STEPS], reference_logits(folder))


@each_instruction_set
@pytest.mark.parametrize("name", ["llama", "llama-3", "qwen3-window"])
def test_int8_stays_near_the_reference(architecture_folder, name, instruction_set):
    assert_within_8_bits(errors(architecture_folder(name), instruction_set, "int8"))


@pytest.fixture(scope="module")
def four_bit_folder(tmp_path_factory):
    """A model whose blocks, once turned, are whole numbers from -8 to 7 times a power of two of either sign."""

    def change(weights):
        for weight in (each for each in weights.values() if each.ndim == 2):
            levels = torch.randint(-7, 8, (weight.numel() // 32, 32)).float()
            levels.scatter_(1, torch.randint(32, (len(levels), 1)), -8)
            scales = torch.tensor([2**-7, -(2**-7), 2**-9, -(2**-8)])[torch.randint(4, (len(levels), 1))]
            weight.copy_((levels @ HADAMARD * scales).view_as(weight))

    return edit_weights(save_tiny_model(tmp_path_factory.mktemp("four-bit")), change)


@each_instruction_set
def test_int4_loses_no_more_than_int8_on_weights_that_it_can_hold(four_bit_folder, instruction_set):
    lost = errors(four_bit_folder, instruction_set, "int4")
    assert_within_8_bits(lost)
    assert lost.mean() < errors(four_bit_folder, instruction_set, "int8").mean()


@each_instruction_set
def test_sums_do_not_overflow_when_activations_line_up_with_weights(tmp_path, instruction_set):
    """The layers add nothing, so the head multiplies each token's vector by itself, and by its opposite."""
    turned = torch.stack([(torch.arange(32) % period < count).float() for period in (8, 32) for count in range(1, 33)])
    vectors = (torch.cat([turned, -turned]) @ HADAMARD).repeat(1, 2)

    def change(weights):
        for name, weight in weights.items():
            weight.fill_(1 if "norm" in name else 0)
        weights["model.embed_tokens.weight"][: len(vectors)] = vectors

    edit_weights(save_tiny_model(tmp_path, tie_word_embeddings=True), change)
    tokens = list(range(len(vectors)))
    logits = native(tmp_path, instruction_set, quantization="int8").step([Chunk(tokens, 0, tokens[:8], len(tokens))])
    expected = (vectors / vectors.square().mean(dim=1, keepdim=True).sqrt() @ vectors.T).numpy()
    assert distances([logits[:, : len(vectors)]], [expected]).max() < 0.03
    assert not logits[:, len(vectors) : VOCAB_SIZE].any()


@each_instruction_set
@pytest.mark.parametrize("quantization", ["int8", "int4"])
def test_a_weight_that_is_not_a_number_is_not_hidden(tmp_path, instruction_set, quantization):
    name = "model.layers.0.mlp.up_proj.weight"
    edit_weights(save_tiny_model(tmp_path), lambda weights: weights[name][3, 40].fill_(torch.nan))
    assert np.isnan(native(tmp_path, instruction_set, quantization=quantization).step([Chunk([1], 0, [0], 1)])).all()


@pytest.mark.parametrize(("quantization", "share"), [("int8", 0.55), ("int4", 0.32)])
def test_a_real_model_takes_its_share_of_the_memory_and_still_answers(quantization, share):
    settings = {"dtype": "auto", "quantization": quantization, "device": "cpu"}
    plan, model = plan_model(ModelFiles(MODEL), ModelSettings(MODEL, **settings)), load(MODEL, **settings)
    runner = model.engine.runner
    assert runner.weight_bytes <= share * 2 * plan.architecture.total_weights
    assert plan.runner.weight_bytes == pytest.approx(runner.weight_bytes, rel=0.01)
    tokenizer = Tokenizer.from_file(str(ModelFiles(MODEL).find("tokenizer.json")))
    logits = runner.step([Chunk(tokenizer.encode("Monday, Tuesday, Wednesday,").ids, 0, [0], 1)])
    assert tokenizer.decode([logits.argmax()]) == " Thursday"


@pytest.mark.parametrize(
    ("model", "settings", "reason"),
    [
        ({}, {"runner": "reference"}, "the reference runner cannot quantise"),
        ({}, {"runner": "cuda"}, "the cuda runner cannot quantise"),
        ({}, {"dtype": "float32"}, "asks for exact results"),
        ({"head_dim": 24}, {}, "multiples of 32"),
    ],
)
def test_a_runner_that_cannot_quantise_does_not_start(tmp_path, model, settings, reason):
    with pytest.raises(StartupError, match=f"^--quantization needs the native runner.*{reason}"):
        load(save_tiny_model(tmp_path, **model), **{"dtype": "auto", "quantization": "int8"} | settings)
