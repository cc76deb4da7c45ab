"""The named tool formats: for overrides, for templates that render no calls, and for what no template shows."""
# ruff: noqa: RUF001 - DeepSeek spells its markers with fullwidth bars

import re
from dataclasses import replace

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.api.tool_format import CustomToolFormat
from mortise_gateway.tool_formats.format import Frame, OwnTemplate, ToolFormat
from mortise_grammar.constraint import PYTHON, TAGS, Notation

# Kimi's templates write a past call's id, and nothing else of its name.
KIMI_CALL_ID = "functions.$name:$index"

_NAMED_JSON = '{"name": "$name", "arguments": $arguments}'
_ANY_PYTHON = replace(PYTHON, words="either", apostrophes=True)

HERMES = ToolFormat(
    name="hermes",
    call=f"<tool_call>\n{_NAMED_JSON}\n</tool_call>",
    separator="\n",
    trigger="<tool_call>",
    prompt="hermes_tools",
    signs=("<tool_call>",),
)
QWEN3_CODER = replace(
    HERMES,
    name="qwen3-coder",
    call="<tool_call>\n<function=$name>\n$arguments</function>\n</tool_call>",
    other_calls=("<function=$name>\n$arguments</function>\n</tool_call>",),
    other_triggers=("<function=",),
    notation=TAGS,
    signs=("<tool_call>", "<function="),
)
SMOLLM2 = ToolFormat(
    name="smollm2",
    opening="<tool_call>[",
    call=_NAMED_JSON,
    separator=", ",
    closing="]</tool_call>",
    trigger="<tool_call>",
    declines=("The query cannot be answered",),
    decline_threshold=0.02,
    prompt="smollm2_tools",
    result="$name returned: $result",
    nudge="Now explain the answer to me in a full sentence.",
    signs=("named SmolLM, trained by Hugging Face<|im_end|>",),
)
MISTRAL = ToolFormat(
    name="mistral",
    opening="[TOOL_CALLS]$space[",
    call=_NAMED_JSON,
    other_calls=('{"name": "$name", "arguments": $arguments, "id": "$id"}',),
    separator=", ",
    closing="]",
    trigger="[TOOL_CALLS]",
    # The published templates lose the system prompt once a tool has answered.
    own_template=OwnTemplate(
        "mistral_chat", "[INST]", frozenset({"[INST]", "[TOOL_RESULTS]"}), frozenset({"[SYSTEM_PROMPT]"})
    ),
    signs=("[TOOL_CALLS]",),
)
MISTRAL_ARGS = ToolFormat(
    name="mistral-args",
    call="[TOOL_CALLS]$name[ARGS]$arguments",
    other_calls=("[TOOL_CALLS]$name[CALL_ID]$id[ARGS]$arguments",),
    separator="",
    trigger="[TOOL_CALLS]",
    signs=("[TOOL_CALLS]", "[ARGS]"),
)
DEEPSEEK = ToolFormat(
    name="deepseek",
    opening="<｜tool▁calls▁begin｜>",
    call="<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$arguments<｜tool▁call▁end｜>",
    separator="",
    closing="<｜tool▁calls▁end｜>",
    trigger="<｜tool▁calls▁begin｜>",
    result="<｜tool▁output▁begin｜>$result<｜tool▁output▁end｜>",
    signs=("<｜tool▁calls▁begin｜>",),
)
DEEPSEEK_R1 = replace(
    DEEPSEEK,
    name="deepseek-r1",
    call="<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$arguments\n```<｜tool▁call▁end｜>",
    separator="\n",
    signs=(*DEEPSEEK.signs, "```json"),
)
PYTHONIC = ToolFormat(
    name="pythonic",
    opening="[",
    call="$name($arguments)",
    separator=", ",
    closing="]",
    notation=PYTHON,
    preamble="<|python_start|>",
    signs=("<|python_start|>",),
)
LLAMA3 = ToolFormat(
    name="llama3",
    call='{"name": "$name", "parameters": $arguments}',
    other_calls=(
        _NAMED_JSON,
        '{"type": "function", "name": "$name", "parameters": $arguments}',
        '{"type": "function", "name": "$name", "arguments": $arguments}',
    ),
    loose=True,
    preamble="<|python_tag|>",
    signs=("<|start_header_id|>", "<|eot_id|>"),
)
GLM4 = ToolFormat(
    name="glm4",
    call="$name\n$arguments",
    prompt="glm4_tools",
    # The published templates take tools and calls in fields of their own.
    own_template=OwnTemplate("glm4_chat", "[gMASK]", frozenset({"[gMASK]", "<sop>", "<|observation|>"})),
    signs=("[gMASK]",),
)
GRANITE = ToolFormat(
    name="granite",
    opening="<|tool_call|>[",
    other_openings=("<tool_call>[",),
    call=_NAMED_JSON,
    separator=", ",
    closing="]",
    loose=True,
    trigger="<|tool_call|>",
    other_triggers=("<tool_call>",),
    result_role="tool_response",
    signs=("<|start_of_role|>", "<|tool_call|>"),
)
HARMONY = ToolFormat(
    name="harmony",
    call=" to=functions.$name<|channel|>commentary json<|message|>$arguments<|call|>",
    other_calls=tuple(
        f"{header}{space}{kind}<|message|>$arguments<|call|>"
        for header in (" to=functions.$name<|channel|>commentary", "<|channel|>commentary to=functions.$name")
        for space, kind in ((" ", "<|constrain|>json"), ("", "<|constrain|>json"), (" ", "json"))
    ),
    answer_frame=Frame("<|channel|>final<|message|>", "<|end|>"),
    preface=Frame("<|channel|>commentary<|message|>", "<|end|><|start|>assistant"),
    signs=("<|channel|>", "<|message|>", "<|call|>"),
)
LFM2 = ToolFormat(
    name="lfm2",
    opening="<|tool_call_start|>[",
    call="$name($arguments)",
    separator=", ",
    closing="]<|tool_call_end|>",
    notation=_ANY_PYTHON,
    trigger="<|tool_call_start|>",
    signs=("<|tool_list_start|>",),
)
OLMO3 = ToolFormat(
    name="olmo3",
    opening="<function_calls>",
    call="$name($arguments)",
    separator="\n",
    closing="</function_calls>",
    notation=_ANY_PYTHON,
    trigger="<function_calls>",
    signs=("<function_calls>", "<functions>"),
)
REACT = ToolFormat(
    name="react",
    call="Action: $name\nAction Input: $arguments",
    separator="\n",
    trigger="Action:",
    prompt="react_tools",
    result="$result",
    signs=("Action Input:",),
)
GENERIC = ToolFormat(
    name="generic",
    call=f"<tool_call>{_NAMED_JSON}</tool_call>",
    separator="\n",
    trigger="<tool_call>",
)

