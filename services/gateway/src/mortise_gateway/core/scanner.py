"""The gateway's one incremental scanner: it follows a value's text as it arrives, and knows the path of each part.

It reads JSON, and the other notations of a call's arguments. It validates nothing, and never fails on broken text.
"""

import json
import math
import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import Literal

from mortise_grammar.constraint import JSON, Notation
from mortise_grammar.outline import Path

# `key` and `value` wait for one to begin, and `after` waits for a comma or a closing bracket.
# The `skip` states pass over a container that is deeper than was asked for.
State = Literal["key", "in_key", "colon", "value", "string", "bare", "raw", "skip", "skip_string", "after", "done"]
Kind = Literal["object", "array", "python", "tags"]

# A longer text that is scanned all at once is kept off the event loop.
LONG_CHARACTERS = 2**12

_BLANKS = re.compile(r"\s*")
_STRING_BODIES = {quote: re.compile(rf"(?:[^{quote}\\]+|\\.)*+", re.DOTALL) for quote in "\"'"}
_BARE_ENDS = r"[\s,\]})]"
_DELIMITER = re.compile(r"[,\]})]")
_NESTING = re.compile(r'["{}\[\]]')
_KEY_OR_END = {False: re.compile(r'["}]'), True: re.compile(r"[\"'}]")}
_PYTHON_KEY = re.compile(r"\s*(?:\)|([^=)]*)=)")
_GEMMA_KEY = re.compile(r"\}|([^:]*):")


@dataclass(slots=True)
class Slot:
    """The offsets of one value in the text. Its member is the comma, the key and the value together."""

    path: Path
    # The kind and the closer of its container, if it has one. The container itself would make a reference cycle.
    within: Kind | None
    closer: str
    member_start: int
    key_start: int
    # Just after the colon, or after the comma or bracket before an item.
    lead: int
    start: int | None = None
    end: int | None = None
    # The text that ends it, if it stands as it is, with no escapes.
    raw_end: str = ""

    @property
    def raw(self) -> bool:
        return bool(self.raw_end)


@dataclass(slots=True)
class Container:
    """An object, an array, or a call's arguments in another notation."""

    kind: Kind
    slot: Slot
    # Where the next member starts.
    filled: int
    # The bracket that ends it. In tags, the text that ends a member.
    closer: str
    members: list[Slot] = field(default_factory=list)
    # Where each key starts, after its quote.
    keys: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class RepeatedKey:
    key: str
    # Where each of the object's keys starts in the text, after its quote. The last is the repeat.
    starts: tuple[int, ...]


