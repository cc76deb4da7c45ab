"""Reads the items of a Responses history as messages. An item of a kind that has no counterpart becomes text."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from mortise_gateway.core import limits
from mortise_gateway.core.request import Message, PastCall
from mortise_gateway.dialects.content import ROLES, Arguments, Parts, WireRole, as_text, custom_arguments, said_by
from mortise_gateway.dialects.responses.client_tools import CLIENT_TOOLS
from mortise_gateway.dialects.responses.toolbox import ResponseTool, flat_name, offers_of
from mortise_gateway.dialects.wire import Wire, located, refusal
from mortise_grammar import exact_json

# An item as the client wrote it, which is also how it is stored.
RawItem = dict[str, Any]

_LOADING_TOOLS = ("tool_search_output", "additional_tools")
_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output", "local_shell_call_output")
_STRUCTURED_OUTPUTS = ("shell_call_output", "apply_patch_call_output")


class InputItem(Wire):
    type: str = "message"
    """`message`, `reasoning`, a call, a call's output, or `item_reference`. Other kinds are shown as text."""
    id: str = ""
    role: WireRole | None = None
    author: str = ""
    content: Parts | None = None
    summary: Parts = []
    call_id: str = ""
    name: str | None = None
    namespace: str | None = None
    arguments: Arguments = ""
    input: str = ""
    output: Parts = []

    def message(self, origin: str) -> Message:
        if self.type in _OUTPUTS:
            # A local shell's output has the call's id as its own.
            return Message("tool", said_by("tool", self.output, f"{origin}.output").parts, (), self.call_id or self.id)
        if self.type in _CALLS:
            if self.name is None:
                raise refusal(f"{origin}.name", "is required")
            arguments = self.arguments if self.type == "function_call" else custom_arguments(self.input)
            return _call(self.call_id, flat_name(self.name, self.namespace), arguments)
        if self.type == "reasoning":
            return Message("assistant", (), reasoning=said_by("user", self.content or self.summary, origin).text)
        role = "user" if self.type == "agent_message" else self.role
        if role is None or self.content is None:
            raise refusal(f"{origin}.{'content' if role else 'role'}", "is required")
        said = said_by(ROLES[role], self.content, f"{origin}.content")
        return Message("user", said.parts, name=self.author) if self.author else said


class _LoadedTools(Wire):
    tools: list[ResponseTool] = Field(default_factory=list, max_length=limits.TOOLS)


def kind_of(item: RawItem) -> str:
    """Returns an item's type, which a message and a reference may leave out."""
    is_reference = item.get("id") and item.get("role") is None and item.get("content") is None
    return str(item.get("type") or ("item_reference" if is_reference else "message"))


def tools_loaded_by(item: RawItem, origin: str) -> Iterator[tuple[str, ResponseTool]]:
    tools = _LoadedTools.read(item, origin).tools if kind_of(item) in _LOADING_TOOLS else []
    return located(tools, f"{origin}.tools")


def message_of(item: RawItem, origin: str) -> Message | None:
    """Returns the message that an item stands for, or None if the item only adds tools."""
    kind, call_id = kind_of(item), str(item.get("call_id") or "")
    if kind in ("message", "agent_message", "reasoning", *_CALLS, *_OUTPUTS):
        return InputItem.read(item, origin).message(origin)
    if kind == "additional_tools":
        return None
    is_call, called = kind.endswith("_call"), kind.removesuffix("_call")
    if is_call and call_id and called in CLIENT_TOOLS:
        return _call(call_id, called, _json(CLIENT_TOOLS[called].arguments_in(item)))
    if kind == "tool_search_output":
        found = (offer.tool.name for at, each in tools_loaded_by(item, origin) for offer in offers_of(each, at))
        text = f"These tools can now be called: {', '.join(found) or 'none'}"
        return Message("tool" if call_id else "assistant", (text,), call_id=call_id)
    if kind in _STRUCTURED_OUTPUTS:
        result = {name: item[name] for name in ("status", "output") if item.get(name) is not None}
        return Message("tool", (_json(result),), call_id=call_id)
    # A generated image's `result` is its bytes.
    shown = item | {"result": None} if kind == "image_generation_call" else item
    return Message("assistant" if is_call else "user", (as_text(shown),))


def _call(call_id: str, name: str, arguments: str) -> Message:
    return Message("assistant", (), (PastCall(call_id, name, arguments),))


def _json(value: object) -> str:
    return exact_json.dumps(value, ensure_ascii=False)
