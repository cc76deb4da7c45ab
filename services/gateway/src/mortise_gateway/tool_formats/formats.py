"""The tool formats. To add one, describe it here, list it in FORMATS and name it in the ModelDeployment's spec."""
# ruff: noqa: RUF001 - DeepSeek spells its markers with fullwidth bars

from collections.abc import Collection

from mortise_gateway.tool_formats.format import OwnTemplate, ToolFormat
from mortise_gateway.tool_formats.notations import PYTHON, TAGS

_NAMED_JSON = '{"name": "$name", "arguments": $arguments}'
_TAGS = ("<tool_call>", "</tool_call>")

QWEN3_CODER = ToolFormat(
    name="qwen3-coder",
    call="<tool_call>\n<function=$name>\n$arguments</function>\n</tool_call>",
    separator="\n",
    markers=_TAGS,
    trigger="<tool_call>",
    notation=TAGS,
    signs=("<tool_call>", "<function="),
)
HERMES = ToolFormat(
    name="hermes",
    call=f"<tool_call>\n{_NAMED_JSON}\n</tool_call>",
    separator="\n",
    markers=_TAGS,
    trigger="<tool_call>",
    signs=("<tool_call>",),
    unless=("<arg_key>",),
)
SMOLLM2 = ToolFormat(
    name="smollm2",
    opening="<tool_call>[",
    call=_NAMED_JSON,
    separator=", ",
    closing="]</tool_call>",
    markers=_TAGS,
    trigger="<tool_call>",
    decline="<tool_call>[]",
    prompt="smollm2_tools",
    result="$name returned: $result",
    after_results="\n\nUse this to answer me.",
    signs=("named SmolLM",),
)
MISTRAL_ARGS = ToolFormat(
    name="mistral-args",
    call="[TOOL_CALLS]$name[ARGS]$arguments",
    separator="",
    markers=("[TOOL_CALLS]", "[ARGS]"),
    trigger="[TOOL_CALLS]",
    signs=("[TOOL_CALLS]", "[ARGS]"),
)
MISTRAL = ToolFormat(
    name="mistral",
    opening="[TOOL_CALLS]$space[",
    call=_NAMED_JSON,
    separator=", ",
    closing="]",
    markers=("[TOOL_CALLS]",),
    trigger="[TOOL_CALLS]",
    # The published templates lose the system prompt once a tool has answered.
    own_template=OwnTemplate("mistral_chat", frozenset({"[INST]", "[TOOL_RESULTS]"}), frozenset({"[SYSTEM_PROMPT]"})),
    signs=("[TOOL_CALLS]",),
)
DEEPSEEK = ToolFormat(
    name="deepseek",
    opening="<｜tool▁calls▁begin｜>",
    call="<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$arguments<｜tool▁call▁end｜>",
    separator="",
    closing="<｜tool▁calls▁end｜>",
    markers=(
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁call▁begin｜>",
        "<｜tool▁sep｜>",
        "<｜tool▁call▁end｜>",
        "<｜tool▁calls▁end｜>",
    ),
    trigger="<｜tool▁calls▁begin｜>",
    signs=("<｜tool▁calls▁begin｜>",),
)
PYTHONIC = ToolFormat(
    name="pythonic",
    opening="[",
    call="$name($arguments)",
    separator=", ",
    closing="]",
    markers=("<|python_start|>",),
    preamble="<|python_start|>",
    notation=PYTHON,
    signs=("<|python_start|>",),
)
LLAMA3 = ToolFormat(
    name="llama3",
    call='{"name": "$name", "parameters": $arguments}',
    markers=("<|python_tag|>",),
    preamble="<|python_tag|>",
    signs=("<|start_header_id|>", "<|eot_id|>"),
)
GLM4 = ToolFormat(
    name="glm4",
    call="$name\n$arguments",
    before_answer="\n",
    # The published templates take tools and calls in fields of their own.
    own_template=OwnTemplate("glm4_chat", frozenset({"[gMASK]", "<sop>", "<|observation|>"})),
    signs=("[gMASK]",),
    unless=("<arg_key>",),
)
REACT = ToolFormat(
    name="react",
    call="Action: $name\nAction Input: $arguments",
    separator="\n",
    trigger="Action:",
    result="Observation: $result",
    signs=("Action Input:",),
)
GENERIC = ToolFormat(
    name="generic",
    call=f"<tool_call>{_NAMED_JSON}</tool_call>",
    separator="\n",
    markers=_TAGS,
    trigger="<tool_call>",
    after_results="\n\nUse this to answer me.",
)

# In the order of detection: where one format's signs include another's, it comes first.
FORMATS = {
    form.name: form
    for form in (QWEN3_CODER, HERMES, SMOLLM2, MISTRAL_ARGS, MISTRAL, DEEPSEEK, PYTHONIC, LLAMA3, GLM4, REACT, GENERIC)
} | {"default": REACT}


def detect_format(chat_template: str, control_tokens: Collection[str]) -> ToolFormat:
    """The template decides before the tokens do, because a fine-tune keeps the tokens of its base model."""
    for evidence in (chat_template, "\n".join([chat_template, *control_tokens])):
        for form in FORMATS.values():
            shown = form.signs and all(sign in evidence for sign in form.signs)
            if shown and not any(sign in evidence for sign in form.unless):
                return form
    return GENERIC
