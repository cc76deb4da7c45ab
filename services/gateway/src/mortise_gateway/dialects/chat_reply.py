"""OpenAI's Chat Completions: the reply.

Clients append every string in a delta to what they have, so the role, a call's id and its name are each sent once.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from mortise_gateway.core.events import Call, Content, Event, Finished, MoreArguments, Reasoning, Spans, Started, Token
from mortise_gateway.core.reply import Choice, Reply, Report
from mortise_gateway.dialects.dialect import Chunk
from mortise_gateway.dialects.openai_reply import CompletionEncoder, CompletionUsage, Logprob, logprobs_of

ChatFinishReason = Literal["stop", "length", "tool_calls", "function_call"]


class FunctionCall(TypedDict):
    name: str
    arguments: str


class CustomCall(TypedDict):
    name: str
    input: str


class ToolCall(TypedDict):
    id: str
    type: Literal["function", "custom"]
    function: NotRequired[FunctionCall]
    custom: NotRequired[CustomCall]


class AssistantMessage(TypedDict):
    role: Literal["assistant"]
    content: str | None
    refusal: None
    tool_calls: NotRequired[list[ToolCall]]
    function_call: NotRequired[FunctionCall]
    # The same text, as clients know it by one name or the other.
    reasoning: NotRequired[str]
    reasoning_content: NotRequired[str]


class ChatLogprobs(TypedDict):
    content: list[Logprob]
    refusal: None


class Forced(TypedDict):
    """What the grammar forced, under `mark_forced`, as starts and ends in code points. It is null where not known."""

    content: NotRequired[Spans]
    tool_calls: NotRequired[list[Spans | None]]


class ChatChoice(TypedDict):
    index: int
    message: AssistantMessage
    logprobs: ChatLogprobs | None
    finish_reason: ChatFinishReason
    forced: NotRequired[Forced]


class ChatCompletion(TypedDict):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    system_fingerprint: str | None
    choices: list[ChatChoice]
    usage: CompletionUsage
    mortise: Report


class ChatEncoder(CompletionEncoder):
    id_prefix = "chatcmpl-"
    chunk_object = "chat.completion.chunk"

    def __init__(self, reply: Reply, *, legacy: bool, logprobs: bool, include_usage: bool) -> None:
        super().__init__(reply, include_usage=include_usage)
        self._legacy = legacy
        self._with_logprobs = logprobs

    def whole(self) -> ChatCompletion:
        return {
            "id": self.id,
            "object": "chat.completion",
            "created": self.created,
            "model": self.reply.model,
            "system_fingerprint": self.reply.fingerprint,
            "choices": [self._choice(index, choice) for index, choice in enumerate(self.reply.choices)],
            "usage": self.usage(),
            "mortise": self.reply.report,
        }

    def chunks(self, event: Event) -> Iterator[Chunk]:
        choice = self.reply.choices[event.choice]
        piece: dict[str, object] = {
            "index": event.choice,
            "delta": self._delta(event, len(choice.calls) - 1),
            "logprobs": None,
            "finish_reason": self._finish_reason(choice) if isinstance(event, Finished) else None,
        }
        if isinstance(event, Content | Call | MoreArguments):
            if event.tokens:
                piece["logprobs"] = _logprobs(event.tokens)
            if (spans := event.forced) is not None:
                piece["forced"] = Forced(content=spans) if isinstance(event, Content) else Forced(tool_calls=[spans])
        yield self.chunk(piece)

    def _choice(self, index: int, choice: Choice) -> ChatChoice:
        whole: ChatChoice = {
            "index": index,
            "message": self._message(choice),
            "logprobs": _logprobs(choice.tokens) if self._with_logprobs else None,
            "finish_reason": self._finish_reason(choice),
        }
        forced = Forced() if choice.forced is None else Forced(content=choice.forced)
        if any(call.forced is not None for call in choice.calls):
            forced["tool_calls"] = [call.forced for call in choice.calls]
        if forced:
            whole["forced"] = forced
        return whole

    def _message(self, choice: Choice) -> AssistantMessage:
        content = None if choice.calls and not choice.content else choice.content
        message: AssistantMessage = {"role": "assistant", "content": content, "refusal": None}
        if choice.reasoning:
            message["reasoning"] = message["reasoning_content"] = choice.reasoning
        if choice.calls and self._legacy:
            message["function_call"] = _function_call(choice.calls[0])
        elif choice.calls:
            message["tool_calls"] = list(map(_tool_call, choice.calls))
        return message

    def _delta(self, event: Event, call_index: int) -> Chunk:
        match event:
            case Started():
                return {"role": "assistant", "content": ""}
            case Reasoning():
                return {"reasoning": event.text, "reasoning_content": event.text}
            case Content():
                return {"content": event.text}
            case Call() if self._legacy:
                return {"function_call": _function_call(event)}
            case Call():
                return {"tool_calls": [{"index": call_index, **_tool_call(event)}]}
            case MoreArguments() if self._legacy:
                return {"function_call": {"arguments": event.text}}
            case MoreArguments():
                return {"tool_calls": [{"index": call_index, "function": {"arguments": event.text}}]}
            case Finished():
                return {}

    def _finish_reason(self, choice: Choice) -> ChatFinishReason:
        return "function_call" if self._legacy and choice.reason == "tool_calls" else choice.reason


def _function_call(call: Call) -> FunctionCall:
    return {"name": call.name, "arguments": call.arguments}


def _tool_call(call: Call) -> ToolCall:
    if call.custom:
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.arguments}}
    return {"id": call.id, "type": "function", "function": _function_call(call)}


def _logprobs(tokens: Sequence[Token]) -> ChatLogprobs:
    return {"content": logprobs_of(tokens), "refusal": None}
