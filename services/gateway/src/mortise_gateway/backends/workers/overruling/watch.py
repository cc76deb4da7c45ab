"""Follows one JSON answer or one call's arguments, and tells the refusals that touch a value from those of layout."""

import re
from dataclasses import dataclass
from os.path import commonprefix

from mortise_gateway.backends.workers.transcript import Transcript
from mortise_gateway.core.events import Keyword
from mortise_gateway.core.scanner import Container, Scanner, Slot
from mortise_gateway.generation.overruling.overrule_log import Address, Entry, OverruleLog
from mortise_gateway.generation.overruling.rules import DATE_FORMATS, is_multiple
from mortise_gateway.generation.overruling.values import read_own
from mortise_grammar.constraint import Json
from mortise_grammar.notation import raw_string_keys
from mortise_grammar.outline import Outline, Path
from mortise_grammar.refusals import Refusal

_MOST_HEARINGS = 4
_NUMBER = re.compile(r"-?\d")
_ENDS_A_NUMBER = re.compile(r" *(?:[\n\t\]})]|\Z)")
_SCALAR = re.compile(r'\s*[-\d"]')


@dataclass(frozen=True)
class Objection:
    """A refusal, from the first character at which the wanted token and the written one differ."""

    refusal: Refusal
    # The reply's tokens before the refused one.
    position: int
    # The offset in the reply's text.
    offset: int
    wanted: str
    written: str


def objection_to(transcript: Transcript, written: str) -> Objection | None:
    """Returns the objection to the newest step, which added this text, unless the model wanted a start of it."""
    if not (refusal := transcript.steps[-1].refusal):
        return None
    # A token that adds no text is the model's wish to end, as a line break is.
    wanted = transcript.spell([refusal.token]) or "\n"
    if (shared := len(commonprefix([wanted, written]))) == len(wanted):  # noqa: RUF071 - these are not paths
        return None
    offset = len(transcript.text) - len(written) + shared
    return Objection(refusal, len(transcript.steps) - 1, offset, wanted[shared:], written[shared:])


class DisputeError(Exception):
    """Stops an attempt at a value that the model may have meant otherwise."""

    def __init__(self, watch: "Watch", slot: Slot, objection: Objection | None) -> None:
        super().__init__(slot.path)
        self.watch = watch
        self.slot = slot
        # None where nothing was refused, but a whole number was found to be cut or no multiple.
        self.objection = objection

    @property
    def address(self) -> Address:
        return self.watch.call, self.slot.path


