"""One reply from an upstream: collected as it comes, and then judged. Only free text and reasoning go out before."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from mortise_common.errors import ConstraintUnsatisfiedError, UpstreamError
from mortise_gateway.events import Call, Content, Event, Reasoning, Token, new_call_id
from mortise_gateway.request import CUSTOM_INPUT, Answer, Request, Tool
from mortise_gateway.tool_formats.cursor import MalformedError
from mortise_gateway.tool_formats.format import ToolFormat
from mortise_gateway.tool_formats.formats import GENERIC
from mortise_gateway.tool_formats.parser import Declined, Expectation, Piece, ReplyParser, Stopped, TextPiece
from mortise_gateway.upstreams import extraction
from mortise_gateway.upstreams.deltas import CallPiece, ChoicePiece
from mortise_gateway.upstreams.extraction import WrittenCall
from mortise_gateway.upstreams.tactics import Tactic
from mortise_gateway.validators import Validators
from mortise_grammar.constraint import Json

_CUT = ("length", "model_length")


class InvalidOutputError(ConstraintUnsatisfiedError):
    """`cause` is worded for the model too."""

    def __init__(self, origin: str, cause: str) -> None:
        super().__init__(f"{origin}: the model's output is not valid: {cause}", origin)
        self.cause = cause


@dataclass
class _NativeCall:
    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class Attempt:
    def __init__(self, request: Request, tactic: Tactic, form: ToolFormat, choice: int) -> None:
        self.stop: str | None = None
        self.declined = False
        self._request = request
        self._tactic = tactic
        self._form = form if tactic.calls == "text" else GENERIC
        self._choice = choice
        self._texts: list[str] = []
        self._tokens: list[Token] = []
        self._native: list[_NativeCall] = []
        self._refusal = ""
        self._reason = ""
        self._parser: ReplyParser | None = None
        # The text has turned into calls, which may be broken.
        self._calling = request.tooling.required and tactic.calls != "native"
        if not (request.answer or request.tooling.required):
            tools = request.tooling.callable if tactic.calls == "text" else ()
            self._parser = ReplyParser(Expectation(self._form, tools, stop=request.stop))

    @property
    def cut(self) -> bool:
        return self._reason in _CUT and not self.stop

    @property
    def said(self) -> str:
        """For showing the model its mistake."""
        calls = (f"{call.name}({''.join(call.arguments)})" for call in self._native)
        return "\n".join(filter(None, ["".join(self._texts), *calls]))

    def add(self, piece: ChoicePiece) -> list[Event]:
        free = self._parser is not None
        text = piece.text + (piece.delta.refusal if free else "")
        self._texts.append(text)
        self._tokens += (each.as_token() for each in piece.logprobs)
        self._refusal += "" if free else piece.delta.refusal
        self._reason = piece.finish_reason or self._reason
        for call in piece.delta.tool_calls:
            self._add_call(call)
        events: list[Event] = [Reasoning(self._choice, piece.reasoning)] if piece.reasoning else []
        return events + self._free_text(text, last=False)

    async def judge(self, validators: Validators) -> list[Event]:
        """The rest of the reply's events, if it is valid or was cut short."""
        self._require_an_ending()
        events = self._free_text("", last=True)
        if self.declined or (self.stop and not self._native):
            return events
        thought, text = extraction.split_thought("".join(self._texts))
        if thought and not self._parser:
            events.append(Reasoning(self._choice, thought))
        calls = await self._valid_calls(text, validators)
        if calls or (self.cut and (self._calling or self._native or self._request.tooling.required)):
            return [*events, *calls]
        if self._request.tooling.required:
            raise InvalidOutputError("tools", "a function must be called, and none was")
        if answer := self._request.answer:
            content = await self._valid_answer(answer, text, validators)
            events.append(Content(self._choice, content, _tokens_of(content, self._tokens)))
        return events

    def _require_an_ending(self) -> None:
        if self._refusal or self._reason == "content_filter":
            cause = f"the model refused: {self._refusal[:300]}" if self._refusal else "the provider's filter ended it"
            raise ConstraintUnsatisfiedError(f"The upstream gave no reply, as {cause}")
        if self._reason in ("error", "abort") or not (self._reason or self.stop or self.declined):
            raise UpstreamError("The upstream broke off its reply.")

    def _add_call(self, piece: CallPiece) -> None:
        """Some servers give every call the index 0, or none, and tell them apart by id."""
        same = (call for call in reversed(self._native) if call.index == piece.index and piece.id in ("", call.id))
        call = next(same, None)
        if call is None or (piece.index is None and piece.function.name):
            self._native.append(call := _NativeCall(piece.index, piece.id))
        call.name = call.name or piece.function.name
        call.arguments.append(piece.function.arguments)

    def _free_text(self, text: str, *, last: bool) -> list[Event]:
        if not self._parser or self._calling:
            return []
        pieces: list[Piece] = []
        try:
            # Apart, so that the text before a broken call is not lost with it.
            before, trigger, rest = text.partition(self._form.trigger or "\0")
            for part in (before + trigger, rest):
                pieces += self._parser.feed(part)
            pieces += self._parser.end(cut=self.cut) if last else []
        except MalformedError:
            self._calling = True
        for piece in pieces:
            self.stop = piece.stop if isinstance(piece, Stopped) else self.stop
            self.declined |= isinstance(piece, Declined)
            self._calling |= not isinstance(piece, TextPiece | Stopped | Declined)
        if not (shown := "".join(piece.text for piece in pieces if isinstance(piece, TextPiece))):
            return []
        tokens, self._tokens = tuple(self._tokens), []
        return [Content(self._choice, shown, tokens)]

    async def _valid_calls(self, text: str, validators: Validators) -> list[Call]:
        tooling, calls = self._request.tooling, []
        tools = {tool.name: tool for tool in tooling.callable}
        try:
            for written in self._written_calls(text):
                if written.name not in tools:
                    raise MalformedError(f"there is no function {written.name[:64]!r}")
                calls.append(await self._valid_call(tools[written.name], written.arguments or "{}", validators))
                if not tooling.parallel:
                    break
        except (MalformedError, InvalidOutputError) as error:
            if not self.cut:
                raise (
                    error if isinstance(error, InvalidOutputError) else InvalidOutputError("tools", str(error))
                ) from None
        return calls

    def _written_calls(self, text: str) -> Iterator[WrittenCall]:
        tools, form = self._request.tooling.callable, self._form
        if self._tactic.calls == "native":
            # Some servers mend the JSON of a call that was cut short, which then only looks whole.
            whole = self._native[:-1] if self.cut else self._native
            yield from (WrittenCall(call.name, "".join(call.arguments)) for call in whole)
        elif self._tactic.calls:
            opens = form.trigger in text if form.trigger else text.lstrip().startswith(tuple(form.beginnings(tools)))
            self._calling |= opens
            if self._calling:
                yield from extraction.calls_in(text[max(text.find(form.trigger or ""), 0) :].lstrip(), form, tools)

    async def _valid_call(self, tool: Tool, arguments: str, validators: Validators) -> Call:
        text = arguments
        if tool.custom:
            given = None
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                given = json.loads(arguments)[CUSTOM_INPUT]
            if not isinstance(given, str):
                raise InvalidOutputError(tool.parameters.origin, f'{tool.name} takes one string, "{CUSTOM_INPUT}"')
            text = given
        if violation := await validators.check(tool.arguments, text if tool.input_grammar else arguments):
            cause = f"the arguments of {tool.name} break {violation.schema_path}: {violation.message}"
            raise InvalidOutputError(tool.arguments.origin, cause)
        return Call(self._choice, new_call_id(), tool.name, tool.custom, text)

    async def _valid_answer(self, answer: Answer, text: str, validators: Validators) -> str:
        if self.cut:
            return "" if self._tactic.wrapped else extraction.unfenced(text)
        is_json, causes = isinstance(answer.node, Json), []
        find = extraction.unwrapped if self._tactic.wrapped else extraction.candidates
        for candidate in dict.fromkeys(find(text, is_json=is_json)):
            if not (violation := await validators.check(answer, candidate)):
                spacing = self._request.spacing
                return extraction.respaced(candidate, spacing) if is_json and spacing else candidate
            causes.append(f"it breaks {violation.schema_path}: {violation.message}")
        raise InvalidOutputError(answer.origin, causes[0])


def _tokens_of(content: str, tokens: list[Token]) -> tuple[Token, ...]:
    """Those that overlap the part of the reply that was taken."""
    wanted, position, found = content.encode(), 0, []
    start = b"".join(token.data for token in tokens).find(wanted)
    for token in tokens if start >= 0 else ():
        if position < start + len(wanted) and start < position + len(token.data):
            found.append(token)
        position += len(token.data)
    return tuple(found)
