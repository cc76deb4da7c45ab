"""The reference runner computes what transformers does for each family, and refuses what its cache cannot serve."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig
from transformers.models.llama import modeling_llama

from mortise_common.errors import StartupError, UnsupportedModelError
from mortise_model.files import ModelFiles
from mortise_worker.engine.chunks import Chunk
from mortise_worker.model import layout
from mortise_worker.model.architecture import Architecture
from mortise_worker.runners.plan import UnsuitedError, require_support
from mortise_worker.runners.precision import Precision
from mortise_worker.runners.reference.weights import weight_bytes
from tests.worker.families import FAMILIES
from tests.worker.support import END, Rig, edit_json, load, model_class, random_tokens, save_tiny_model

MAX_TOKENS = 10
# The first three have a prefix in common that is worth a tile of its own, and that ends within a page.
PROMPTS = [random_tokens(520, seed=0) + random_tokens(length, seed=length) for length in (2, 7, 19)] + [[7]]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda name: save_tiny_model(tmp_path_factory.mktemp(name), name.split("-")[0], **FAMILIES[name]))


def transformers_model(folder):
    # Only eager attention honours every option: SDPA drops soft caps.
    loader = model_class(AutoConfig.from_pretrained(folder))
    return loader.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


@torch.inference_mode()
def logits_of(model, tokens):
    return model(input_ids=torch.tensor([tokens])).logits[0].numpy()


def greedy_choices(model, prompt, reply):
    """Returns the token that the model prefers at each place of the reply."""
    return logits_of(model, prompt + reply)[len(prompt) - 1 : -1, : END + 1].argmax(axis=1).tolist()


@pytest.mark.parametrize("name", FAMILIES)
def test_logits_and_greedy_replies_are_those_of_transformers(folder_of, name):
    ours, theirs = load(folder_of(name), runner="reference"), transformers_model(folder_of(name))
    tokens = random_tokens(40, seed=1)
    logits = ours.engine.runner.step([Chunk(tokens, 0, [2, 0, 1], outputs=len(tokens))])
    np.testing.assert_allclose(logits, logits_of(theirs, tokens), atol=5e-4)

    replies = Rig(ours).generate_all(PROMPTS, MAX_TOKENS)
    assert len({token for reply in replies for token in reply.ids}) > 8
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        assert reply.ids == greedy_choices(theirs, prompt, reply.ids)


@pytest.mark.parametrize(
    ("name", "module_path", "attribute", "neutral"),
    [
        ("gemma2", "layers.1.self_attn", "attn_logit_softcapping", None),
        ("gemma2", "layers.1.self_attn", "scaling", 32**-0.5),
        ("gemma3_text", "embed_tokens", "embed_scale", torch.tensor(1.0)),
        ("gpt_oss", "layers.0.self_attn", "sinks", torch.nn.Parameter(torch.full([4], -1e4))),
        ("granitemoe", "", "embedding_multiplier", 1.0),
        ("olmo3", "config", "sliding_window", 1024),
    ],
)
def test_the_tiny_models_would_show_the_loss_of_an_option(folder_of, name, module_path, attribute, neutral):
    model, tokens = transformers_model(folder_of(name)), random_tokens(40, seed=1)
    before = logits_of(model, tokens).argmax(axis=1)
    setattr(model.config if module_path == "config" else model.model.get_submodule(module_path), attribute, neutral)
    assert (logits_of(model, tokens).argmax(axis=1) != before).any()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["gemma2", "gpt_oss", "glm4_moe"])
def test_narrow_types_stay_close_to_float32(folder_of, name, dtype):
    tokens = random_tokens(16, seed=1)
    exact = logits_of(transformers_model(folder_of(name)), tokens)
    narrow = load(folder_of(name), dtype=dtype, runner="reference").engine.runner.step(
        [Chunk(tokens, 0, [0], outputs=len(tokens))]
    )
    # The median, as rounding sends the odd token to another expert.
    assert np.median(np.linalg.norm(narrow - exact, axis=1) / np.linalg.norm(exact, axis=1)) < 0.05


def test_the_weights_for_images_are_neither_read_nor_counted(folder_of, tmp_path):
    folder = shutil.copytree(folder_of("gemma3"), tmp_path / "model")
    text = {name: each for name, each in load_file(folder / "model.safetensors").items() if "language_model" in name}
    save_file({name: each.clone() for name, each in text.items()}, tmp_path / "text")
    (tmp_path / "text").replace(folder / "model.safetensors")
    assert len(Rig(load(folder)).generate([1], 3).ids) == 3
    assert Architecture.read(ModelFiles(str(folder))).total_weights == sum(each.numel() for each in text.values())


@pytest.mark.parametrize(
    ("name", "copies", "cached_numbers"),
    [
        ("qwen3_moe", 0, 2 * 2 * 2 * 32),
        ("granitemoe", 272 * 64, 2 * 2 * 2 * 16),  # the head is a packed copy of the embedding
        ("gemma4", 272 * 64, 2 * 2 * (32 + 64)),  # two layers of four store keys, in heads of two sizes
    ],
)
def test_memory_is_sized_from_the_config(folder_of, name, copies, cached_numbers):
    architecture = Architecture.read(ModelFiles(str(folder_of(name))))
    weights = sum(each.numel() for each in transformers_model(folder_of(name)).parameters())
    precision = Precision(torch.bfloat16, torch.bfloat16)
    assert weight_bytes(architecture, precision, torch.device("cpu")) == 2 * (weights + copies)
    assert weight_bytes(architecture, precision, torch.device("cuda")) == 2 * weights
    assert architecture.cache_bytes_per_token(torch.bfloat16) == 2 * cached_numbers


def test_a_tuned_runner_refuses_another_family(folder_of):
    with pytest.raises(StartupError, match="type 'glm4'"):
        load(folder_of("glm4"), runner="native")


def test_the_layout_names_a_weight_that_it_has_no_place_for(folder_of, monkeypatch):
    monkeypatch.setitem(layout._FAMILIES, "gemma2", layout._FAMILIES["gemma"])
    with pytest.raises(UnsupportedModelError, match="pre_feedforward_layernorm"):
        layout.Layout.of(Architecture.read(ModelFiles(str(folder_of("gemma2")))))


@pytest.mark.parametrize("name", ["gemma2", "gemma3", "granite", "granitemoe"])
def test_a_runner_of_llama_s_layers_refuses_what_it_lacks(folder_of, name):
    with pytest.raises(UnsuitedError, match="it lacks the"):
        require_support(
            Architecture.read(ModelFiles(str(folder_of(name)))), {layout.RMS_NORM, layout.DENSE, layout.SILU}
        )


def refusal(source):
    with pytest.raises(UnsupportedModelError) as caught:
        load(source)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"model_type": "qwen3_5"}, "layers of the kind 'linear_attention'"),
        ({"model_type": "lfm2", "num_hidden_layers": 2, "full_attn_idxs": [1]}, "layers of the kind 'conv'"),
        ({"model_type": "bamba", "time_step_limit": [0.0, {"__float__": "Infinity"}]}, "'linear_attention'"),
        ({"model_type": "llama4"}, "layers of the kind 'chunked_attention'"),
        ({"model_type": "qwen2", "quantization_config": {"quant_method": "awq"}}, "quantised (awq)"),
        ({"model_type": "gemma3", "text_config": {"quantization_config": {"quant_method": "fp8"}}}, "quantised (fp8)"),
        ({"model_type": "t5", "is_encoder_decoder": True}, "an encoder-decoder"),
        ({"model_type": "bart"}, "an encoder-decoder"),
        ({"model_type": "bert", "num_hidden_layers": 1}, "not simply causal"),
        (
            {"model_type": "gemma3_text", "num_hidden_layers": 1, "use_bidirectional_attention": True},
            "not simply causal",
        ),
    ],
)
def test_a_model_for_vllm_is_refused_from_its_config_with_the_commands(tmp_path, config, reason):
    (tmp_path / "config.json").write_text(json.dumps(config))
    message = refusal(tmp_path)
    assert reason in message
    assert f"`vllm serve {tmp_path} " in message
    assert f"`mortise serve {tmp_path} --vllm-url http://127.0.0.1:8001`" in message


def test_a_gguf_file_or_folder_is_sent_to_llama_cpp(tmp_path):
    for name in ("mmproj.gguf", "q4.gguf"):
        (tmp_path / name).write_bytes(b"GGUF")
    command = f"`llama-server -m {tmp_path / 'q4.gguf'} --jinja"
    assert command in refusal(tmp_path / "q4.gguf")
    assert command in refusal(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    assert command in refusal(tmp_path)
    assert "--upstream http://127.0.0.1:8001/v1 --provider llamacpp" in refusal(tmp_path)


def test_chatglm_is_sent_to_its_other_repository(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "chatglm"}')
    assert "glm-4-9b-chat-hf" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("part", "change", "reason"),
    [
        (
            "LlamaAttention",
            lambda forward: lambda self, **given: forward(self, **given, alibi_slopes=torch.ones(4)),
            "takes the argument 'alibi_slopes'",
        ),
        (
            "LlamaMLP",
            lambda forward: lambda self, rows: forward(self, rows + rows.cumsum(dim=1)),
            "outside of attention",
        ),
        (
            "LlamaRotaryEmbedding",
            lambda forward: lambda self, rows, position_ids: forward(self, rows, torch.arange(rows.shape[1])[None]),
            "outside of attention",
        ),
    ],
)
def test_what_a_future_family_may_do_is_refused_rather_than_dropped(tiny_folder, monkeypatch, part, change, reason):
    module = getattr(modeling_llama, part)
    monkeypatch.setattr(module, "forward", change(module.forward))
    assert reason in refusal(tiny_folder)


@pytest.mark.parametrize("spelling", ["rope_type", "type"])
def test_yarn_lengthens_the_context(tiny_folder, tmp_path, spelling):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    del config["rope_parameters"]
    (folder / "config.json").write_text(json.dumps(config))
    edit_json(
        folder / "config.json", rope_scaling={spelling: "yarn", "factor": 4, "original_max_position_embeddings": 1024}
    )
    assert load(folder).engine.context_length == 4096
