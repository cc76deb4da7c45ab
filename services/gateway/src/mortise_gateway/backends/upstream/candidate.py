"""One reply from an upstream: collected as it comes, and then judged. Only free text and reasoning go out before."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from mortise_common.errors import ConstraintUnsatisfiedError, UpstreamError
from mortise_gateway.backends.upstream import extraction
from mortise_gateway.backends.upstream.deltas import CallPiece, ChoicePiece
from mortise_gateway.backends.upstream.extraction import WrittenCall
from mortise_gateway.backends.upstream.numbers import NumberReferee
from mortise_gateway.backends.upstream.strategies import Strategy
from mortise_gateway.core.background import in_thread_if
from mortise_gateway.core.events import Call, Content, Event, Reasoning, Token, new_call_id
from mortise_gateway.core.request import Answer, Request
from mortise_gateway.core.scanner import LONG_CHARACTERS
from mortise_gateway.generation.checks import Checks, InvalidOutputError, missing_call
from mortise_gateway.tool_formats.cursor import MalformedError
from mortise_gateway.tool_formats.format import ToolFormat
from mortise_gateway.tool_formats.formats import GENERIC
from mortise_gateway.tool_formats.parser import Declined, Expectation, Piece, ReplyParser, Stopped, TextPiece
from mortise_grammar.constraint import Json

# Upstreams' finish reasons, with those that servers pass on from other APIs. Any other means a broken reply.
_WHOLE = ("stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", "end_turn", "tool_use")
_CUT = ("length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
_FILTERED = ("content_filter", "refusal", "safety", "recitation", "sensitive")


@dataclass
class _NativeCall:
    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class Candidate:
    def __init__(self, request: Request, strategy: Strategy, tool_format: ToolFormat, choice: int) -> None:
        self.stop: str | None = None
        self.declined = False
        self.has_logprobs = False
        self._request = request
        self._strategy = strategy
        self._tool_format = tool_format if strategy.calls == "text" else GENERIC
        self._choice = choice
        self._texts: list[str] = []
        self._tokens: list[Token] = []
        # How far the free text that has gone out is ahead of the tokens that have, in bytes.
        self._uncovered = 0
        self._native: list[_NativeCall] = []
        self._refusal = ""
        self._reason = ""
        # The text has turned into calls, which may be broken.
        self._calling = request.tooling.required and strategy.calls != "native"
        # Reads free text as it comes. Any other reply is read once it is whole.
        self._parser: ReplyParser | None = None
        if not (request.answer or request.tooling.required):
            tools = request.tooling.callable if strategy.calls == "text" else ()
            self._parser = ReplyParser(Expectation(self._tool_format, tools, stop=request.stop))

    @property
    def cut(self) -> bool:
        return self._reason.lower() in _CUT and not self.stop

    @property
    def said(self) -> str:
        """Returns all that the model wrote, so that it can be shown its mistake."""
        calls = (f"{call.name}({''.join(call.arguments)})" for call in self._native)
        return "\n".join(filter(None, ["".join(self._texts), *calls]))

    def add(self, piece: ChoicePiece) -> list[Event]:
        """Takes the next piece of the reply, and returns the events that need not wait for its end."""
        text, reasoning = piece.text, piece.reasoning
        if self._strategy.rules_out_thinking:
            text, reasoning = reasoning + text, ""
        if self._parser:
            text += piece.delta.refusal  # which is text like any other, where nothing more was asked for
        else:
            self._refusal += piece.delta.refusal
        self._texts.append(text)
        self._tokens += (each.as_token() for each in piece.logprobs)
        self.has_logprobs |= bool(piece.logprobs)
        self._reason = piece.finish_reason or self._reason
        events: list[Event] = [Reasoning(self._choice, reasoning)] if reasoning else []
        events += self._free_text(text, last=False)
        # A stop string ends the reply, so a whole reply must lose the calls that a stream would never have reached.
        if not self.stop:
            for call in piece.delta.tool_calls:
                self._add_call(call)
        return events

    async def judge(self, checks: Checks, referee: NumberReferee) -> list[Event]:
        """Returns the rest of the reply's events if it is valid or was cut short, or raises InvalidOutputError."""
        self._require_an_ending()
        events = self._free_text("", last=True)
        if self.declined or (self.stop and not self._native):
            return events
        required, answer = self._request.tooling.required, self._request.answer
        thought, text = extraction.split_thought("".join(self._texts), answer)
        if thought and not self._parser:
            events.append(Reasoning(self._choice, thought))
        calls = await self._valid_calls(text, checks, referee)
        if calls or (self.cut and (self._calling or self._native or required)):
            return [*events, *calls]
        if required:
            raise missing_call()
        if answer:
            content = await self._valid_answer(answer, text, checks, referee)
            events.append(Content(self._choice, content, _tokens_of(content, self._tokens)))
        return events

    def _require_an_ending(self) -> None:
        reason = "stop" if self.stop or self.declined else self._reason.lower()
        if self._refusal or reason in _FILTERED:
            cause = f"the model refused: {self._refusal[:300]}" if self._refusal else "the provider's filter ended it"
            raise ConstraintUnsatisfiedError(f"The upstream gave no reply, as {cause}")
        if reason not in _WHOLE + _CUT:
            given = f", with the finish reason {self._reason[:64]!r}" if self._reason else ""
            raise UpstreamError(f"The upstream broke off its reply{given}.")

    def _add_call(self, piece: CallPiece) -> None:
        """Adds a piece to its call. Some servers give every call the index 0, or none, and tell them apart by id."""
        same = (call for call in reversed(self._native) if call.index == piece.index and piece.id in ("", call.id))
        call = next(same, None)
        if call is None or (piece.index is None and piece.function.name):
            call = _NativeCall(piece.index, piece.id)
            self._native.append(call)
        call.name = call.name or piece.function.name
        call.arguments.append(piece.function.arguments)

    def _free_text(self, text: str, *, last: bool) -> list[Event]:
        """Parses more of a free text, and returns what is known to be neither a stop string nor a call."""
        if not self._parser or self._calling:
            return []
        pieces: list[Piece] = []
        try:
            # The text up to a trigger is fed apart, so that it is not lost with a broken call.
            before, trigger, rest = text.partition(self._tool_format.trigger or "\0")
            for part in (before + trigger, rest):
                pieces += self._parser.feed(part)
            if last:
                pieces += self._parser.end(cut=self.cut)
        except MalformedError:
            self._calling = True
        shown = ""
        for piece in pieces:
            match piece:
                case TextPiece():
                    shown += piece.text
                case Stopped():
                    self.stop = piece.stop
                case Declined():
                    self.declined = True
                case _:
                    self._calling = True
        return [Content(self._choice, shown, self._tokens_for(shown))] if shown else []

    def _tokens_for(self, shown: str) -> tuple[Token, ...]:
        """Takes the tokens that have come, less those that lie beyond the text because of a stop string."""
        self._uncovered += len(shown.encode())
        tokens, self._tokens = self._tokens, []
        for count, token in enumerate(tokens):
            if self.stop and self._uncovered <= 0:
                return tuple(tokens[:count])
            self._uncovered -= len(token.data)
        return tuple(tokens)

    async def _valid_calls(self, text: str, checks: Checks, referee: NumberReferee) -> list[Call]:
        """Checks the calls in turn. In a reply that was cut short, a broken one only ends the list."""
        tooling, calls = self._request.tooling, list[Call]()
        try:
            for tool, written in extraction.with_tools(self._written_calls(text), tooling.callable):
                arguments = await referee.checked(tool.arguments, len(calls), written, partial(checks.arguments, tool))
                calls.append(Call(self._choice, new_call_id(), tool.name, tool.custom, arguments))
                if not tooling.parallel:
                    break
        except MalformedError as error:
            if not self.cut:
                raise InvalidOutputError("tools", str(error)) from None
        except InvalidOutputError:
            if not self.cut:
                raise
        return calls

    def _written_calls(self, text: str) -> Iterator[WrittenCall]:
        tools = self._request.tooling.callable
        if self._strategy.calls == "native":
            # Some servers mend the JSON of a call that was cut short, which then only looks whole.
            whole = self._native[:-1] if self.cut else self._native
            yield from (WrittenCall(call.name, "".join(call.arguments)) for call in whole)
        elif self._strategy.calls:
            self._calling |= extraction.opens_calls(text, self._tool_format, tools)
            if self._calling:
                yield from extraction.calls_in(text, self._tool_format, tools)

    async def _valid_answer(self, answer: Answer, text: str, checks: Checks, referee: NumberReferee) -> str:
        read = partial(extraction.readings_of, text, answer, self._strategy, cut=self.cut)
        readings = await in_thread_if(len(text) > LONG_CHARACTERS, read)
        if self.cut:
            return readings[0]
        if not isinstance(answer.node, Json):
            return await checks.answer(answer, *readings)
        content = await referee.checked(answer, None, readings[0], partial(checks.answer, answer))
        return extraction.respaced(content, self._request.spacing) if self._request.spacing else content


def _tokens_of(content: str, tokens: list[Token]) -> tuple[Token, ...]:
    """Returns the tokens that overlap the part of the reply that was taken as its content."""
    wanted, position, found = content.encode(), 0, []
    if (start := b"".join(token.data for token in tokens).find(wanted)) < 0:
        return ()
    for token in tokens:
        if position < start + len(wanted) and start < position + len(token.data):
            found.append(token)
        position += len(token.data)
    return tuple(found)
