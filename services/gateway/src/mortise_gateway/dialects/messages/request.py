"""Anthropic's Messages API: the request."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import AliasChoices, Field
from typing_extensions import TypedDict

from mortise_gateway.core import limits
from mortise_gateway.core.reply import Reply
from mortise_gateway.core.request import Answer, Conversation, Effort, Message, Request
from mortise_gateway.dialects.constraints import ConstraintFields
from mortise_gateway.dialects.content import in_turns
from mortise_gateway.dialects.dialect import Body, Dialect
from mortise_gateway.dialects.messages.blocks import Blocks, Turn, system_messages
from mortise_gateway.dialects.messages.errors import MessagesError
from mortise_gateway.dialects.messages.reply import MessageEncoder, MessageReply
from mortise_gateway.dialects.messages.toolbox import MessagesTool, MessagesToolChoice, Toolbox
from mortise_gateway.dialects.response_format import WireFormat
from mortise_gateway.dialects.sampling import Budget, Positive, SamplingFields, Stops, lowest
from mortise_gateway.dialects.strays import Strays
from mortise_gateway.dialects.wire import Wire, located, refusal

# They ask for work that Anthropic's servers do.
_NOT_DONE = ("context_management", "mcp_servers", "container")


class ThinkingConfig(Wire):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: Positive | None = None
    display: Literal["summarized", "omitted"] = "summarized"


class OutputConfig(Wire):
    strays = Strays(
        dict.fromkeys(["format", "output_format", "json_schema", "schema"], "send it as output_config.format"),
        ("format",),
    )

    effort: Effort | None = None
    format: WireFormat | None = None


class MessagesRequest(Body, ConstraintFields, SamplingFields):
    messages: list[Turn] = Field(min_length=1, max_length=limits.MESSAGES)
    """If the last is the assistant's, the reply continues it."""
    system: Blocks = []
    max_tokens: Budget | None = None
    stop: Stops = Field(default_factory=list, validation_alias=AliasChoices("stop_sequences", "stop"))
    tools: list[MessagesTool] = Field(default_factory=list, max_length=limits.TOOLS)
    tool_choice: MessagesToolChoice = MessagesToolChoice()
    thinking: ThinkingConfig | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: WireFormat | None = None
    """The older spelling of `output_config.format`."""
    stream: bool = False
    context_management: Any = None
    """Named in `mortise.ignored`, as are `mcp_servers` and `container`."""
    mcp_servers: Any = None
    container: Any = None

    def request(self) -> Request:
        messages, toolbox = self._messages(), Toolbox(self.tools, self.messages)
        return Request(
            model=self.model,
            prompts=(Conversation(messages),),
            tooling=toolbox.tooling(self.tool_choice),
            answer=self.answer(),
            sampling=self.sampling(),
            max_tokens=lowest([self.max_tokens]),
            continue_final_message=messages[-1].role == "assistant",
            effort=self._effort(),
            # As at Anthropic, a model does not think unless it is asked to.
            thinking_tokens=self.thinking.budget_tokens if self.thinking else 0,
            stream=self.stream,
            options=self.options(),
            spacing=self.spacing(),
            ignored=(
                *(f"tools.{name}" for name in toolbox.skipped),
                *(name for name in _NOT_DONE if getattr(self, name)),
            ),
            **self.token_rules(),
        )

    def encoder(self, reply: Reply) -> MessageEncoder:
        thinking = self.thinking
        return MessageEncoder(reply, thinking.display if thinking and thinking.type != "disabled" else "none")

    def _answers(self) -> Iterator[Answer]:
        formats = {"output_config.format": self.output_config.format, "output_format": self.output_format}
        for origin, given in formats.items():
            if given:
                yield from given.answers(origin)
        yield from super()._answers()

    def _effort(self) -> Effort | None:
        kind = self.thinking.type if self.thinking else None
        if kind == "disabled":
            return "none"
        # Without an effort, a template whose default is not to think would not.
        return self.output_config.effort or ("medium" if kind == "enabled" else None)

    def _messages(self) -> tuple[Message, ...]:
        last_asked = max((index for index, turn in enumerate(self.messages) if turn.role == "user"), default=-1)
        said = system_messages(self.system, "system")
        for index, (origin, turn) in enumerate(located(self.messages, "messages")):
            if turn.clear_at == "never" or index > last_asked:
                said += turn.messages(origin)
        if last_asked < 0:
            raise refusal("messages", "needs a message of the user's")
        *earlier, last = in_turns(said)
        if last.role == "assistant" and last.calls:
            raise refusal(f"messages[{len(self.messages) - 1}]", "has a tool_use block, and no tool_result follows it")
        return tuple(earlier) if last.role == "assistant" and not last.text else (*earlier, last)


class TokenCount(TypedDict):
    input_tokens: int


MESSAGES = Dialect("/v1/messages", MessagesRequest, "Create a message", MessageReply, error=MessagesError)
