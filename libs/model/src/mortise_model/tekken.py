"""Reads Mistral's `tekken.json`: its tokenizer, and the chat template of a model that is published without one.

Mistral keeps the prompt's layout in its own library, by the tokenizer's version. The gateway has version 3's template.
"""

from collections.abc import Mapping
from string import Template
from typing import Any

from mortise_model.ranked_tokenizers import AddedToken, piece_of, write_tokenizer

TEKKEN = "tekken.json"
TEKKEN_SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

# The first control tokens of a `tekken.json` that is too old to list them.
_V3_CONTROLS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    "[SUFFIX]",
)
_V7_CONTROLS = (*_V3_CONTROLS, "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]")

_CONVERSATION = Template("""\
{%- set tools_turn = namespace(index=0) -%}
{%- for message in messages -%}
  {%- if message.role == "user" and $takes_tools -%}{%- set tools_turn.index = loop.index -%}{%- endif -%}
{%- endfor -%}
{{- "<s>" -}}
{%- for message in messages -%}
  {%- if message.role == "system" -%}
    {{- "[SYSTEM_PROMPT]" ~ message.content ~ "[/SYSTEM_PROMPT]" -}}
  {%- elif message.role == "user" -%}
    {{- "[AVAILABLE_TOOLS]" ~ (tools | tojson) ~ "[/AVAILABLE_TOOLS]" if tools and loop.index == tools_turn.index -}}
    {{- "[INST]" ~ message.content ~ "[/INST]" -}}
  {%- elif message.role == "tool" -%}
    {{- "[TOOL_RESULTS]" ~ $result ~ "[/TOOL_RESULTS]" -}}
  {%- else -%}
    {{- message.content.rstrip(" ") -}}
    {%- for call in message.tool_calls or [] -%}{{- $call -}}{%- endfor -%}
    {{- "</s>" -}}
  {%- endif -%}
{%- endfor -%}
""")
_V7 = {
    "takes_tools": "true",
    "result": 'message.tool_call_id ~ "[TOOL_CONTENT]" ~ message.content',
    "call": '("[TOOL_CALLS][" if loop.first else ", ") ~ dict(call.function, id=call.id) | tojson ~ ("]" if loop.last)',
}
_NAME, _ARGUMENTS = '"[TOOL_CALLS]" ~ call.function.name', '"[ARGS]" ~ call.function.arguments | tojson'
_LAYOUTS = {
    "v7": _V7,
    "v11": _V7 | {"call": f'{_NAME} ~ "[CALL_ID]" ~ call.id ~ {_ARGUMENTS}'},
    # The tools go with the first user message, and no longer with the last.
    "v13": {"takes_tools": "not tools_turn.index", "result": "message.content", "call": f"{_NAME} ~ {_ARGUMENTS}"},
}


def from_tekken(tekken: Mapping[str, Any]) -> str:
    """Returns the text of a `tokenizer.json` with the same tokens."""
    config = tekken["config"]
    reserved = config["default_num_special_tokens"]
    listed = {entry["rank"]: entry["token_str"] for entry in tekken.get("special_tokens") or ()}
    early = _V3_CONTROLS if config.get("version") == "v3" else _V7_CONTROLS
    names = listed or dict(enumerate(early))
    added = [AddedToken(token, names.get(token, f"<SPECIAL_{token}>"), special=True) for token in range(reserved)]
    used = tekken["vocab"][: config["default_vocab_size"] - reserved]
    ids = {piece_of(entry["token_bytes"]): entry["rank"] + reserved for entry in used}
    return write_tokenizer(ids, added, config["pattern"], start=TEKKEN_SPECIAL_TOKENS["bos_token"])


def template_for(tekken: Mapping[str, Any]) -> str:
    """Returns the template for the tokenizer's version, or nothing."""
    layout = _LAYOUTS.get(str(tekken.get("config", {}).get("version")))
    return _CONVERSATION.substitute(layout) if layout else ""
