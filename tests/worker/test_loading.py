import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from mortise_common.errors import ModelNotFoundError, NotEnoughMemoryError, StartupError, UnsupportedModelError
from mortise_worker import host
from mortise_worker.memory import count_pages
from tests.worker.support import END, TEMPLATE, Rig, edit_json, load

GIB = 2**30
NORM = "model.norm.weight"


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


def edit_weights(folder, change):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(weights)
    save_file(weights, folder / "model.safetensors")


def configured(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def without(name):
    return lambda folder: (folder / name).unlink()


def garbled(name):
    return lambda folder: (folder / name).write_text("{not this")


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (shutil.rmtree, ModelNotFoundError, "not a folder"),
        (without("config.json"), ModelNotFoundError, "no config.json"),
        (without("model.safetensors"), ModelNotFoundError, "only safetensors"),
        (without("tokenizer.json"), UnsupportedModelError, "no tokenizer.json"),
        (garbled("config.json"), UnsupportedModelError, "cannot read config.json"),
        (garbled("tokenizer.json"), UnsupportedModelError, "cannot read tokenizer.json"),
        (garbled("model.safetensors"), UnsupportedModelError, "cannot read .*model.safetensors"),
        (configured(model_type="novel"), UnsupportedModelError, "no decoder of type 'novel'"),
        (configured(model_type=None), UnsupportedModelError, "no model_type"),
        (configured(quantization_config={"quant_method": "awq"}), UnsupportedModelError, "quantised"),
        (configured(hidden_size="wide"), UnsupportedModelError, "config.json .* not valid"),
        (configured(hidden_act="novel"), UnsupportedModelError, "novel"),
        (configured(intermediate_size=32), UnsupportedModelError, "shape"),
        (configured(num_hidden_layers=10**7), UnsupportedModelError, "more than 1024 layers"),
        (configured(hidden_size=2**19, intermediate_size=2**21), NotEnoughMemoryError, "needs .* GiB .* is free"),
        (lambda folder: edit_weights(folder, lambda all: all.pop(NORM)), UnsupportedModelError, f"lack {NORM}"),
        (
            lambda folder: edit_weights(folder, lambda all: all.update({NORM: all[NORM].to(torch.int8)})),
            UnsupportedModelError,
            "quantised",
        ),
    ],
)
def test_a_bad_model_is_refused_in_one_line(folder, damage, error, message):
    damage(folder)
    with pytest.raises(error, match=message) as caught:
        load(folder)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"device": "abacus"}, StartupError, "device 'abacus'"),
        ({"device": "cuda:99"}, StartupError, "device 'cuda:99'"),
        ({"context_length": 2000}, StartupError, "2000.*at most 1024"),
        ({"kv_cache_size": 100}, StartupError, "one page"),
        ({"kv_cache_size": 2**50}, NotEnoughMemoryError, "KV cache"),
    ],
)
def test_a_bad_setting_is_refused(tiny_folder, settings, error, message):
    with pytest.raises(error, match=message):
        load(tiny_folder, **settings)


def test_a_tokenizer_that_grammars_cannot_use_is_refused_before_the_weights_are_sought(folder):
    edit_json(folder / "tokenizer.json", pre_tokenizer={"type": "Whitespace"}, decoder=None)
    (folder / "model.safetensors").unlink()
    with pytest.raises(UnsupportedModelError, match="neither byte-level nor SentencePiece"):
        load(folder)


def test_code_that_a_model_brings_is_not_run(folder, tiny):
    (folder / "custom.py").write_text("raise SystemExit('remote code ran')")
    edit_json(folder / "config.json", auto_map={"AutoConfig": "custom.Config", "AutoModel": "custom.Model"})
    assert Rig(load(folder)).generate([1], 5).ids == Rig(tiny).generate([1], 5).ids


def test_the_context_is_cut_to_the_cache_and_the_log_says_so(tiny_folder, caplog):
    assert load(tiny_folder, kv_cache_size=100 * 1024).engine.context_length == 96
    assert "from 1024 tokens to the 96" in caplog.text


def test_end_tokens_come_from_all_three_files(folder):
    edit_json(folder / "config.json", eos_token_id=3)
    edit_json(folder / "generation_config.json", eos_token_id=[4, 5])
    edit_json(folder / "tokenizer_config.json", eos_token={"content": "<|end|>"}, bos_token=None, add_bos_token=True)
    tokens = load(folder).tokens
    assert tokens.token_set.ends == {3, 4, 5, END}
    assert tokens.special_tokens == {"eos_token": "<|end|>"}


def test_the_chat_template_is_found_in_each_of_its_places(folder):
    assert load(folder).tokens.chat_template == TEMPLATE
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    edit_json(folder / "tokenizer_config.json", chat_template=named)
    assert load(folder).tokens.chat_template == "plain"
    (folder / "chat_template.jinja").write_text("own file")
    assert load(folder).tokens.chat_template == "own file"


@pytest.mark.parametrize(
    ("free", "token_bytes", "context_length", "on_host", "tokens"),
    [
        (100 * GIB, 2**15, 128, True, 128 * 64),  # all that a full batch can use
        (100 * GIB, 2**15, 8192, True, 32768),
        (100 * GIB, 2**18, 8192, True, 16384),  # 4 GiB
        (100 * GIB, 2**18, 65536, True, 65536),  # one whole context
        (GIB + 192 * 2**20, 2**18, 8192, True, 2048),  # half of what is left
        (10 * GIB + 192 * 2**20, 2**18, 8192, False, 36864),  # nine tenths
    ],
)
def test_the_default_cache_suits_the_model_and_the_memory(free, token_bytes, context_length, on_host, tokens):
    sizes = {"free": free, "weight_bytes": 0, "token_bytes": token_bytes, "context_length": context_length}
    assert count_pages(**sizes, max_batch_size=64, requested=None, on_host=on_host) == tokens // 16


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/container",
            {
                "pod/cpu.max": "150000 100000",
                "pod/container/cpu.max": "max 100000",
                "pod/memory.max": "1000",
                "pod/memory.current": "700",
                "pod/memory.stat": "anon 400\nactive_file 100\ninactive_file 200",
                "pod/container/memory.max": "max",
            },
        ),
        (
            "4:memory:/not/mounted\n3:cpu,cpuacct:/not/mounted",
            {
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000",
                "memory/memory.usage_in_bytes": "700",
                "memory/memory.stat": "total_inactive_file 300",
            },
        ),
    ],
)
def test_container_limits_are_respected(tmp_path, membership, files):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert host.usable_cores(tmp_path, tmp_path / "membership") == 1
    assert host.free_memory(tmp_path, tmp_path / "membership") == 600


def test_the_engine_imports_without_grpc():
    code = "import json, sys, mortise_worker.loading, mortise_worker.engine.loop; print(json.dumps(list(sys.modules)))"
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    # A grammar's text is a protobuf message, but the engine knows nothing of the worker's calls.
    assert not {"grpc", "mortise_proto.v2.worker_pb2"} & set(modules)
