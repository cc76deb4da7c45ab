"""Chat templates for the Mistral models that are published with `tekken.json` and no template.

Mistral keeps their layout in its own library, by the tokenizer's version. The gateway has a template for version 3.
"""

from string import Template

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


def template_for(version: object) -> str:
    """Returns the template for this version of the tokenizer, or nothing."""
    layout = _LAYOUTS.get(str(version))
    return _CONVERSATION.substitute(layout) if layout else ""
