"""OpenAI's Responses API: the reply. It is a list of items, and a stream opens, fills and closes each in turn."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any, Literal

from typing_extensions import TypedDict

from mortise_common.errors import RequestError
from mortise_gateway.core.events import Call, Content, Event, Finished, MoreArguments, Reasoning, Started, Token
from mortise_gateway.core.reply import Reply, Report
from mortise_gateway.dialects.dialect import Chunk, NamedEventEncoder, error_body, new_id
from mortise_gateway.dialects.openai_reply import CachedTokens, ReasoningTokens
from mortise_gateway.dialects.responses import stored
from mortise_gateway.dialects.responses.input_items import RawItem
from mortise_gateway.dialects.responses.output_items import Item, MessageItem, OutputItem, ReasoningItem, call_item
from mortise_gateway.dialects.responses.toolbox import Declaration
from mortise_gateway.storage.shelf import Shelf

Status = Literal["in_progress", "completed", "incomplete", "failed"]


class RepeatedSettings(TypedDict):
    """The request's settings, which a Response repeats."""

    instructions: str | None
    max_output_tokens: int | None
    metadata: dict[str, str]
    parallel_tool_calls: bool
    previous_response_id: str | None
    reasoning: dict[str, str | None]
    temperature: float
    text: dict[str, Any]
    tool_choice: str | dict[str, Any]
    tools: list[dict[str, Any]]
    top_p: float


class InputDetails(CachedTokens):
    cache_write_tokens: int


class ResponseUsage(TypedDict):
    input_tokens: int
    input_tokens_details: InputDetails
    output_tokens: int
    output_tokens_details: ReasoningTokens
    total_tokens: int


class Response(RepeatedSettings):
    id: str
    object: Literal["response"]
    created_at: int
    model: str
    status: Status
    output: list[OutputItem]
    error: dict[str, str] | None
    incomplete_details: dict[str, str] | None
    store: bool
    usage: ResponseUsage | None
    mortise: Report


class ResponseEncoder(NamedEventEncoder):
    exact_fields = frozenset(["response", "item"])

    def __init__(
        self,
        reply: Reply,
        settings: RepeatedSettings,
        declarations: Mapping[str, Declaration],
        to_store: Sequence[RawItem] | None,
        *,
        asked_to_store: bool,
    ) -> None:
        """Takes the items that the response answers in `to_store`, if it is to be stored."""
        super().__init__(reply)
        self._id = new_id("resp_")
        self._settings = settings
        self._output: list[OutputItem] = []
        self._open: Item | None = None
        self._numbers = count()
        self._declarations = declarations
        self._to_store = to_store
        self._asked_to_store = asked_to_store
        self._opened = False
        self._ending: Literal["incomplete", "completed"] | None = None

    def whole(self) -> Response:
        if not self._ending:
            for event in self.reply.choices[0].events():
                list(self.chunks(event))
        assert self._ending
        return self._response(self._ending)

    async def keep(self, shelf: Shelf) -> None:
        if self._to_store is None or not await stored.keep(shelf, self.whole(), self._to_store):
            self._to_store = None
            if self._asked_to_store:
                self.reply.choices[0].tally.ignored += ("store",)

    def last_chunks(self) -> Iterator[Chunk]:
        yield {"type": f"response.{self._ending}", "response": self.whole()}

    def heartbeat(self) -> Iterator[Chunk]:
        """Yields `response.in_progress`, which keeps Codex waiting. The first time, `response.created` precedes it."""
        if not self._opened:
            self._opened = True
            yield {"type": "response.created", "response": self._response("in_progress")}
        yield {"type": "response.in_progress", "response": self._response("in_progress")}

    def chunks(self, event: Event) -> Iterator[Chunk]:
        match event:
            case Started():
                yield from self.heartbeat()
            case Reasoning():
                yield from self._continue_with(ReasoningItem)
                yield from self._add(event.text)
            case Content():
                yield from self._continue_with(MessageItem)
                yield from self._add(event.text, event.tokens)
            case Call() | MoreArguments():
                if isinstance(event, Call):
                    yield from self._begin(call_item(event, self._declarations[event.name]))
                yield from self._add(event.arguments if isinstance(event, Call) else event.text)
                if event.whole:
                    yield from self._close("completed")
            case Finished():
                # An empty text may be just what the constraint allows, so it is a message too.
                if event.reason == "stop":
                    yield from self._continue_with(MessageItem)
                self._ending = "incomplete" if event.reason == "length" else "completed"
                yield from self._close(self._ending)

    def failure(self, error: RequestError) -> Iterator[Chunk]:
        """Yields an error with its fields both nested, as the SDK's `stream()` reads them, and flat, as documented."""
        body = error_body(error)
        yield {**body["error"], **body, "type": "error"}
        fault = {"code": "server_error", "message": str(error)}
        yield {"type": "response.failed", "response": self._response("failed") | {"error": fault, "store": False}}

    def frame(self, chunk: Chunk) -> bytes:
        return super().frame({**chunk, "sequence_number": next(self._numbers)})

    def _continue_with(self, kind: type[MessageItem | ReasoningItem]) -> Iterator[Chunk]:
        if not isinstance(self._open, kind):
            yield from self._begin(kind())

    def _begin(self, item: Item) -> Iterator[Chunk]:
        yield from self._close("completed")
        self._open = item
        item.id = stored.item_id(item.id_prefix, self._id, "output", len(self._output))
        added = item.wire("in_progress")
        yield {"type": "response.output_item.added", "output_index": len(self._output), "item": added}
        yield from self._placed(item, item.opening())

    def _add(self, text: str, tokens: Sequence[Token] = ()) -> list[Chunk]:
        assert self._open
        return self._placed(self._open, self._open.add(text, tokens)) if text else []

    def _close(self, status: Literal["completed", "incomplete"]) -> Iterator[Chunk]:
        if item := self._open:
            done = item.wire(status)
            yield from self._placed(item, item.closing())
            yield {"type": "response.output_item.done", "output_index": len(self._output), "item": done}
            self._output.append(done)
            self._open = None

    def _placed(self, item: Item, chunks: list[Chunk]) -> list[Chunk]:
        return [{**chunk, "item_id": item.id, "output_index": len(self._output)} for chunk in chunks]

    def _response(self, status: Status) -> Response:
        return {
            "id": self._id,
            "object": "response",
            "created_at": self.created,
            "model": self.reply.model,
            "status": status,
            "output": list(self._output),
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "store": self._to_store is not None,
            "usage": self._usage() if status in ("completed", "incomplete") else None,
            "mortise": self.reply.report,
            **self._settings,
        }

    def _usage(self) -> ResponseUsage:
        usage = self.reply.usage
        return {
            "input_tokens": usage.prompt,
            "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
            "output_tokens": usage.completion,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.prompt + usage.completion,
        }
