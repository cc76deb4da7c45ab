"""One attempt at a choice. It lets out only what is known to be valid, or what the client has asked to see sooner."""

import json
import secrets
import string
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mortise_common.errors import ConstraintUnsatisfiedError
from mortise_gateway.events import Call, Content, Event, MoreArguments
from mortise_gateway.generation.locate import offset_of
from mortise_gateway.generation.plan import Plan
from mortise_gateway.generation.transcript import Step, Transcript
from mortise_gateway.model import Model
from mortise_gateway.request import CUSTOM_INPUT, Answer, Tool
from mortise_gateway.tool_formats.cursor import MalformedError
from mortise_gateway.tool_formats.notations import JSON
from mortise_gateway.tool_formats.parser import (
    ArgumentsPiece,
    CallEnd,
    CallStart,
    Declined,
    Piece,
    ReplyParser,
    Stopped,
    TextPiece,
)
from mortise_grammar.constraint import Json

_ID_LETTERS = string.ascii_letters + string.digits


class RedoableError(ConstraintUnsatisfiedError):
    """A value is invalid and the client has not seen it. `kept` are the tokens that come before it."""

    def __init__(self, message: str, param: str, kept: list[Step]) -> None:
        super().__init__(message, param)
        self.kept = kept


@dataclass
class _Value:
    """A constrained answer or a call's arguments, while it arrives."""

    start: int
    # Its pieces go out as they come, so it cannot be taken back.
    live: bool
    pieces: list[str] = field(default_factory=list)
    end: int = 0

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Draft:
    def __init__(self, plan: Plan, model: Model, choice: int, *, stream_arguments: bool) -> None:
        self.transcript = Transcript(model)
        self.calls = 0
        self.declined = False
        self.stop: str | None = None
        self._plan = plan
        self._choice = choice
        self._stream_arguments = stream_arguments
        self._parser = ReplyParser(plan.expectation)
        self._events: list[Event] = []
        self._answer: _Value | None = None
        self._call: tuple[Tool, _Value] | None = None

    def take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    async def add(self, step: Step) -> None:
        try:
            pieces = self._parser.feed(self.transcript.add(step))
        except MalformedError as error:
            raise ConstraintUnsatisfiedError(f"tools: the model wrote a malformed call: {error}", "tools") from error
        await self._handle(pieces)

    async def end(self, *, cut: bool) -> None:
        await self._handle(self._parser.end(cut=cut))
        request = self._plan.request
        if not cut and (self._call or (request.tooling.required and not self.calls)):
            raise ConstraintUnsatisfiedError("tools: the reply ended without a whole call", "tools")
        if request.answer and not cut and not self.calls:
            await self._check(request.answer, self._answer or _Value(0, live=False), as_written=True)
        if self._answer and not self._answer.live:
            self._add_content(self._answer.text, self._answer.end)

    async def _handle(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            match piece:
                case TextPiece():
                    self._on_text(piece)
                case CallStart():
                    self._on_call_start(piece)
                case ArgumentsPiece():
                    self._on_arguments(piece)
                case CallEnd():
                    await self._on_call_end()
                case Stopped():
                    self.stop = piece.stop
                case Declined():
                    self.declined = True

    def _on_text(self, piece: TextPiece) -> None:
        if answer := self._plan.request.answer:
            self._answer = self._answer or _Value(piece.end - len(piece.text), self._may_stream(answer.origin))
            self._answer.pieces.append(piece.text)
            self._answer.end = piece.end
            if not self._answer.live:
                return
        self._add_content(piece.text, piece.end)

    def _on_call_start(self, piece: CallStart) -> None:
        tool = piece.tool
        live = self._stream_arguments and not tool.custom and self._may_stream(tool.parameters.origin)
        self._call = tool, _Value(piece.start, live)
        if live:
            self._events.append(Call(self._choice, _call_id(), tool.name, tool.custom, "", whole=False))

    def _on_arguments(self, piece: ArgumentsPiece) -> None:
        assert self._call
        value = self._call[1]
        value.pieces.append(piece.text)
        value.end = piece.end
        if value.live:
            self._events.append(
                MoreArguments(self._choice, piece.text, False, self.transcript.claim(value.start, value.end))
            )

    async def _on_call_end(self) -> None:
        assert self._call
        tool, value = self._call
        await self._check(tool.arguments, value, as_written=self._plan.expectation.form.notation is JSON)
        self._call = None
        self.calls += 1
        if value.live:
            self._events.append(MoreArguments(self._choice, "", whole=True))
            return
        text = json.loads(value.text)[CUSTOM_INPUT] if tool.custom and not tool.input_grammar else value.text
        tokens = self.transcript.claim(value.start, value.end)
        self._events.append(Call(self._choice, _call_id(), tool.name, tool.custom, text, tokens=tokens))

    async def _check(self, rule: Answer, value: _Value, *, as_written: bool) -> None:
        """Only in text that is `as_written` by the model can the offending part be told from the rest."""
        assert self._plan.artifact
        violation = await self._plan.artifact.validators.check(rule, value.text)
        if violation is None:
            return
        message = f"{rule.origin}: the model's output breaks {violation.schema_path}: {violation.message}"
        if value.live:
            raise ConstraintUnsatisfiedError(message, rule.origin)
        offset = offset_of(value.text, violation.instance_path) if as_written and isinstance(rule.node, Json) else 0
        raise RedoableError(message, rule.origin, self.transcript.before(value.start + offset))

    def _may_stream(self, origin: str) -> bool:
        """Where the mask does not hold everything, a value may have to be generated again."""
        checked = self._plan.artifact.compiled.checked if self._plan.artifact else []
        return self._plan.request.stream and not any(keyword.origin == origin for keyword in checked)

    def _add_content(self, text: str, end: int) -> None:
        tokens = self.transcript.claim(end - len(text), end)
        if self._events and isinstance(last := self._events[-1], Content):
            self._events[-1] = replace(last, text=last.text + text, tokens=last.tokens + tokens)
        else:
            self._events.append(Content(self._choice, text, tokens))


def _call_id() -> str:
    """Nine letters or digits, which every model family and provider takes back."""
    return "".join(secrets.choice(_ID_LETTERS) for _ in range(9))
