"""Reads the tools of a Messages request, and the blocks of its history that add and remove some."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from mortise_gateway.core.request import Tool, Tooling
from mortise_gateway.dialects.messages.blocks import TOOL_CHANGES, RawBlock, Turn
from mortise_gateway.dialects.tools import ToolChoice, ToolDefinition, by_name, check_count
from mortise_gateway.dialects.wire import Wire, located, refusal
from mortise_grammar import exact_json

_CHOICES = {"auto": "auto", "any": "required", "tool": "function", "none": "none"}


class MessagesTool(ToolDefinition):
    type: str = "custom"
    """A tool of a type that Anthropic defines is skipped."""
    defer_loading: bool = False
    """The tool is offered only once a `tool_reference` block has named it."""
    input_examples: list[Any] = []

    @property
    def is_skipped(self) -> bool:
        return self.type not in ("custom", "function") and self.parameters is None

    def tool(self, origin: str) -> Tool:
        tool = self.as_function(origin, "input_schema")
        examples = (f"\nExample: {exact_json.dumps(each, ensure_ascii=False)}" for each in self.input_examples)
        return replace(tool, description=tool.description + "".join(examples))


class MessagesToolChoice(Wire):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False


class _ChangedTool(Wire):
    name: str = ""
    definition: MessagesTool | None = None


class Toolbox:
    """The tools that are on offer at the end of a conversation."""

    def __init__(self, declared: Sequence[MessagesTool], turns: Sequence[Turn]) -> None:
        usable = [(origin, tool) for origin, tool in located(declared, "tools") if not tool.is_skipped]
        self._tools = by_name((origin, tool.tool(origin)) for origin, tool in usable)
        self.skipped = [(tool.name or tool.type)[:64] for tool in declared if tool.is_skipped]
        # Only a hosted search would find the deferred tools, so they are all offered instead.
        is_search_skipped = any(tool.type.startswith("tool_search") for tool in declared if tool.is_skipped)
        self._hidden = {tool.name for _, tool in usable if tool.defer_loading and not is_search_skipped}
        for origin, turn in located(turns, "messages"):
            for place, block in located(turn.content, f"{origin}.content"):
                self._follow(block, place)

    def tooling(self, choice: MessagesToolChoice) -> Tooling:
        tools = {name: tool for name, tool in self._tools.items() if name not in self._hidden or name == choice.name}
        forced = choice.name if choice.type == "tool" else None
        if choice.type == "any" and self.skipped and not tools:
            forced = self.skipped[0]
        if forced in self.skipped and forced not in tools:
            cause = f"requires a call of {forced!r}, a tool that Anthropic defines: declare it with an input_schema"
            raise refusal("tool_choice", cause)
        check_count(tools)
        tooling = ToolChoice(type=_CHOICES[choice.type], name=choice.name).narrow(tools, "tool_choice")
        return replace(tooling, parallel=False) if choice.disable_parallel_tool_use else tooling

    def _follow(self, block: RawBlock, origin: str) -> None:
        if block.get("type") == "tool_result" and isinstance(found := block.get("content"), list):
            self._hidden -= {str(each.get("tool_name")) for each in found if isinstance(each, dict)}
        elif block.get("type") in TOOL_CHANGES:
            changed = _ChangedTool.read(block.get("tool"), f"{origin}.tool")
            if block["type"] == "tool_removal":
                self._hidden.add(changed.name)
            elif not changed.definition:
                self._hidden.discard(changed.name)
            elif changed.definition.is_skipped:
                self.skipped.append((changed.definition.name or changed.definition.type)[:64])
            else:
                tool = changed.definition.tool(f"{origin}.tool.definition")
                self._tools[tool.name] = tool
                self._hidden.discard(tool.name)