# In the order of detection: where one format's signs include another's, it comes first.
FORMATS = {
    form.name: form
    for form in (
        QWEN3_CODER,
        HERMES,
        SMOLLM2,
        MISTRAL_ARGS,
        MISTRAL,
        DEEPSEEK_R1,
        DEEPSEEK,
        PYTHONIC,
        LLAMA3,
        GLM4,
        GRANITE,
        HARMONY,
        LFM2,
        OLMO3,
        REACT,
        GENERIC,
    )
}
# LLaMA-Factory's name for it.
ALIASES = {"default": REACT.name}


def chosen_format(spec: ModelDeploymentSpec) -> ToolFormat | None:
    """Returns the format that the ModelDeployment names or describes, if it does not leave that to the gateway."""
    if custom := spec.custom_tool_format:
        layout = custom.model_dump(exclude={"notation", "argument", "quote"}, exclude_none=True)
        return ToolFormat("custom", notation=_notation_of(custom), **layout)
    return FORMATS.get(ALIASES.get(spec.tool_format, spec.tool_format))


def _notation_of(custom: CustomToolFormat) -> Notation:
    if custom.argument:
        before_key, after_key, after_value = re.split(r"\$key|\$value", custom.argument)
        return Notation("tags", before_key, after_key, after_value)
    return _ANY_PYTHON if custom.notation == "python" else Notation(custom.notation, quote=custom.quote or "")
