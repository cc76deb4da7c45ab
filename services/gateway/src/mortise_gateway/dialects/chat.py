"""OpenAI's Chat Completions: the request."""

from typing import Annotated, Any

from pydantic import Field

from mortise_gateway.core import limits
from mortise_gateway.core.reply import Reply
from mortise_gateway.core.request import Conversation, Effort, Message, PastCall, Request
from mortise_gateway.dialects.chat_reply import ChatCompletion, ChatEncoder
from mortise_gateway.dialects.constraints import ConstraintFields
from mortise_gateway.dialects.content import ROLES, Arguments, Parts, WireRole, custom_arguments, said_by
from mortise_gateway.dialects.dialect import Body, Dialect
from mortise_gateway.dialects.sampling import (
    Budget,
    ChoiceCount,
    SamplingFields,
    StreamOptions,
    TopLogprobs,
    lowest,
)
from mortise_gateway.dialects.template_variables import TemplateVariables
from mortise_gateway.dialects.tools import ToolFields
from mortise_gateway.dialects.wire import Wire, fault_in, located, read_as, refusal


class CalledFunction(Wire):
    name: str
    arguments: Arguments = ""


class CalledCustomTool(Wire):
    name: str
    input: str = ""


class PastToolCall(Wire):
    id: str = ""
    function: CalledFunction | None = None
    custom: CalledCustomTool | None = None

    def call(self) -> PastCall:
        if self.function:
            return PastCall(self.id, self.function.name, self.function.arguments)
        if self.custom:
            return PastCall(self.id, self.custom.name, custom_arguments(self.custom.input))
        raise fault_in("function", "is required")


# Each is converted as it is read: a model takes ten times the memory.
PastCalls = list[Annotated[PastCall, read_as(PastToolCall, PastToolCall.call)]]


class ChatMessage(Wire):
    role: WireRole
    content: Parts | None = None
    name: str = ""
    refusal: str = ""
    tool_calls: PastCalls = Field(default_factory=list)
    function_call: CalledFunction | None = None
    tool_call_id: str = ""
    reasoning_content: str = ""
    reasoning: Any = None
    prefix: bool = False
    """Mistral's and DeepSeek's spelling of `continue_final_message`."""

    def message(self, origin: str) -> Message:
        role = ROLES[self.role]
        if self.content is None and role in ("system", "user"):
            raise refusal(f"{origin}.content", "is required")
        said = said_by(role, self.content or [], f"{origin}.content")
        parts = said.parts if any(said.parts) else (self.refusal,)
        if role == "tool":
            # A legacy call has no id, so its name links it to its result.
            return Message(role, parts, call_id=self.tool_call_id or self.name)
        if role != "assistant":
            return Message(role, parts, name=self.name)
        calls = list(self.tool_calls)
        if legacy := self.function_call:
            calls.append(PastCall(legacy.name, legacy.name, legacy.arguments))
        reasoning = self.reasoning_content or (self.reasoning if isinstance(self.reasoning, str) else "")
        return Message(role, parts, tuple(calls), reasoning=reasoning or said.reasoning, name=self.name)


class ChatRequest(Body, ConstraintFields, ToolFields, SamplingFields):
    messages: list[ChatMessage] = Field(min_length=1, max_length=limits.MESSAGES)
    max_tokens: Budget | None = None
    max_completion_tokens: Budget | None = None
    n: ChoiceCount = 1
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    reasoning_effort: Effort | None = None
    chat_template_kwargs: TemplateVariables = TemplateVariables()
    """More variables for the chat template."""
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    """False continues the final message."""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    def request(self) -> Request:
        messages = tuple(message.message(origin) for origin, message in located(self.messages, "messages"))
        return Request(
            model=self.model,
            prompts=(Conversation(messages),),
            tooling=self.tooling(),
            answer=self.answer(),
            sampling=self.sampling(),
            choices_per_prompt=self.n,
            max_tokens=lowest([self.max_tokens, self.max_completion_tokens]),
            continue_final_message=self._continues(),
            top_logprobs=self.top_logprobs if self._wants_logprobs else None,
            effort=self.reasoning_effort or self.chat_template_kwargs.effort,
            template_variables=self.chat_template_kwargs.given,
            stream=self.stream,
            options=self.options(),
            spacing=self.spacing(),
            **self.token_rules(),
        )

    def encoder(self, reply: Reply) -> ChatEncoder:
        return ChatEncoder(
            reply,
            legacy=bool(self.functions),
            logprobs=self._wants_logprobs,
            include_usage=self.stream_options.include_usage,
        )

    def _continues(self) -> bool:
        last = self.messages[-1]
        asking = {
            "continue_final_message": self.continue_final_message,
            f"messages[{len(self.messages) - 1}].prefix": last.prefix,
            "add_generation_prompt": self.add_generation_prompt is False,
        }
        if not (field := next((name for name, asks in asking.items() if asks), None)):
            return False
        if self.add_generation_prompt:
            raise refusal(field, "cannot be set together with add_generation_prompt, which opens a new message")
        if last.role != "assistant" or last.tool_calls or last.function_call or len(self.messages) == 1:
            raise refusal(field, "continues the last message, which must be the assistant's text, after another")
        return True

    @property
    def _wants_logprobs(self) -> bool:
        return self.logprobs or self.top_logprobs > 0


CHAT = Dialect("/v1/chat/completions", ChatRequest, "Create a chat completion", ChatCompletion)
