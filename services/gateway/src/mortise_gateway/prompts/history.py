"""Turns a conversation into the messages that one chat template can render without losing any of it."""

import hashlib
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count, groupby, takewhile
from operator import itemgetter
from string import Template
from typing import Any

from mortise_gateway.core import bounded_json
from mortise_gateway.core.request import Attachment, Message, PastCall
from mortise_gateway.prompts.chat_template import WireMessage
from mortise_gateway.prompts.probe import TemplateCapabilities
from mortise_gateway.tool_formats.format import ToolFormat
from mortise_gateway.tool_formats.notations import to_json

_PARAGRAPH = "\n\n"
# Holds an image's place in a turn's text until the turns are final.
_IMAGE = f"~{secrets.randbits(64)}^"


class History:
    """Writes messages for a template. Each of the client's strings passes through `protect` before markup is added."""

    def __init__(
        self,
        tool_format: ToolFormat,
        capabilities: TemplateCapabilities,
        protect: Callable[[Any], Any],
        image_part: Callable[[Attachment], WireMessage] = lambda _image: {"type": "image"},
    ) -> None:
        self._image_part = image_part
        self._images: list[Attachment] = []
        self._format = tool_format
        self._capabilities = capabilities
        self._protect = protect
        # For each of the client's ids, those that its calls have in the prompt. Some clients give all calls one id.
        self._ids: dict[str, list[str]] = {}
        self._calls = count()

    def messages(self, conversation: Sequence[Message], instructions: Sequence[str]) -> list[WireMessage]:
        """Returns the messages. `instructions` are the gateway's own, already protected, and join the system prompt."""
        conversation = _with_speakers(conversation)
        leading = list(takewhile(lambda message: message.role == "system", conversation))
        rest = conversation[len(leading) :]
        if self._format.separator is None or (self._capabilities.calls and not self._capabilities.parallel_calls):
            rest = _one_call_a_turn(rest)
        turns = list(self._turns(rest))
        if not self._capabilities.repeated_roles and (not turns or turns[0]["role"] != "user"):
            turns.insert(0, {"role": "user", "content": ""})  # where roles must alternate, the user's comes first
        if leading or instructions:
            system = _PARAGRAPH.join([*(self._protect(message.text) for message in leading), *instructions])
            turns.insert(0, {"role": "system" if self._capabilities.system_role else "user", "content": system})
        turns = turns if self._capabilities.repeated_roles else _merge_repeated_roles(turns)
        return list(map(self._with_image_parts, turns)) if self._images else turns

    def _content(self, message: Message) -> str:
        if not (images := message.attachments):
            return str(self._protect(message.text))
        self._images += images
        text = "".join(part if isinstance(part, str) else _IMAGE for part in message.parts)
        return _IMAGE.join(map(self._protect, text.split(_IMAGE)))

    def _with_image_parts(self, turn: WireMessage) -> WireMessage:
        first, *others = turn["content"].split(_IMAGE)
        parts = [_text_part(first)]
        for text in others:
            parts += [self._image_part(self._images.pop(0)), _text_part(text)]
        return turn | {"content": [part for part in parts if part != _text_part("")]} if others else turn

    def _turns(self, conversation: Sequence[Message]) -> Iterator[WireMessage]:
        names: dict[str, str] = {}
        for role, group in groupby(conversation, lambda message: message.role):
            if role == "tool":
                yield from self._results([(names.get(each.call_id, "tool"), each) for each in group])
                continue
            for message in group:
                names |= {call.id: self._protect(call.name) for call in message.calls}
                turn: WireMessage = {"role": role, "content": self._content(message)}
                if role == "system" and not self._capabilities.late_system_role:
                    turn["role"] = "user"
                if message.reasoning:
                    turn |= self._reasoning(turn["content"], message)
                yield self._with_calls(turn, message.calls) if message.calls else turn

    def _reasoning(self, content: str, message: Message) -> WireMessage:
        field, reasoning = self._capabilities.reasoning_field, self._protect(message.reasoning)
        if message.calls and content and not self._capabilities.text_beside_reasoning:
            return {field: reasoning + _PARAGRAPH + content, "content": ""}
        return {field: reasoning}

    def _with_calls(self, turn: WireMessage, calls: Sequence[PastCall]) -> WireMessage:
        if self._capabilities.calls:
            self._ids |= {call.id: [] for call in calls}
            return turn | {"tool_calls": [self._native_call(call) for call in calls]}
        text = self._format.write((self._protect(call.name), self._arguments(call)) for call in calls)
        return turn | {"content": f"{turn['content']}\n{text}" if turn["content"] else text}

    def _native_call(self, call: PastCall) -> WireMessage:
        arguments = self._arguments(call)
        if self._capabilities.textual_arguments:
            arguments = to_json(arguments)
        elif not isinstance(arguments, dict):
            arguments = {"unreadable": arguments}  # templates iterate over the mapping
        function = {"name": self._protect(call.name), "arguments": arguments}
        laid_out = Template(self._format.call_id).substitute(name=function["name"], index=next(self._calls))
        self._ids[call.id].append(laid_out or _portable_id(call.id))
        return {"id": self._ids[call.id][-1], "type": "function", "function": function}

    def _answered_id(self, call_id: str) -> str:
        """Returns the id of the call that a result answers. Calls that share an id are answered in order."""
        ids = self._ids.get(call_id) or [_portable_id(call_id)]
        return ids.pop(0) if len(ids) > 1 else ids[0]

    def _arguments(self, call: PastCall) -> object:
        """Parses a call's arguments and then protects them, since JSON can spell a bracket as an escape."""
        return self._protect(json_or_text(call.arguments or "{}"))

    def _results(self, results: list[tuple[str, Message]]) -> list[WireMessage]:
        if self._capabilities.results:
            return [
                {
                    "role": self._format.result_role,
                    "content": self._protect(message.text),
                    "value": self._protect(json_or_text(message.text)) if self._capabilities.parsed_results else None,
                    "tool_call_id": self._answered_id(message.call_id),
                    "name": name,
                }
                for name, message in results
            ]
        layout = Template(self._format.result.replace("$name", "${name}").replace("$result", "${result}"))
        texts = [layout.substitute(name=name, result=self._protect(message.text)) for name, message in results]
        return [{"role": "user", "content": "\n".join(texts)}]


