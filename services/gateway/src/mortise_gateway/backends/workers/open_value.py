"""A constrained answer or a call's arguments, from its first character until it has been checked."""

from dataclasses import replace
from typing import NamedTuple

from mortise_gateway.backends.workers.overruling.watch import Objection, Watch
from mortise_gateway.backends.workers.plan import Plan
from mortise_gateway.backends.workers.transcript import Resumption, Transcript
from mortise_gateway.core.request import Tool
from mortise_gateway.core.scanner import locate
from mortise_gateway.generation.checks import Checks, InvalidOutputError
from mortise_gateway.generation.overruling.overrule_log import OverruleLog
from mortise_grammar.constraint import JSON, UNIQUE_KEYS, Json


class RewindError(Exception):
    """Stops an attempt at text that the client has not seen, and that is to be written anew."""

    def __init__(self, resumption: Resumption, fault: InvalidOutputError | None = None) -> None:
        super().__init__()
        self.resumption = resumption
        # None where the text is valid but unwanted, which does not count as a failure.
        self.fault = fault


class Sent(NamedTuple):
    """What the client has of a value that is still arriving. A later attempt must begin with the same."""

    # The call's index, or None for the content.
    call: int | None
    characters: int = 0
    # The offset in the reply's text at which they end.
    end: int = 0


class OpenValue:
    """The answer or, given a `tool`, the arguments of a call. All its offsets are in the reply's text."""

    def __init__(
        self, plan: Plan, transcript: Transcript, overrules: OverruleLog, start: int, sent: Sent, tool: Tool | None
    ) -> None:
        request = plan.request
        rule = tool.arguments if tool else request.answer
        notation = plan.expectation.tool_format.notation if tool else JSON
        assert rule
        assert plan.artifact
        self.rule, self.tool, self.sent = rule, tool, sent
        self.text = ""
        self.start = self.end = start
        # Nothing before this will be mended, so a live value may go out up to here.
        self.settled = start
        # Its text is the model's own, and not a translation into JSON.
        self.as_written = notation.kind == "json"
        self._transcript, self._overrules, self._joiner = transcript, overrules, plan.joiner
        self._checks = Checks(plan.artifact.validators, plan.context)
        # For a translation: where each piece ends in the reply's text, and in the value's.
        self._piece_ends: list[tuple[int, int]] = []
        self._watch = None
        if isinstance(rule.node, Json):
            self._watch = Watch(replace(rule.node, notation=notation), start, sent.call, overrules)

        unheld = {each.keyword for origin, each in plan.artifact.checked() if rule.covers(origin)}
        self._may_repeat_keys = self.as_written and UNIQUE_KEYS in unheld and not rule.tagged
        if self._may_repeat_keys:
            unheld.remove(UNIQUE_KEYS)  # `follow` holds it
        may_stream = not tool or (request.options.stream_arguments and not tool.custom and not plan.answered_calls)
        # It goes out as it comes, and cannot be taken back. One that the mask does not hold in full may have to be.
        self.live = request.stream and may_stream and not unheld and not plan.joiner

    def extend(self, text: str, end: int) -> None:
        self.text += text
        self.end = end
        if not self.as_written:
            self._piece_ends.append((end, len(self.text)))

    def follow(self, objection: Objection | None) -> None:
        """Reads the reply's newest text, and the refusal in it. Raises DisputeError, or RewindError at a repeat."""
        transcript, watch = self._transcript, self._watch
        if not watch:
            self.settled = self.end
            return
        if objection and objection.offset >= watch.read:
            watch.feed(transcript.text[watch.read : objection.offset])
            watch.hear(objection)
        watch.feed(transcript.text[watch.read :])
        if self._may_repeat_keys and (repeat := watch.scanner.repeat):
            avoid = [transcript.steps[transcript.count_before(self.start + start)].token for start in repeat.starts]
            fault = InvalidOutputError(self.rule.origin, f"it repeats the key {repeat.key[:64]!r}")
            raise RewindError(Resumption(transcript.steps_before(self.start + repeat.starts[-1]), avoid=avoid), fault)
        if self.live:
            settled = watch.settled
            if self._may_repeat_keys and watch.scanner.state == "in_key":
                settled = min(settled, self.start + watch.scanner.key_start + 1)  # the key may yet be a repeat
            self.settled = max(self.settled, min(self.end, transcript.token_start(settled)))

    def take_until(self, end: int) -> str:
        """Returns the unsent text that the reply has before this offset, and counts it as sent."""
        characters = end - self.start
        if not self.as_written:
            end, characters = next((ends for ends in reversed(self._piece_ends) if ends[0] <= end), (self.start, 0))
        if text := self.text[self.sent.characters : characters]:
            self.sent = Sent(self.sent.call, characters, end)
        return text

    async def checked(self) -> str:
        """Returns the whole value as the client gets it. An invalid one is rewound to its fault, unless it is live."""
        if self._watch and not self.tool:
            self._watch.feed("\n")  # which ends a number that stands alone
        written = self.text.replace(self._joiner, "")
        try:
            if self.tool:
                text = await self._checks.arguments(self.tool, written)
            else:
                text = await self._checks.answer(self.rule, written)
        except InvalidOutputError as fault:
            if self.live:
                raise
            offset = locate(written, fault.path).start if self.as_written and self._watch else 0
            raise RewindError(Resumption(self._transcript.steps_before(self.start + offset)), fault) from None
        self.list_overruled(whole=True)
        return text

    def list_overruled(self, *, whole: bool) -> None:
        if self._watch:
            self._overrules.close(self.sent.call, self.text if whole else None, self.rule.origin)