class Scanner:
    def __init__(
        self, notation: Notation = JSON, raw_keys: Set[str] = frozenset(), depth: float = math.inf, start: int = 0
    ) -> None:
        """Makes a scanner of the value at `start`. Each part whose path has up to `depth` steps gets a slot."""
        self.notation = notation
        self.raw_keys = raw_keys
        self.text = ""
        self.state: State = "value"
        # The value that is awaited, is being read, or has just ended.
        self.slot = Slot((), None, "", 0, 0, 0)
        self.container: Container | None = None
        # The first key that an object has twice. No grammar can prevent one where the model chooses the keys.
        self.repeat: RepeatedKey | None = None
        self.key_start = 0
        self._outer: list[Container | None] = []
        self._depth = depth
        self._unclosed = 0
        self._at = start
        self._ended: list[Slot] = []
        self._quote = '"'
        self._bare_end = re.compile("|".join([_BARE_ENDS, *map(re.escape, notation.after_value[:1])]))
        if notation.kind == "python" or notation.kind == "tags":
            self.slot.start = 0
            self._open(notation.kind, notation.end_of_raw or ")")

    def feed(self, text: str) -> list[Slot]:
        """Reads more text, and returns the values that end in it."""
        self.text += text
        while self._at < len(self.text) and self.state != "done" and getattr(self, f"_on_{self.state}")():
            pass
        ended, self._ended = self._ended, []
        return ended

    def text_of(self, slot: Slot) -> str:
        return "" if slot.start is None else self.text[slot.start : slot.end]

    # Each of these reads on from its state, and says whether there was enough text to leave it.

    def _on_value(self) -> bool:
        if (blanks := _BLANKS.match(self.text, self._at)) and blanks.end() == len(self.text):
            return False
        self._at = blanks.end() if blanks else self._at
        sign = self.text[self._at]
        if sign == "]" and self.container and self.container.kind == "array":
            self.container.members.pop()
            return self._close(self._at + 1)
        if (quote := self.notation.quote) and quote.startswith(self.text[self._at : self._at + len(quote)]):
            return self._at + len(quote) <= len(self.text) and self._begin_raw(self._at + len(quote))
        self.slot.start = self._at
        if sign not in '{["' and not (sign == "'" and self.notation.apostrophes):
            self.state = "bare"
            return True
        self._at += 1
        if sign in "\"'":
            self._quote, self.state = sign, "string"
        elif len(self.slot.path) >= self._depth:
            self.state, self._unclosed = "skip", 1
        elif sign == "{":
            self._open("object", "}")
        else:
            self._open("array", "]")
        return True

    def _on_string(self) -> bool:
        return self._passes_quote() and self._end_value(self._at)

    def _on_bare(self) -> bool:
        found = self._bare_end.search(self.text, self._at)
        return found is not None and self._end_value(found.start())

    def _on_raw(self) -> bool:
        if (end := self.text.find(self.slot.raw_end, self._at)) < 0:
            self._at = max(self._at, len(self.text) - len(self.slot.raw_end))
            return False
        self._end_value(end)
        if self.container:
            self._at = self.container.filled = end + len(self.notation.quote)
        return True

    def _on_skip(self) -> bool:
        if not (found := _NESTING.search(self.text, self._at)):
            self._at = len(self.text)
            return False
        self._at = found.end()
        if found[0] == '"':
            self.state = "skip_string"
            return True
        self._unclosed += 1 if found[0] in "{[" else -1
        return self._unclosed > 0 or self._end_value(self._at)

    def _on_skip_string(self) -> bool:
        if closed := self._passes_quote():
            self.state = "skip"
        return closed

    def _on_after(self) -> bool:
        assert self.container
        if self.container.kind == "tags":
            if (end := self.text.find(self.notation.after_value, self._at)) < 0:
                return False
            self._at = self.container.filled = end + len(self.notation.after_value)
        elif not (found := _DELIMITER.search(self.text, self._at)):
            return False
        elif found[0] != ",":
            return self._close(found.end())
        else:
            self._at = found.end()
        self._next_member()
        return True

    def _on_key(self) -> bool:
        assert self.container
        if self.container.kind == "tags":
            return self._on_tagged_key(self.notation.separator if self.container.members else "")
        if self.container.kind == "python" or self.notation.kind == "gemma":
            pattern = _PYTHON_KEY if self.container.kind == "python" else _GEMMA_KEY
            if not (found := pattern.match(self.text, self._at)):
                return False
            if found[1] is None:
                return self._close(found.end())
            return self._await(found[1].strip(), found.start(1), found.end())
        if not (found := _KEY_OR_END[self.notation.apostrophes].search(self.text, self._at)):
            return False
        if found[0] == "}":
            return self._close(found.end())
        self.key_start, self._at, self.state = found.start(), found.end(), "in_key"
        self._quote = found[0]
        return True

    def _on_tagged_key(self, separator: str) -> bool:
        notation = self.notation
        opening = separator + notation.before_key
        if not opening.startswith(self.text[self._at : self._at + len(opening)]):
            return self._close(len(self.text))
        ends = "|".join(map(re.escape, (notation.after_key, *notation.after_other_keys)))
        if not (found := re.compile(f"{re.escape(opening)}(.*?)({ends})").match(self.text, self._at)):
            return False
        self._await(found[1], found.start(), found.end())
        is_raw = found[2] == notation.after_key if notation.after_other_keys else found[1] in self.raw_keys
        return not is_raw or self._begin_raw(found.end())

    def _on_in_key(self) -> bool:
        assert self.container
        if not self._passes_quote():
            return False
        try:
            key = json.loads(self.text[self.key_start : self._at])
        except ValueError:
            key = self.text[self.key_start + 1 : self._at - 1]
        keys, start = self.container.keys, self.key_start + 1
        if keys.setdefault(key, start) != start:
            self.repeat = self.repeat or RepeatedKey(key, (*keys.values(), start))
        self._await(key, self.key_start, self._at)
        self.state = "colon"
        return True

    def _on_colon(self) -> bool:
        if (colon := self.text.find(":", self._at)) < 0:
            return False
        self._at = self.slot.lead = colon + 1
        self.state = "value"
        return True

    def _passes_quote(self) -> bool:
        """Reads on in a string, and says whether its closing quote has been passed."""
        if body := _STRING_BODIES[self._quote].match(self.text, self._at):
            self._at = body.end()
        closed = self.text.startswith(self._quote, self._at)
        if closed:
            self._at += 1
        return closed

    def _open(self, kind: Kind, closer: str) -> None:
        self._outer.append(self.container)
        self.container = Container(kind, self.slot, self._at, closer)
        self._next_member()

    def _next_member(self) -> None:
        assert self.container
        if self.container.kind == "array":
            self._await(len(self.container.members), self._at, self._at)
        else:
            self.state = "key"

    def _await(self, step: str | int, key_start: int, lead: int) -> bool:
        container = self.container
        assert container
        path = (*container.slot.path, step)
        self.slot = Slot(path, container.kind, container.closer, container.filled, key_start, lead)
        container.members.append(self.slot)
        self._at, self.state = lead, "value"
        return True

    def _begin_raw(self, start: int) -> bool:
        self._at = self.slot.lead = self.slot.start = start
        self.slot.raw_end, self.state = self.notation.end_of_raw, "raw"
        return True

    def _end_value(self, end: int) -> bool:
        self._at = self.slot.end = end
        self._ended.append(self.slot)
        if self.container:
            self.container.filled = end
        self.state = "after" if self.container else "done"
        return True

    def _close(self, end: int) -> bool:
        assert self.container
        self.slot, self.container = self.container.slot, self._outer.pop()
        return self._end_value(end)


def locate(text: str, path: Sequence[str | int]) -> slice:
    """Finds a value in a whole JSON text. Where the path leads nowhere, finds the innermost value on the way."""
    scanner, wanted = Scanner(depth=len(path)), tuple(map(str, path))
    found = scanner.slot
    for slot in scanner.feed(text + "\n"):
        if len(slot.path) > len(found.path) and tuple(map(str, slot.path)) == wanted[: len(slot.path)]:
            found = slot
    return slice(found.start or 0, found.end)
