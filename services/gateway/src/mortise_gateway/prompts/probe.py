"""Finds out what a chat template can do by trying it, because templates drop what they do not know without a word."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mortise_gateway.core.request import Effort
from mortise_gateway.prompts.chat_template import ChatTemplate, WireMessage
from mortise_gateway.prompts.jinja import RenderError
from mortise_gateway.prompts.learning.samples import CALL_ID, FIRST, SAMPLE_TOOLS, CallStyle, turn_with
from mortise_gateway.prompts.thoughts import EFFORTS, REASONING_FIELDS, switches_for
from mortise_gateway.tool_formats.format import ToolFormat

_TEXT, _PARSED, _THOUGHT = "probe_text", "probe_text_parsed", "probe_thought"
_USUAL_EFFORTS: tuple[Effort, ...] = ("low", "medium", "high")
_ARGUMENTS = {"probe_key": "probe_value"}
_USER: WireMessage = {"role": "user", "content": "Hello"}
_ASSISTANT: WireMessage = {"role": "assistant", "content": "Hello"}


@dataclass(frozen=True)
class TemplateCapabilities:
    """What a chat template can render."""

    system_role: bool
    late_system_role: bool
    repeated_roles: bool
    # What the template renders in the way of the tool format in use. The gateway writes the rest itself.
    tools: bool = False
    calls: bool = False
    parallel_calls: bool = False
    results: bool = False
    # Past arguments are wanted as JSON text rather than as a mapping.
    textual_arguments: bool = False
    # It reads a result's `value`, which is the result parsed as JSON.
    parsed_results: bool = False
    # Where it looks for a past message's thinking, and whether a turn with calls may have text beside that.
    reasoning_field: str = REASONING_FIELDS[0]
    text_beside_reasoning: bool = True
    # The values that it knows for `reasoning_effort`.
    efforts: tuple[Effort, ...] = ()


class Probe:
    """Tries conversations on a template. It raises RenderError for one that cannot render even a user message."""

    def __init__(self, template: ChatTemplate, source: str) -> None:
        self.template = template
        self._source = source
        if not self._try([_USER]):
            self.template = replace(template, no_tools=())
        if _TEXT not in self._try([_says("user")]):
            plain, self.template = self.template, replace(template, needs_parts=True)
            self.template = self.template if _TEXT in self._try([_says("user")]) else plain
        self.opening = self.template.render([_USER])
        # Some of Mistral's put the id between a call's name and its arguments.
        self._rounds = {
            textual: self._try(_tool_round([FIRST], textual=textual)).replace(f"[CALL_ID]{CALL_ID}", "")
            for textual in (False, True)
        }

    def writes_calls_in(self, tool_format: ToolFormat) -> bool:
        return any(tool_format.is_written_in(text, FIRST, _ARGUMENTS) for text in self._rounds.values())

    def writes_images(self, control_tokens: Collection[str]) -> bool:
        """Whether the template puts a control token in an image's place, and keeps the text beside it."""
        parts = [{"type": "image"}, {"type": "text", "text": _TEXT}]
        shown, plain = self._try([{"role": "user", "content": parts}]), self._try([_says("user")])
        return _TEXT in shown and any(shown.count(token) > plain.count(token) for token in control_tokens)

    def capabilities(self, tool_format: ToolFormat, learned: CallStyle | None) -> TemplateCapabilities:
        """Tries the template with a format. If that was `learned` from it, it is known to write calls so."""
        if learned:
            calls, textual = True, learned.textual_arguments
        else:
            calls = self.writes_calls_in(tool_format)
            textual = calls and not tool_format.is_written_in(self._rounds[False], FIRST, _ARGUMENTS)
        user, turn, result = _tool_round([FIRST], textual=textual)
        result["role"] = tool_format.result_role
        thinking = (name for name in REASONING_FIELDS if _THOUGHT in self._try([user, turn | {name: _THOUGHT}, result]))
        field = next(thinking, REASONING_FIELDS[0])
        drops_calls = not any("probe_value" in text for text in self._rounds.values())
        # A template's description of tools must not teach the model another format than the grammar holds it to.
        teaches_format = calls or (drops_calls and shows_signs(tool_format, self._source))
        tools = teaches_format and FIRST in self._try([_USER], SAMPLE_TOOLS[:1])
        two_calls = self._try(_tool_round([FIRST, "other"], textual=textual))
        beside_reasoning = self._try([user, turn | {field: _THOUGHT, "content": _TEXT}, result])
        return TemplateCapabilities(
            system_role=_TEXT in self._try([_says("system"), _USER]),
            late_system_role=_TEXT in self._try([_USER, _ASSISTANT, _says("system"), _USER]),
            repeated_roles=_TEXT in self._try([_says("user"), _USER]),
            tools=tools,
            calls=calls,
            parallel_calls=calls and two_calls.count("probe_value") == 2,
            results=(calls or tools) and _TEXT in self._try([user, turn, result]),
            textual_arguments=textual,
            parsed_results=_PARSED in self._rounds[textual],
            reasoning_field=field,
            text_beside_reasoning=not calls or bool(beside_reasoning),
            efforts=self._efforts,
        )

    def before_answer(self, as_tokenised: Callable[[str], str]) -> str:
        """Returns the whitespace between a prompt and a past answer, which the model has learnt to write too."""
        opening, whole = as_tokenised(self.opening), as_tokenised(self._try([_USER, _says("assistant"), _USER]))
        gap = whole.removeprefix(opening).partition(_TEXT)[0]
        return gap if gap.isspace() else ""

    def with_effort(self, effort: Effort) -> str:
        """Returns a prompt with thinking switched on or off, if the template has such a switch."""
        return self._try([_USER], switches=switches_for(effort, self._efforts))

    @cached_property
    def _efforts(self) -> tuple[Effort, ...]:
        """Finds the efforts that the template names and takes. One that names only its default gets the usual ones."""
        if "reasoning_effort" not in self._source:
            return ()
        named = [effort for effort in EFFORTS if re.search(f"[\"']{effort}[\"']", self._source)]
        tried = named if len(named) > 1 else _USUAL_EFFORTS
        return tuple(effort for effort in tried if self._try([_USER], switches={"reasoning_effort": effort}))

    def _try(
        self, messages: list[WireMessage], tools: list[Any] | None = None, switches: Mapping[str, object] | None = None
    ) -> str:
        try:
            return self.template.render(messages, tools, switches)
        except RenderError:
            return ""


def detect_format(
    formats: Collection[ToolFormat], probe: Probe | None, source: str, control_tokens: Collection[str]
) -> ToolFormat | None:
    """Finds the format by how the template writes a call, or by its text. Tokens come last: fine-tunes keep them."""
    found = [tool_format for tool_format in formats if probe and probe.writes_calls_in(tool_format)]
    for evidence in (source, "\n".join([source, *control_tokens])):
        found += [tool_format for tool_format in formats if shows_signs(tool_format, evidence)]
    return found[0] if found else None


def shows_signs(tool_format: ToolFormat, evidence: str) -> bool:
    return bool(tool_format.signs) and all(sign in evidence for sign in tool_format.signs)


def _says(role: str) -> WireMessage:
    return {"role": role, "content": _TEXT}


def _tool_round(names: list[str], *, textual: bool) -> list[WireMessage]:
    turn = turn_with([(name, _ARGUMENTS) for name in names], CallStyle(textual))
    results = [_says("tool") | {"value": _PARSED, "tool_call_id": CALL_ID, "name": name} for name in names]
    return [_USER, turn, *results]