class Watch:
    def __init__(self, node: Json, start: int, call: int | None, overrules: OverruleLog) -> None:
        self.node = node
        # Where the value starts in the reply's text.
        self.start = start
        self.call = call
        self.outline = Outline.of(node.schema)
        self.scanner = Scanner(
            node.notation, raw_string_keys(node.schema) if node.notation.kind == "tags" else frozenset()
        )
        self._overrules = overrules

    @property
    def read(self) -> int:
        """Returns the offset in the reply's text up to which it has been fed."""
        return self.start + len(self.scanner.text)

    @property
    def settled(self) -> int:
        """Returns the offset in the reply's text before which nothing will be mended.

        A number or a date waits until it has ended, and a key that could be left out until its value has begun.
        """
        scanner, slot = self.scanner, self.scanner.slot
        if scanner.state == "string":
            waits = slot.start == len(scanner.text) - 1 or self.outline.at(slot.path).get("format") in DATE_FORMATS
        else:
            waits = scanner.state in ("colon", "value", "bare")
        open_slot = slot if waits else self._number_just_ended()
        if open_slot:
            return self.start + (open_slot.member_start if self.is_optional(open_slot) else open_slot.lead)
        if scanner.container and scanner.state in ("after", "key", "in_key"):
            outline = self.outline.at(scanner.container.slot.path)
            if len(outline.required) < len(outline.keys):
                return self.start + scanner.container.filled
        return self.read

    @property
    def is_before_first_key(self) -> bool:
        return self.scanner.state == "key" and self.scanner.text.endswith("{")

    def is_optional(self, slot: Slot) -> bool:
        if not slot.path or not isinstance(key := slot.path[-1], str):
            return False
        outline = self.outline.at(slot.path[:-1])
        return key in outline.keys and key not in outline.required

    def feed(self, text: str) -> None:
        for slot in self.scanner.feed(text):
            if slot.start is None or not _NUMBER.match(self.scanner.text, slot.start) or slot.raw:
                continue
            if self._overrules.is_cut((self.call, slot.path), self.scanner.text_of(slot)) or self._is_no_multiple(slot):
                raise DisputeError(self, slot, None)

    def hear(self, objection: Objection) -> None:
        """Takes a refusal at the end of the text so far."""
        if self.is_before_first_key and objection.wanted.isspace() and objection.written.startswith(('""', "}")):
            assert self.scanner.container
            if self._is_open(self.scanner.container.slot, objection):
                raise DisputeError(self, self.scanner.container.slot, objection)
        if (slot := self._value_at_stake(objection)) and self._is_open(slot, objection):
            raise DisputeError(self, slot, objection)
        if container := self.scanner.container:
            self._note_ending(container, objection)

    def _is_no_multiple(self, slot: Slot) -> bool:
        """Notes a number that breaks `multipleOf`, which few masks hold. Drawn again, it would seldom fit."""
        outline, earlier = self.outline.at(slot.path), self._overrules.entries.get((self.call, slot.path))
        if outline.get("multipleOf") is None or (earlier and earlier.closed):
            return False
        own = read_own(self.scanner.text + " ", slot)
        if own.number is None or is_multiple(own.number, outline):
            return False
        asked_again = bool(earlier and earlier.asked_again)
        self._overrules.entries[self.call, slot.path] = Entry("multipleOf", 1.0, outline, 0, own, asked_again)
        return True

    def _value_at_stake(self, objection: Objection) -> Slot | None:
        """Returns the value that the refusal changes, or None if it only changes the layout."""
        scanner, slot, wanted = self.scanner, self.scanner.slot, objection.wanted
        match scanner.state:
            case "string" | "raw":
                return slot
            case "value" if slot.within:
                return slot if wanted.strip() and not wanted.lstrip().startswith("]") else None
            case "value":
                # Before the answer, a model may want a sentence or a code fence.
                is_container = {"object", "array"} & set(self.outline.types) or self.node.object_only
                return slot if _SCALAR.match(wanted) and not is_container else None
            case "bare" if _NUMBER.match(scanner.text_of(slot)):
                both_end = _ENDS_A_NUMBER.match(wanted) and not re.match(r"[\d.eE]", objection.written)
                wants_more_items = slot.within == "array" and wanted[0] == "," and objection.written[:1] in "]\n"
                return None if both_end or wants_more_items else slot
            case "bare":
                return None if scanner.text_of(slot).lower() in ("true", "false", "null", "none") else slot
        return self._number_just_ended() if wanted[0].isdigit() else None

    def _is_open(self, slot: Slot, objection: Objection) -> bool:
        """Whether the referee has yet to decide on this refusal."""
        overrules, address = self._overrules, (self.call, slot.path)
        entry = overrules.entries.get(address)
        is_heard = overrules.passed == (objection.position, objection.refusal.token) or (entry and entry.closed)
        # A constant tells the client nothing of what the model read.
        outline = self.outline.at(slot.path)
        is_constant = len(outline.options) == 1 and len(outline.branches) == 1
        return not is_heard and not is_constant and overrules.hearings[address] < _MOST_HEARINGS

    def _number_just_ended(self) -> Slot | None:
        """Finds a number before the last character, which may yet turn out to separate its thousands."""
        scanner, slot = self.scanner, self.scanner.slot
        just_ended = scanner.state in ("after", "key") and slot.end == len(scanner.text) - 1
        return slot if just_ended and _NUMBER.match(scanner.text_of(slot)) else None

    def _note_ending(self, container: Container, objection: Objection) -> None:
        """Lists a container that the model wanted to end, or to go on with, and could not."""
        state, wanted = self.scanner.state, objection.wanted
        if state not in ("after", "key", "bare", "value"):
            return
        path = container.slot.path
        outline = self.outline.at(path)
        breaks_line = state in ("after", "bare") and wanted[0] == "\n" and objection.written.startswith(",")
        ends = breaks_line or wanted.lstrip().startswith(container.closer)
        count = len(container.members) - (1 if state == "value" else 0)  # less one that is only awaited
        if container.kind != "array":
            written = {member.path[-1] for member in container.members}
            for key in outline.keys if ends else ():
                if key in outline.required and key not in written:
                    self._note((*path, key), "required", objection)
        elif ends and isinstance(least := outline.get("minItems"), int) and count < least:
            self._note(path, "minItems", objection)
        elif wanted.startswith(",") and outline.get("maxItems") == count:
            self._note(path, "maxItems", objection)

    def _note(self, path: Path, keyword: Keyword, objection: Objection) -> None:
        entry = Entry(keyword, objection.refusal.probability, self.outline.at(path), objection.position)
        self._overrules.entries.setdefault((self.call, path), entry)
