"""Writes the manual's table of model families from what the code does: `python -m tests.docs.families`."""

import json
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_gateway.prompts.model import Model
from mortise_model.files import ModelFiles
from mortise_model.servicer import describe
from mortise_model.tokens import read_tokens
from mortise_worker.model.architecture import Architecture
from mortise_worker.model.refusals import OtherEngineError
from tests.docs.manual import ROOT
from tests.gateway.formats.support import model_of
from tests.gateway.formats.test_published_templates import model_with
from tests.support.chat_templates import published_templates
from tests.support.published import tokenizer_folder
from tests.worker.families import FAMILIES as OTHER_PARITY_TESTS
from tests.worker.support import ARCHITECTURES

PAGE = ROOT / "docs/models.md"
TABLE = re.compile(r"^\| Family \|.*\n(?:\|.*\n)+", re.MULTILINE)
WITH_PARITY_TEST = {name.partition("-")[0] for name in (*ARCHITECTURES, *OTHER_PARITY_TESTS)}
FP8 = {"quantization_config": {"quant_method": "fp8"}}


@dataclass(frozen=True)
class Family:
    name: str
    model_type: str
    # A template of `trl`, or else a stand-in of tests/gateway/formats/families.py. Without one, the tokenizer's own.
    template: str | None = None
    tokenizer: str | None = None
    has_run: bool = False
    # The fields of its published config.json that keep it off the worker.
    config: dict = field(default_factory=dict)


FAMILIES = [
    Family("SmolLM2", "llama", tokenizer="smollm2", has_run=True),
    Family("SmolLM3", "smollm3", tokenizer="smollm3", has_run=True),
    Family("Granite 3", "granitemoe", tokenizer="granite", has_run=True),
    Family("DeepSeek V3, R1", "deepseek_v3", "deepseekv3", config=FP8),
    Family("DeepSeek V3.1", "deepseek_v3", "deepseekv3_v5", config=FP8),
    Family("DeepSeek V3.2", "deepseek_v32", "deepseek-v3.2", config=FP8),
    Family("DeepSeek V4.1", "deepseek_v4", "deepseekv4_1_flash", config=FP8),
    Family("Gemma 2", "gemma2", "gemma"),
    Family("Gemma 3", "gemma3", "gemma3", "gemma3"),
    Family("Gemma 4", "gemma4", "gemma4"),
    Family("GLM-4", "glm4", "glm-4"),
    Family("GLM 4.5 to 4.7", "glm4_moe", "glm4moe"),
    Family("GLM 5", "glm_moe_dsa", "glm5"),
    Family("gpt-oss", "gpt_oss", "gptoss", "gpt-oss", config={"quantization_config": {"quant_method": "mxfp4"}}),
    Family("Kimi K2", "deepseek_v3", "kimi-k2", config=FP8),
    Family("LFM2", "lfm2", "lfm2_v2", config={"num_hidden_layers": 2, "full_attn_idxs": [1]}),
    Family("Llama 3", "llama", "llama3_1", "llama3.1"),
    Family("MiniMax M2", "minimax_m2", "minimax-m2", config=FP8),
    Family("Mistral 7B, Nemo", "mistral", "mistral-nemo", "mistral"),
    Family("Mistral Small 3.2", "mistral3", "mistral-small-3.2"),
    Family("Nemotron 3", "nemotron_h", "nemotron_3_nano"),
    Family("OLMo 3", "olmo3", "olmo3_instruct"),
    Family("Phi-3, Phi-4", "phi3", "phi4"),
    Family("Qwen 2.5", "qwen2", "qwen2_5"),
    Family("Qwen 3", "qwen3", "qwen3", "qwen3"),
    Family("Qwen3-Coder", "qwen3_moe", "qwen3_coder"),
    Family("Qwen 3.5 to 3.8", "qwen3_5", "qwen3_5_think"),
]


def engine_of(family):
    if family.model_type in WITH_PARITY_TEST and not family.config:
        return "`mortise`"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps({"model_type": family.model_type, **family.config}))
        try:
            Architecture.read(ModelFiles(folder))
        except OtherEngineError as refusal:
            return f"`{refusal.engine}`"
    raise AssertionError(f"the worker takes {family.name}, which has no parity test")


def format_of(family):
    if family.template in published_templates():
        model = model_with(published_templates()[family.template])
    elif family.template:
        model = model_of(family.template)
    else:
        files = ModelFiles(str(tokenizer_folder(family.tokenizer)))
        model = Model(describe(family.name, *read_tokens(files, None), 0), ModelDeploymentSpec(model=family.name))
    return f"`{model.tool_format.name}`"


def evidence_of(family):
    if family.has_run:
        return "Real weights"
    if family.tokenizer:
        return "Real tokenizer"
    return "Template" if family.template in published_templates() else "Stand-in"


def table():
    rows = [("Family", "Engine", "Tool format", "Tested with")]
    rows += [(each.name, engine_of(each), format_of(each), evidence_of(each)) for each in FAMILIES]
    head, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([head, "|---|---|---|---|\n", *body])


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text()))
