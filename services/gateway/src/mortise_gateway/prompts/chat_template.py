"""A model's chat template, and what it turns out to be able to render."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jinja2 import Template

WireMessage = dict[str, Any]

_USER: WireMessage = {"role": "user", "content": "Hello"}
_TOOL = {"type": "function", "function": {"name": "probe_tool", "description": "", "parameters": {"properties": {}}}}
_CALL_ID = "probe1234"


class RenderError(Exception):
    """The template refused its input or broke on it."""


def render(template: Template, variables: Mapping[str, object]) -> str:
    try:
        return template.render(variables)
    except Exception as error:  # a template is a program, and can fail in any way
        raise RenderError(str(error) or type(error).__name__) from error


@dataclass(frozen=True)
class Abilities:
    """Templates drop what they do not know without a word, so each of these is found by trying."""

    system_role: bool
    late_system_role: bool
    repeated_roles: bool
    tools: bool
    calls: bool
    # Past arguments are wanted as JSON text rather than as a mapping.
    textual_arguments: bool
    parallel_calls: bool


class ChatTemplate:
    def __init__(self, template: Template, variables: Mapping[str, object]) -> None:
        self._template = template
        self._variables = variables
        self.render([_USER])  # one that cannot render even this is reported now, not on each request

        def said(role: str) -> WireMessage:
            return {"role": role, "content": "probe_text"}

        arguments = {"probe_key": "probe_value"}
        as_mapping = self._shows(["probe_value", "probe_result"], _tool_round(arguments, 1))
        as_text = self._shows(["probe_value", "probe_result"], _tool_round(json.dumps(arguments), 1))
        self.can = Abilities(
            system_role=self._shows(["probe_text"], [said("system"), _USER]),
            late_system_role=self._shows(
                ["probe_text"], [_USER, {**_USER, "role": "assistant"}, said("system"), _USER]
            ),
            repeated_roles=self._shows(["probe_text"], [said("user"), _USER]),
            tools=self._shows(["probe_tool"], [_USER], [_TOOL]),
            calls=as_mapping or as_text,
            textual_arguments=not as_mapping,
            parallel_calls=self._shows(["probe_1"], _tool_round(arguments if as_mapping else json.dumps(arguments), 2)),
        )

    def render(self, messages: list[WireMessage], tools: list[Any] | None = None, **more: object) -> str:
        variables = {**self._variables, "messages": messages, "tools": tools, "add_generation_prompt": True, **more}
        return render(self._template, variables)

    def _shows(self, texts: list[str], messages: list[WireMessage], tools: list[Any] | None = None) -> bool:
        try:
            rendered = self.render(messages, tools)
        except RenderError:
            return False
        return all(text in rendered for text in texts)


def _tool_round(arguments: object, count: int) -> list[WireMessage]:
    calls = [
        {"id": _CALL_ID, "type": "function", "function": {"name": f"probe_{number}", "arguments": arguments}}
        for number in range(count)
    ]
    result = {"role": "tool", "content": "probe_result", "tool_call_id": _CALL_ID, "name": "probe"}
    return [_USER, {"role": "assistant", "content": "", "tool_calls": calls}, *[result] * count]