def _text_part(text: str) -> WireMessage:
    return {"type": "text", "text": text}


def _with_speakers(conversation: Sequence[Message]) -> list[Message]:
    """Puts names before their messages, as templates drop them. A lone assistant would copy its own into each reply."""
    several = len({message.name for message in conversation if message.role == "assistant"} - {""}) > 1
    return [
        replace(message, parts=(f"{message.name}: ", *message.parts))
        if message.name and message.text and (several or message.role != "assistant")
        else message
        for message in conversation
    ]


def json_or_text(text: str) -> object:
    """Parses the text if it is JSON, with no more values than a body may have. Any other text stays as it is."""
    try:
        return bounded_json.loads(text)
    except ValueError:
        return text


def _portable_id(call_id: str) -> str:
    """Returns an id of nine letters or digits. Mistral takes nothing else, and most families take anything."""
    return call_id if re.fullmatch("[A-Za-z0-9]{9}", call_id) else hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _one_call_a_turn(conversation: Sequence[Message]) -> list[Message]:
    """Splits a turn with several calls, so that each is followed by its own result as if made one by one."""
    numbered: list[tuple[int, Message]] = []
    call_positions: dict[str, int] = {}
    for message in conversation:
        if message.role == "tool":
            numbered.append((call_positions.get(message.call_id, len(numbered)), message))
            continue
        call_positions = {call.id: len(numbered) + number for number, call in enumerate(message.calls)}
        later = [Message("assistant", (), (call,)) for call in message.calls[1:]]
        numbered += list(enumerate([replace(message, calls=message.calls[:1]), *later], len(numbered)))
    return [message for _, message in sorted(numbered, key=itemgetter(0))]


def _merge_repeated_roles(turns: list[WireMessage]) -> list[WireMessage]:
    runs: list[list[WireMessage]] = []
    for turn in turns:
        last = runs[-1][-1] if runs else {}
        if turn["role"] == last.get("role") and turn["role"] != "tool" and "tool_calls" not in last:
            runs[-1].append(turn)
        else:
            runs.append([turn])
    return [run[-1] | {"content": _PARAGRAPH.join(turn["content"] for turn in run if turn["content"])} for run in runs]
