"""Writes the whole prompt for a conversation: the chat template, the tools and the response schema."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from jinja2 import Template

from mortise_common.errors import InvalidRequestError
from mortise_gateway.prompts.chat_template import ChatTemplate, RenderError, render
from mortise_gateway.prompts.encoder import PromptEncoder
from mortise_gateway.prompts.history import History
from mortise_gateway.prompts.jinja import packaged_template
from mortise_gateway.request import Conversation, Message, Tool
from mortise_gateway.tool_formats.format import ToolFormat
from mortise_gateway.tool_formats.notations import to_json
from mortise_grammar.constraint import Schema


@dataclass(frozen=True)
class Additions:
    """What a prompt holds beside the messages."""

    tools: Sequence[Tool] = ()
    schema: Schema | None = None
    thinking: bool | None = None


class Prompter:
    def __init__(
        self,
        template: ChatTemplate,
        form: ToolFormat,
        encoder: PromptEncoder,
        tool_prompt: Template | None,
        *,
        native: bool,
    ) -> None:
        """`native` says that the template's own way with tools is this format's, and so may be used."""
        self._template = template
        self._form = form
        self._encoder = encoder
        self._tool_prompt = tool_prompt or packaged_template(form.prompt)
        self._template_shows_tools = native and template.can.tools and tool_prompt is None
        self._history = History(form, replace(template.can, calls=native and template.can.calls), encoder)

    def write(self, conversation: Conversation, additions: Additions) -> str:
        """The result holds stand-ins, and is only of use to the encoder."""
        tools = [self._describe(tool) for tool in additions.tools]
        native_tools = tools if tools and self._template_shows_tools else None
        switches = (
            {} if additions.thinking is None else dict.fromkeys(["enable_thinking", "thinking"], additions.thinking)
        )
        try:
            instructions = [self._explain_tools(tools)] if tools and not native_tools else []
            if additions.schema is not None:
                instructions += self._explain_schema(additions.schema, conversation.messages, beside_tools=bool(tools))
            messages = self._history.messages(conversation.messages, instructions)
            return self._template.render(messages, native_tools, **switches)
        except RenderError as error:
            message = f"{conversation.origin}: the model's template cannot render this conversation: {error}"
            raise InvalidRequestError(message, conversation.origin) from error

    def _describe(self, tool: Tool) -> dict[str, Any]:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters.schema}
        return {"type": "function", "function": {key: self._encoder.protect(value) for key, value in function.items()}}

    def _explain_tools(self, tools: list[dict[str, Any]]) -> str:
        variables = {
            "tools": tools,
            "example": self._form.write([("function_name", {"argument_name": "value"})]),
            "parallel": self._form.separator is not None,
        }
        return render(self._tool_prompt, variables).strip()

    def _explain_schema(self, schema: Schema, messages: Sequence[Message], *, beside_tools: bool) -> list[str]:
        subject = "When you call no function, reply" if beside_tools else "Reply"
        if schema in (True, {}, {"type": "object"}):
            mentioned = any("json" in message.content.lower() for message in messages)
            return [] if mentioned else [f"{subject} in JSON."]
        wanted = _squeeze(to_json(schema))
        if any(wanted in _squeeze(message.content) for message in messages):
            return []
        return [f"{subject} in JSON that fits this schema:\n{to_json(self._encoder.protect(schema))}"]


def _squeeze(text: str) -> str:
    return "".join(text.split())
