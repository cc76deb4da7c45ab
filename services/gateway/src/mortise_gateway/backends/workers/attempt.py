"""One attempt at a choice. It lets out only what is known to be valid, or what the client has asked to see sooner.

Each token goes to the transcript, which spells it, and then to the parser, which cuts the text into pieces. Free text
becomes an event at once. A constrained answer or a call's arguments is collected in an `OpenValue` and checked.
"""

from collections.abc import Sequence
from typing import Literal

from mortise_gateway.backends.workers.open_value import OpenValue, Sent
from mortise_gateway.backends.workers.overruling.watch import Objection, objection_to
from mortise_gateway.backends.workers.plan import Plan
from mortise_gateway.backends.workers.transcript import Step, Transcript
from mortise_gateway.core.events import Batch, Call, Content, MoreArguments, Spans, joined_spans, new_call_id
from mortise_gateway.core.request import Tool
from mortise_gateway.generation.checks import InvalidOutputError
from mortise_gateway.generation.overruling.overrule_log import OverruleLog
from mortise_gateway.prompts.history import json_or_text
from mortise_gateway.prompts.model import Model
from mortise_gateway.tool_formats.cursor import MalformedError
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


class Attempt:
    """Turns a reply's steps into events. `sent` is what an earlier attempt has sent of the value that it left open."""

    def __init__(self, plan: Plan, model: Model, choice: int, overrules: OverruleLog, sent: Sent | None) -> None:
        self.transcript = Transcript(model)
        self.calls = 0
        self.cut = False
        self.stop: str | None = None
        # The model has found no tool that fits, or has only made its last call again. Nothing of that has gone out.
        self.dead_end: Literal["declined", "repeated"] | None = None
        self._plan = plan
        self._choice = choice
        self._overrules = overrules
        self._sent_before = sent
        self._parser = ReplyParser(plan.expectation)
        self._events: Batch = []
        self._has_spoken = False
        # A reply has either a constrained answer or calls, so at most one value is open.
        self._value: OpenValue | None = None
        # The newest step's refusal, until a value has heard it.
        self._objection: Objection | None = None

    @property
    def sent(self) -> Sent | None:
        return self._value.sent if self._value and self._value.live else None

    @property
    def origin(self) -> str:
        """Names the request field that constrains what is being written."""
        rule = self._value.rule if self._value else self._plan.request.answer
        return rule.origin if rule else "tools"

    def take_events(self) -> Batch:
        """Returns the new events, among them one for all that a live value has settled since the last call."""
        if self._value and self._value.live:
            self._send(self._value, self._value.settled)
        events, self._events = self._events, []
        return events

    async def add(self, step: Step) -> None:
        """Reads one step. Raises RewindError at an invalid value, and DisputeError at one that may be bent."""
        request = self._plan.request
        self._parser.may_stop = len(self.transcript.steps) >= request.min_tokens
        text = self.transcript.add(step)
        if step.token in request.stop_token_ids and not (request.answer or self._value or self.calls):
            await self._read(self._parser.end(cut=True))
            self._stop_at(text)
            return
        # Refusals are judged before biases. Where the client favours the token, the model's own wish must not undo it.
        is_disputable = step.refusal and request.sampling.logit_bias.get(step.token, 0) <= 0
        self._objection = objection_to(self.transcript, text) if is_disputable else None
        try:
            pieces = self._parser.feed(text)
        except MalformedError as error:
            raise InvalidOutputError("tools", f"a call is malformed: {error}") from error
        await self._read(pieces)

    async def end(self, *, cut: bool) -> None:
        """Reads the end of the reply, and checks its answer unless it was `cut` short."""
        self.cut = cut
        await self._read(self._parser.end(cut=cut))
        request, value = self._plan.request, self._value
        if cut:
            if value and not value.tool:
                value.list_overruled(whole=False)
        elif (value and value.tool) or (request.tooling.required and not self.calls):
            raise InvalidOutputError("tools", "the reply ended without a whole call")
        elif request.answer and not self.calls:
            if not value:
                value = self._new_value(0)
                value.live = False  # nothing has gone out, so an empty answer can be written anew
            await value.checked()
        if value and (value.live or not value.tool):
            self._send(value, value.end)

    async def _read(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            match piece:
                case TextPiece() if not self._plan.request.answer:
                    self._add_content(piece.text, piece.end)
                case TextPiece() | ArgumentsPiece():
                    self._value = self._value or self._new_value(piece.end - len(piece.text))
                    self._value.extend(piece.text, piece.end)
                case CallStart():
                    self._start_call(piece.tool, piece.start)
                case CallEnd():
                    await self._end_call()
                case Stopped():
                    self._stop_at(piece.stop)
                case Declined():
                    self.dead_end = "declined"
        self._follow()

    def _new_value(self, start: int, tool: Tool | None = None) -> OpenValue:
        call, before = self.calls if tool else None, self._sent_before
        sent = before if before and before.call == call else Sent(call)
        return OpenValue(self._plan, self.transcript, self._overrules, start, sent, tool)

    def _follow(self) -> None:
        if self._value:
            objection, self._objection = self._objection, None
            self._value.follow(objection)

    def _start_call(self, tool: Tool, start: int) -> None:
        self._value = self._new_value(start, tool)
        is_announced = self._value.sent is self._sent_before
        if self._value.live and not is_announced:
            self._events.append(Call(self._choice, new_call_id(), tool.name, tool.custom, "", whole=False))

    async def _end_call(self) -> None:
        value = self._value
        assert value
        assert value.tool
        self._follow()
        tool, text = value.tool, await value.checked()
        self._value = None
        if self._repeats_an_answered_call(tool, value.text):
            self.dead_end = "repeated"
            return
        self.calls += 1
        if value.live:
            self._send(value, value.end)
            self._events.append(MoreArguments(self._choice, "", whole=True))
            return
        tokens = self.transcript.claim(value.start, value.end)
        # A custom tool's input is the reply's own text only if a grammar held it, and it had no escapes.
        is_own_input = bool(tool.input_grammar) and len(value.text) == value.end - value.start
        as_written = is_own_input if tool.custom else value.as_written
        forced = self._forced(value.text, value.end) if as_written else None
        self._events.append(Call(self._choice, new_call_id(), tool.name, tool.custom, text, True, tokens, forced))

    def _repeats_an_answered_call(self, tool: Tool, arguments: str) -> bool:
        if self.calls or self._has_spoken or not self._plan.answered_calls:
            return False
        return (tool.name, json_or_text(arguments.replace(self._plan.joiner, ""))) in self._plan.answered_calls

    def _stop_at(self, stop: str) -> None:
        self.stop = stop
        if self._plan.request.include_stop_str_in_output:
            self._add_content(stop, len(self.transcript.text))

    def _send(self, value: OpenValue, end: int) -> None:
        """Makes an event of the value's unsent text before this offset."""
        start = max(value.start, value.sent.end)
        if not (text := value.take_until(end)):
            return
        if value.tool:
            tokens = self.transcript.claim(start, value.sent.end)
            forced = self._forced(text, value.sent.end) if value.as_written else None
            self._events.append(MoreArguments(self._choice, text, False, tokens, forced))
        else:
            self._add_content(text, value.sent.end)

    def _add_content(self, written: str, end: int) -> None:
        if not (text := written.replace(self._plan.joiner, "")):
            return
        self._has_spoken = True
        tokens, forced = self.transcript.claim(end - len(written), end), self._forced(written, end)
        if self._events and isinstance(last := self._events[-1], Content):
            forced = joined_spans(last.forced, len(last.text), forced)
            self._events[-1] = Content(self._choice, last.text + text, last.tokens + tokens, forced)
        else:
            self._events.append(Content(self._choice, text, tokens, forced))

    def _forced(self, text: str, end: int) -> Spans | None:
        """Returns what the grammar forced of a text, as offsets in that text without its joiners."""
        if not self._plan.request.options.mark_forced:
            return None
        spans, joiner = self.transcript.forced_between(end - len(text), end), self._plan.joiner
        if not joiner:
            return spans
        return tuple(
            (first - text.count(joiner, 0, first), last - text.count(joiner, 0, last)) for first, last in spans
        )
