"""Has a chat template render turns of the assistant, and cuts out of each what the model itself would write."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from mortise_gateway.prompts.chat_template import ChatTemplate, WireMessage
from mortise_gateway.prompts.jinja import RenderError
from mortise_gateway.prompts.thoughts import ThoughtStyle

ANSWER, FIRST, SECOND, CALL_ID = "probe_answer", "probe_tool", "probe_tool_two", "probeCall"
TAG = re.compile(r"<[^<>]+>|\[/?[A-Z_ ]{3,}\]")
_QUESTION = "probe_question"
_ATOM = re.compile(rf"{TAG.pattern}|\$?\w+|.", re.DOTALL)
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}, "required": []}
SAMPLE_TOOLS = [
    {"type": "function", "function": {"name": name, "description": "A tool", "parameters": _PARAMETERS}}
    for name in (FIRST, SECOND)
]

Call = tuple[str, dict[str, Any]]


class CallStyle(NamedTuple):
    """How a template wants to be given past calls."""

    textual_arguments: bool = False
    # The layout of an id, if it has one.
    call_id: str = ""


@dataclass(frozen=True)
class Samples:
    """Each text is as the tokenizer would give it back. One that the template refuses to render is empty."""

    template: ChatTemplate
    as_tokenised: Callable[[str], str]
    end_tokens: Collection[str]
    thought: ThoughtStyle | None = None

    @cached_property
    def prompt(self) -> str:
        """Returns the prompt, from the end of the user's text."""
        return self.render(prompt=True)

    def render(self, *turns: WireMessage, prompt: bool = False) -> str:
        """Returns all that follows the user's text."""
        messages = [{"role": "user", "content": _QUESTION}, *turns]
        for tools in (SAMPLE_TOOLS, None):
            try:
                text = self.template.render(messages, tools, add_generation_prompt=prompt)
            except RenderError:
                continue
            return self.as_tokenised(text.rpartition(_QUESTION)[2])
        return ""

    def reply(self, turn: WireMessage, last_word: str) -> str:
        """Returns a turn without its header, an empty thought, or the end of the turn, which follows `last_word`."""
        text = self.render(turn)
        text = text[len(shared_start(self.header, text)) :]
        text = self.thought.without_empty(text) if self.thought else text
        if (start := text.rfind(last_word)) < 0:
            return ""
        ends = [found for token in self.end_tokens if (found := text.find(token, start)) >= 0]
        if ends:
            return text[: min(ends)]
        after = self._after_answer
        return text.removesuffix(after if text.endswith(after) else after.lstrip())

    def calls(self, calls: Sequence[Call], style: CallStyle, content: str = "") -> str:
        """Returns a reply with these calls. Some templates write an empty text as a message, and others print None."""
        turns = [turn_with(calls, style, text) for text in ([content] if content else ["", None])]
        return min(filter(None, (self.reply(turn, calls[-1][0]) for turn in turns)), key=len, default="")

    @cached_property
    def header(self) -> str:
        """Returns the prompt without any thought that it opens, or opens and closes."""
        if not (thought := self.thought):
            return self.prompt
        opening, closing = re.escape(thought.opening), re.escape(thought.closing)
        return re.sub(rf"(?:{opening}\s*(?:{closing})?|{closing})\s*\Z", "", self.prompt)

    @cached_property
    def _after_answer(self) -> str:
        return self.render({"role": "assistant", "content": ANSWER}).partition(ANSWER)[2]


def turn_with(calls: Sequence[Call], style: CallStyle, content: str | None = "") -> WireMessage:
    def written(index: int, name: str, arguments: dict[str, Any]) -> WireMessage:
        given = json.dumps(arguments, ensure_ascii=False) if style.textual_arguments else arguments
        call_id = style.call_id.replace("$index", str(index)).replace("$name", name) or CALL_ID
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": given}}

    return {"role": "assistant", "content": content, "tool_calls": [written(n, *call) for n, call in enumerate(calls)]}


def shared_start(first: str, second: str) -> str:
    """Returns what both texts start with, in whole tags and words."""
    return "".join(_shared(_ATOM.findall(first), _ATOM.findall(second)))


def shared_end(first: str, second: str) -> str:
    return "".join(_shared(_ATOM.findall(first)[::-1], _ATOM.findall(second)[::-1])[::-1])


def _shared(first: list[str], second: list[str]) -> list[str]:
    return [atom for atom, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]
