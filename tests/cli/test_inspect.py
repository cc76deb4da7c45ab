"""`mortise inspect`, on folders that have no weights to read."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from mortise_cli.main import mortise
from mortise_common.errors import ModelNotFoundError, StartupError
from tests.support.processes import MODEL
from tests.support.tokenizers import byte_tokenizer
from tests.worker.support import TINY

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


@pytest.fixture
def folder_with(tmp_path):
    def save(template=TEMPLATE, weights="model.safetensors", **config):
        byte_tokenizer(["<|end|>", "<|im_start|>", "<think>", "</think>"]).save(str(tmp_path / "tokenizer.json"))
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|end|>", "chat_template": template}))
        (tmp_path / "config.json").write_text(json.dumps(TINY | {"model_type": "llama"} | config))
        (tmp_path / weights).write_bytes(bytes(3 * 1024))
        return tmp_path

    return save


def inspect(*arguments, status=0):
    """Returns the report's rows by their labels."""
    result = CliRunner().invoke(mortise, ["inspect", "--device", "cpu", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    rows = result.stdout.replace("\n" + " " * 14, "\0").splitlines()
    return {row[:14].strip(): row[14:].replace("\0", "\n") for row in rows}


def test_a_model_on_the_hub_is_described_without_its_weights(monkeypatch):
    monkeypatch.setattr("mortise_worker.model.checkpoint.Checkpoint.__init__", pytest.fail)
    rows = inspect(MODEL, "--dtype", "float32", "--runner", "reference")
    assert rows["Type"] == "llama, with 0.13B weights"
    assert (rows["Engine"], rows["Runner"]) == ("mortise", "the reference runner (cpu, float32)")
    # 30 layers of 3 key heads of 64.
    assert "45 KiB of KV cache a token, or 360 MiB for a full context" in rows["Memory"]
    assert (rows["Context"], rows["Reasoning"]) == ("8,192 tokens", "none")
    assert '"name": "get_weather"' in rows["Example call"]


def test_the_runner_the_format_and_the_markers_are_those_that_would_serve(folder_with):
    rows = inspect(folder_with(model_type="olmo2"), "--tool-format", "hermes", "--kv-cache-size", "64Ki")
    assert rows["Runner"].startswith("the reference runner")
    assert "does not know models of type 'olmo2'" in rows["Runner"]
    assert rows["Context"].startswith("1,024 tokens, which would be cut to the")
    assert rows["Tool format"].startswith("hermes")
    assert rows["Example call"].startswith('<tool_call>\n{"name": "get_weather"')
    assert rows["Reasoning"] == "between <think> and </think>"


def test_a_model_for_vllm_has_its_commands_and_its_format(folder_with):
    folder = folder_with(quantization_config={"quant_method": "awq"})
    rows = inspect(folder)
    assert rows["Engine"] == f"vllm: the worker cannot run {folder}, as it is quantised (awq)"
    assert [line.split()[:2] for line in rows["Commands"].splitlines()] == [["vllm", "serve"], ["mortise", "serve"]]
    assert rows["Memory"].startswith("3 KiB of weights")
    assert rows["Reasoning"] == "between <think> and </think>"


def test_a_gguf_model_is_for_an_upstream(folder_with):
    rows = inspect(folder_with(weights="q4.gguf"))
    assert rows["Engine"].startswith("upstream: ")
    assert rows["Commands"].startswith("llama-server -m ")


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"template": ""}, "cannot hold a conversation"),
        ({"template": "{% if %}"}, "a mistake on line 1"),
        ({"weights": "pytorch_model.bin"}, "only safetensors"),
        ({"hidden_size": 2**19, "intermediate_size": 2**21}, "not enough memory"),
        ({"hidden_size": "wide"}, "not valid"),
    ],
)
def test_what_would_not_work_is_a_problem(folder_with, changes, problem):
    assert problem in inspect(folder_with(**changes), status=1)["Problem"]


def test_a_missing_model_is_an_error(tmp_path):
    with pytest.raises(ModelNotFoundError, match="not a folder"):
        inspect(tmp_path / "absent")


def test_a_missing_extra_is_named(monkeypatch):
    for name in ("mortise_cli.inspection", "mortise_worker.loading"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(StartupError, match=r"torch is missing: .* \[all\] extra"):
        inspect(MODEL)


def test_the_help_imports_no_service():
    code = (
        "import sys; from mortise_cli.main import mortise; mortise(['-h'], standalone_mode=False); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "mortise_cli.commands.inspect" in modules
    assert not {"torch", "transformers", "mortise_worker", "mortise_cli.inspection"} & set(modules)
