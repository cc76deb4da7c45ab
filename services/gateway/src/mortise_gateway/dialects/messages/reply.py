"""Anthropic's Messages API: the reply. It is a list of blocks, and a stream opens, fills and closes each in turn."""

from collections.abc import Iterator
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from mortise_common.errors import RequestError
from mortise_gateway.core.events import Call, Content, Event, Finished, MoreArguments, Reasoning, Started
from mortise_gateway.core.reply import Reply, Report
from mortise_gateway.dialects.dialect import Chunk, NamedEventEncoder, new_id
from mortise_gateway.dialects.messages.errors import messages_error
from mortise_gateway.dialects.messages.signatures import signature_of
from mortise_grammar import exact_json

StopReason = Literal["end_turn", "tool_use", "stop_sequence", "max_tokens", "model_context_window_exceeded"]
# Whether the thinking comes with its text, as a block without it, or not at all.
Display = Literal["summarized", "omitted", "none"]


class ContentBlock(TypedDict):
    type: Literal["thinking", "text", "tool_use"]
    thinking: NotRequired[str]
    signature: NotRequired[str]
    text: NotRequired[str]
    id: NotRequired[str]
    name: NotRequired[str]
    input: NotRequired[dict[str, Any]]


class MessageUsage(TypedDict):
    """The tokens that were used. `input_tokens` leaves out those that were read from the cache."""

    input_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int
    output_tokens: int


class Ending(TypedDict):
    stop_reason: StopReason | None
    stop_sequence: str | None


class MessageReply(Ending):
    id: str
    type: Literal["message"]
    role: Literal["assistant"]
    model: str
    content: list[ContentBlock]
    usage: MessageUsage
    mortise: NotRequired[Report]


_UNFINISHED = Ending(stop_reason=None, stop_sequence=None)


class MessageEncoder(NamedEventEncoder):
    def __init__(self, reply: Reply, display: Display) -> None:
        super().__init__(reply)
        self._id = new_id("msg_")
        self._choice = reply.choices[0]
        self._display = display
        self._opened = False
        self._index = -1
        self._open_block: str | None = None

    def whole(self) -> MessageReply:
        choice, content = self._choice, list[ContentBlock]()
        if choice.reasoning and self._display != "none":
            shown = choice.reasoning if self._display == "summarized" else ""
            content.append({"type": "thinking", "thinking": shown, "signature": self._signature()})
        # An empty text may be just what the constraint allows, so it is a block too.
        if choice.content or choice.reason == "stop":
            content.append({"type": "text", "text": choice.content})
        content += [_tool_use(call, exact_json.loads(call.arguments)) for call in choice.calls if call.whole]
        return {**self._message(content, self._ending(), self._usage()), "mortise": self.reply.report}

    def chunks(self, event: Event) -> Iterator[Chunk]:
        match event:
            case Started():
                yield from self._opening(_usage(event.prompt_tokens, event.cached_tokens, 0))
            case Reasoning() if self._display != "none":
                yield from self._continue_with({"type": "thinking", "thinking": "", "signature": ""})
                if self._display == "summarized":
                    yield self._delta("thinking_delta", thinking=event.text)
            case Content():
                yield from self._continue_with({"type": "text", "text": ""})
                yield self._delta("text_delta", text=event.text)
            case Call():
                yield from self._continue_with(_tool_use(event, {}))
                yield from self._arguments(event.arguments, whole=event.whole)
            case MoreArguments():
                yield from self._arguments(event.text, whole=event.whole)
            case Finished():
                if event.reason == "stop":
                    yield from self._continue_with({"type": "text", "text": ""})
                yield from self._close()
                usage, report = self._usage(), self.reply.report
                yield {"type": "message_delta", "delta": self._ending(), "usage": usage, "mortise": report}
                yield {"type": "message_stop"}

    def heartbeat(self) -> Iterator[Chunk]:
        """Yields a ping, and an event that changes nothing, since agents give up after minutes of pings alone."""
        yield from self._opening(_usage(0, 0, 0))
        yield {"type": "ping"}
        yield {"type": "message_delta", "delta": _UNFINISHED, "usage": {"output_tokens": 0}}

    def failure(self, error: RequestError) -> Iterator[Chunk]:
        yield messages_error(error)

    def _opening(self, usage: MessageUsage) -> Iterator[Chunk]:
        if not self._opened:
            self._opened = True
            yield {"type": "message_start", "message": self._message([], _UNFINISHED, usage)}

    def _continue_with(self, block: ContentBlock) -> Iterator[Chunk]:
        if self._open_block != block["type"]:
            yield from self._close()
            self._index, self._open_block = self._index + 1, block["type"]
            yield {"type": "content_block_start", "index": self._index, "content_block": block}

    def _arguments(self, text: str, *, whole: bool) -> Iterator[Chunk]:
        if text:
            yield self._delta("input_json_delta", partial_json=text)
        if whole:
            yield from self._close()

    def _delta(self, kind: str, **fields: str) -> Chunk:
        return {"type": "content_block_delta", "index": self._index, "delta": {"type": kind, **fields}}

    def _close(self) -> Iterator[Chunk]:
        if self._open_block == "thinking":
            yield self._delta("signature_delta", signature=self._signature())
        if self._open_block:
            yield {"type": "content_block_stop", "index": self._index}
        self._open_block = None

    def _signature(self) -> str:
        return signature_of(self._choice.reasoning if self._display == "omitted" else "")

    def _message(self, content: list[ContentBlock], ending: Ending, usage: MessageUsage) -> MessageReply:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self.reply.model,
            "content": content,
            "usage": usage,
            "stop_reason": ending["stop_reason"],
            "stop_sequence": ending["stop_sequence"],
        }

    def _ending(self) -> Ending:
        choice = self._choice
        reason: StopReason = "stop_sequence" if choice.stop else "end_turn"
        if choice.reason == "tool_calls":
            reason = "tool_use"
        elif choice.reason == "length":
            reason = "model_context_window_exceeded" if choice.tally.short_of_context else "max_tokens"
        return {"stop_reason": reason, "stop_sequence": choice.stop if reason == "stop_sequence" else None}

    def _usage(self) -> MessageUsage:
        usage = self.reply.usage
        return _usage(usage.prompt, usage.cached, usage.completion)


def _tool_use(call: Call, arguments: dict[str, Any]) -> ContentBlock:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _usage(prompt: int, cached: int, completion: int) -> MessageUsage:
    return {
        "input_tokens": max(prompt - cached, 0),
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": cached,
        "output_tokens": completion,
    }
