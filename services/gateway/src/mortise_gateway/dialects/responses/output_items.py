"""OpenAI's Responses API: the kinds of output item, and the stream events that tell of each."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from mortise_gateway.core.events import Call, Token
from mortise_gateway.dialects.dialect import Chunk
from mortise_gateway.dialects.openai_reply import Logprob, logprobs_of
from mortise_gateway.dialects.responses.client_tools import CLIENT_TOOLS
from mortise_gateway.dialects.responses.toolbox import Declaration
from mortise_grammar import exact_json

ItemStatus = Literal["in_progress", "completed", "incomplete"]


class OutputPart(TypedDict):
    type: Literal["output_text", "reasoning_text"]
    text: str
    annotations: NotRequired[list[object]]
    logprobs: NotRequired[list[Logprob]]


class OutputItem(TypedDict):
    id: str
    # `message`, `reasoning`, `function_call`, `custom_tool_call`, or the call of a tool that the client runs.
    type: str
    status: ItemStatus
    role: NotRequired[Literal["assistant"]]
    content: NotRequired[list[OutputPart]]
    summary: NotRequired[list[object]]
    call_id: NotRequired[str]
    name: NotRequired[str]
    namespace: NotRequired[str]
    arguments: NotRequired[Any]
    input: NotRequired[str]


class Item(ABC):
    def __init__(self, id_prefix: str, events: str) -> None:
        self.id_prefix = id_prefix
        # It is given when the item takes its place in a response.
        self.id = ""
        self._events = f"response.{events}"
        self._text = ""

    @abstractmethod
    def wire(self, status: ItemStatus) -> OutputItem: ...

    def opening(self) -> list[Chunk]:
        return []

    def add(self, text: str, tokens: Sequence[Token]) -> list[Chunk]:
        self._text += text
        return self._deltas(text, tokens)

    def _deltas(self, text: str, tokens: Sequence[Token]) -> list[Chunk]:
        return [{"type": f"{self._events}.delta", "delta": text}]

    @abstractmethod
    def closing(self) -> list[Chunk]: ...


class _TextItem(Item):
    """An item that has one content part."""

    @abstractmethod
    def _part(self) -> OutputPart: ...

    def opening(self) -> list[Chunk]:
        return [{"type": "response.content_part.added", "content_index": 0, "part": self._part()}]

    def _deltas(self, text: str, tokens: Sequence[Token]) -> list[Chunk]:
        return [{**delta, "content_index": 0} for delta in super()._deltas(text, tokens)]

    def closing(self) -> list[Chunk]:
        part = self._part()
        return [
            {**part, "type": f"{self._events}.done", "content_index": 0},
            {"type": "response.content_part.done", "content_index": 0, "part": part},
        ]

    def _content(self, status: ItemStatus) -> list[OutputPart]:
        return [] if status == "in_progress" else [self._part()]


class MessageItem(_TextItem):
    def __init__(self) -> None:
        super().__init__("msg", "output_text")
        self._logprobs: list[Logprob] = []

    def wire(self, status: ItemStatus) -> OutputItem:
        content = self._content(status)
        return {"id": self.id, "type": "message", "status": status, "role": "assistant", "content": content}

    def _deltas(self, text: str, tokens: Sequence[Token]) -> list[Chunk]:
        logprobs = logprobs_of(tokens)
        self._logprobs += logprobs
        return [{**delta, "logprobs": logprobs} for delta in super()._deltas(text, tokens)]

    def _part(self) -> OutputPart:
        return {"type": "output_text", "text": self._text, "annotations": [], "logprobs": list(self._logprobs)}


class ReasoningItem(_TextItem):
    def __init__(self) -> None:
        super().__init__("rs", "reasoning_text")

    def wire(self, status: ItemStatus) -> OutputItem:
        return {"id": self.id, "type": "reasoning", "status": status, "summary": [], "content": self._content(status)}

    def _part(self) -> OutputPart:
        return {"type": "reasoning_text", "text": self._text}


class CallItem(Item):
    def __init__(self, call: Call, declaration: Declaration) -> None:
        id_prefix, events = ("ctc", "custom_tool_call_input") if call.custom else ("fc", "function_call_arguments")
        super().__init__(id_prefix, events)
        self._call = call
        self._declaration = declaration

    def wire(self, status: ItemStatus) -> OutputItem:
        call = self._call
        item: OutputItem = {"id": self.id, "type": "function_call", "status": status, "call_id": call.id}
        item["name"] = self._declaration.name
        if namespace := self._declaration.namespace:
            item["namespace"] = namespace
        if call.custom:
            return item | {"type": "custom_tool_call", "input": self._text}
        return item | {"arguments": self._text}

    def closing(self) -> list[Chunk]:
        field = "input" if self._call.custom else "arguments"
        return [{"type": f"{self._events}.done", "name": self._declaration.name, field: self._text}]


class ClientCallItem(CallItem):
    """The call of a tool that OpenAI defines and the client runs. Its arguments are an object, so it has no deltas."""

    def wire(self, status: ItemStatus) -> OutputItem:
        kind, call = self._declaration.type, self._call
        written = call.arguments if call.whole else "{}"
        if status == "completed":
            written = self._text
        fields: Any = CLIENT_TOOLS[kind].fields_of_call(exact_json.loads(written))
        item: OutputItem = {"id": self.id, "type": f"{kind}_call", "status": status, "call_id": call.id}
        item.update(fields)
        return item

    def _deltas(self, text: str, tokens: Sequence[Token]) -> list[Chunk]:
        return []

    def closing(self) -> list[Chunk]:
        return []


def call_item(call: Call, declaration: Declaration) -> CallItem:
    return (ClientCallItem if declaration.type in CLIENT_TOOLS else CallItem)(call, declaration)
