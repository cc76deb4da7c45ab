"""Reads text that is still arriving. A reader is a generator that yields whenever it needs more."""

import re
from collections.abc import Callable, Collection, Generator
from typing import TypeAlias, TypeVar

_T = TypeVar("_T")
Reader: TypeAlias = Generator[None, None, _T]

# In a text that is looked for, each of these stands for a run of characters: a call's id, its number, or whitespace.
ID, INDEX, BLANK = "\x01", "\x02", "\x03"
WILDCARDS = {ID: "A-Za-z0-9_\\-", INDEX: "0-9", BLANK: " \\t\\n"}
_RUNS = {wildcard: re.compile(f"[{characters}]*") for wildcard, characters in WILDCARDS.items()}
_WILDCARD = re.compile(f"([{''.join(WILDCARDS)}])")


class CutShortError(Exception):
    """The text ended inside something."""


class MalformedError(Exception):
    """The text is not what its grammar allows."""


class Cursor:
    """A position in text that is arriving. It holds only what has not been taken, so no text is scanned twice."""

    def __init__(self) -> None:
        self.pending = ""
        self.position = 0
        self.ended = False

    def take(self, count: int) -> str:
        text, self.pending = self.pending[:count], self.pending[count:]
        self.position += len(text)
        return text

    def more(self) -> Reader[None]:
        if self.ended:
            raise CutShortError
        yield

    def look(self, options: Collection[str]) -> Reader[str | None]:
        """Returns the option that takes the most of the text, without taking it."""
        while True:
            lengths = {option: length for option in options if (length := _reach(option, self.pending)) is not None}
            whole = [option for option, length in lengths.items() if length <= len(self.pending)]
            if len(whole) == len(lengths) or self.ended:
                return max(whole, key=lengths.__getitem__, default=None)
            options = lengths
            yield

    def expect(self, *options: str) -> Reader[str]:
        """Takes one of the options, and returns it."""
        found = yield from self.look(options)
        if found is None:
            if self.begins(options):
                raise CutShortError
            shown = _WILDCARD.sub("", options[0])
            raise MalformedError(f"{self.pending[:40]!r} stands where {shown!r} or the like should")
        self.take(_reach(found, self.pending) or 0)
        return found

    def begins(self, options: Collection[str]) -> bool:
        """Tells whether the pending text could go on to be one of the options."""
        return any(_reach(option, self.pending) is not None for option in options)

    def ends_within(self, options: Collection[str]) -> bool:
        """Tells whether the text has ended before the end of an option that it begins."""
        return self.ended and any((_reach(option, self.pending) or 0) > len(self.pending) for option in options)

    def until(self, needles: Collection[str], sink: Callable[[str], object]) -> Reader[str | None]:
        """Passes on all text before the first needle, which stays pending. None when the text ends without one.

        Of needles that start at the same place the first listed wins, however the text was cut into pieces.
        """
        while True:
            start, needle = self._earliest(needles)
            if start:
                sink(self.take(start))
            if (needle and self.pending.startswith(needle)) or self.ended:
                return needle
            yield

    def _earliest(self, needles: Collection[str]) -> tuple[int, str | None]:
        """Returns the first needle and its offset. A needle that the text so far only begins counts too."""
        best: tuple[int, str | None] = len(self.pending), None
        for needle in needles:
            start = self.pending.find(needle[0], 0, best[0])
            while start >= 0:
                window = self.pending[start : start + len(needle)]
                if window == needle or (needle.startswith(window) and not self.ended):
                    best = start, needle
                    break
                start = self.pending.find(needle[0], start + 1, best[0])
        return best


def starts_with(text: str, options: Collection[str]) -> bool:
    return any((length := _reach(option, text)) is not None and length <= len(text) for option in options)


def _reach(option: str, text: str) -> int | None:
    """Returns how much of the text the option takes, or more than all of it if the text only begins the option."""
    at = 0
    for part in _WILDCARD.split(option):
        if part in _RUNS and (run := _RUNS[part].match(text, at)):
            at = run.end() if run.end() < len(text) else len(text) + 1  # the run may go on
        elif part.startswith(text[at : at + len(part)]):
            at += len(part)
        else:
            return None
        if at > len(text):
            break
    return at
