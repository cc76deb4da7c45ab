"""Reads lines, server-sent events and `Retry-After` from an HTTP reply, whichever client fetched it.

The readers take bytes as they arrive. httpx's own line reader also splits at U+2028 and U+0085, which JSON may hold
unescaped, and it has no size bound.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_LONGEST_LINE_BYTES = 64 * 2**20
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h)")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class LineTooLongError(ValueError):
    """A line is longer than the reader's bound."""


class LineReader:
    """Splits a stream at line feeds, in time that is linear however it is cut into pieces."""

    def __init__(self, longest: int = _LONGEST_LINE_BYTES) -> None:
        self._longest = longest
        self._pending = bytearray()

    def feed(self, piece: bytes) -> list[bytes]:
        """Returns the lines that `piece` completes."""
        *lines, rest = piece.split(b"\n")
        if lines and self._pending:
            lines[0] = b"".join([self._pending, lines[0]])
            self._pending.clear()
        self._pending += rest
        if max([len(self._pending), *map(len, lines)]) > self._longest:
            raise LineTooLongError(f"a line is over {self._longest / 2**20:g} MiB long")
        return lines


class EventReader:
    """Reads server-sent events as OpenAI-compatible servers write them: one JSON value on each `data:` line."""

    def __init__(self, longest: int = _LONGEST_LINE_BYTES) -> None:
        self._lines = LineReader(longest)

    def feed(self, piece: bytes) -> Iterator[tuple[bytes, bool]]:
        """Yields each payload but `[DONE]`, and whether it came in llama.cpp's `error:` field."""
        for line in self._lines.feed(piece):
            field, _, value = line.partition(b":")
            if field == b"error":
                yield value.strip(), True
            elif field == b"data" and (data := value.strip()) not in (b"", b"[DONE]"):
                yield data, False


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Returns the seconds that a reply asks its client to wait, if it says. `headers` must ignore case."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
    # OpenAI says when each of its limits is whole again, as in `6m0s`.
    spent = [kind for kind in ("requests", "tokens") if headers.get(f"x-ratelimit-remaining-{kind}") == "0"]
    resets = [_DURATION.findall(headers.get(f"x-ratelimit-reset-{kind}", "")) for kind in spent]
    waits = [sum(float(count) * _UNIT_SECONDS[unit] for count, unit in reset) for reset in resets if reset]
    return max(waits, default=None)
