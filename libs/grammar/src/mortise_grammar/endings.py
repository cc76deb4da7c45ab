"""Finds text that completes a reply.

llguidance does not show its states, so this is a search and not a look-up. It knows a state only by the bytes that it
allows, and prefers a byte that changes those and that it has not tried there before. What it finds is always valid, and
nearly always the shortest. Its effort is counted in steps, not time, so the same reply always gets the same ending.
"""

import math
import string
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from random import Random
from typing import NamedTuple

from mortise_grammar.byte_parser import ByteParser
from mortise_grammar.closing_hints import SIGNPOST, Guide

_CLOSERS = b'}])">'
# Most promising first. Where all of a group is allowed, its first byte stands for it.
_ORDER = _CLOSERS + (string.digits + string.ascii_letters + string.punctuation + " \n").encode() + bytes(range(255))
_ORDER_IN_TEXT = b'"a' + _ORDER
_GROUPS = (b"123456789", string.ascii_lowercase.encode(), string.ascii_uppercase.encode(), bytes(range(0x80, 0xC0)))
_UNPROMISING = frozenset(b"\\ " + bytes(range(32)) + bytes(range(127, 256)))
_UNPROMISING_COST = 6
_IDLE_COST = 3
_IDLE_RUN = 32
_LOOK_AHEAD = 16
# How often a byte is taken in one place before another gets a turn.
_PATIENCE = 16
_FIRST_CHOICES = 64
# With more bytes allowed than this, one is as good as another.
_FREE_TEXT = 128
_FEW = 16
_ANCHOR_BYTES = 3
_ANCHOR_TRIES = 6


class Effort(NamedTuple):
    """How many steps a search may take, of some 30 µs each."""

    to_find: int
    to_shorten: int


def endings(parser: ByteParser, effort: Effort, guide: Guide, known: bytes = b"") -> Iterator[bytes]:
    """Yields ever shorter endings. `known` ended an earlier state, and its end probably still fits.

    The parser is where it was whenever an ending is given, and afterwards.
    """
    search = _Search(parser, effort.to_find, guide)
    best = search.find(known)
    search.go_to(b"")
    if best is None:
        return
    best = guide.unmarked(best)
    yield best
    search.effort = effort.to_shorten
    offset = 0
    while offset < len(best) and search.effort > 0:
        start = best[:offset]
        search.go_to(start)
        allowed, skip = parser.allowed(), len(parser.forced())
        for byte in () if skip or len(allowed) > _FREE_TEXT else _candidates(allowed):
            walk = _Walk(len(best), most_bytes=len(best) - 1)
            if byte != best[offset] and (shorter := search.complete(start + bytes([byte]), best, walk)):
                best = guide.unmarked(shorter)
                search.go_to(b"")
                yield best
        offset += skip or 1
    search.go_to(b"")


@dataclass
class _Walk:
    most_choices: int
    most_bytes: float = math.inf
    shuffle: int = 0
    # By the last forced text, the bytes allowed, and the byte taken.
    uses: Counter[tuple[bytes, bytes, int]] = field(default_factory=Counter)

    def costs(self, landmark: bytes, allowed: bytes) -> dict[int, int]:
        """Returns the cost of each candidate byte, with the preferred first."""
        candidates = list(_candidates(allowed))
        if self.shuffle and len(allowed) <= _FREE_TEXT:
            Random(bytes([self.shuffle % 256]) + allowed).shuffle(candidates)
            candidates.sort(key=lambda byte: byte not in _CLOSERS)
        patient = self.shuffle or len(allowed) > _FREE_TEXT
        return {
            byte: self.uses[landmark, allowed, byte] // (_PATIENCE if patient or byte in _CLOSERS else 1)
            + _UNPROMISING_COST * (byte in _UNPROMISING)
            for byte in candidates
        }


class _Search:
    def __init__(self, parser: ByteParser, effort: int, guide: Guide) -> None:
        self.effort = effort
        self._guide = guide
        self._parser = parser
        self._path = b""

    def go_to(self, path: bytes) -> None:
        kept = min(len(path), len(self._path))
        while path[:kept] != self._path[:kept]:
            kept //= 2
        if kept < len(self._path):
            self._parser.take_back(len(self._path) - kept)
        if kept < len(path):
            self._parser.take(path[kept:])
        self._path = path

    def find(self, known: bytes) -> bytes | None:
        """Returns a first ending, or None once the effort is spent.

        One order of preference may take a recursive option for ever, so a walk that goes on is tried in others.
        """
        attempt = 0
        while self.effort > 0:
            walk = _Walk(_FIRST_CHOICES * 2 ** (attempt // 2), shuffle=attempt)
            if (found := self.complete(b"", known, walk)) is not None:
                return found
            attempt += 1
        return None

    def complete(self, start: bytes, known: bytes, walk: _Walk) -> bytes | None:
        allowed = self._probe(start)
        landmark = self._path
        for _ in range(walk.most_choices):
            path = self._path
            rest = b"" if self._parser.accepting else self._rejoin(known)
            if len(self._guide.unmarked(path)) + len(rest or b"") > walk.most_bytes:
                break
            if rest is not None:
                return path + rest
            if not allowed or self.effort <= 0:
                break
            # Every third walk ignores signposts, which may stand only in a recursive option.
            led = self._guide.signposts and SIGNPOST in allowed and b"}" not in allowed and walk.shuffle % 3 < 2
            step = SIGNPOST if led else self._choose(allowed, walk.costs(landmark, allowed))
            walk.uses[landmark, allowed, step[0]] += 1
            before, allowed = allowed, self._probe(path + step)
            if len(self._path) > len(path) + 1:
                landmark = self._path[len(path) :]
            elif allowed == before:
                allowed = self._pad(step, allowed)
        return None

    def _choose(self, allowed: bytes, costs: dict[int, int]) -> bytes:
        ranked = sorted(costs, key=costs.__getitem__)
        promising = [bytes([byte]) for byte in ranked if costs[byte] < costs[ranked[0]] + _IDLE_COST]
        for text in promising:
            if self._changes(text, allowed):
                return text
        for text in self._guide.examples if len(allowed) > _FEW else ():
            if self._changes(text, allowed) and not self._changes(promising[0] * len(text), allowed):
                return text
        # One digit makes no difference to a text that must hold three somewhere.
        return next((text for text in promising if self._changes(text * _LOOK_AHEAD, allowed)), promising[0])

    def _changes(self, text: bytes, allowed: bytes) -> bool:
        path = self._path
        if self._parser.fitting(text) < len(text):
            return False
        changed = self._probe(path + text) != allowed or self._parser.accepting
        self.go_to(path)
        return changed

    def _pad(self, filler: bytes, allowed: bytes) -> bytes:
        """Repeats a byte that makes no difference, as there is probably a least length to reach."""
        now = allowed
        for _ in range(_IDLE_RUN):
            if now != allowed or self._parser.accepting:
                break
            now = self._probe(self._path + filler)
        return now

    def _probe(self, path: bytes) -> bytes:
        """Moves to the path's end and past all that is forced there, and returns the bytes that are then allowed."""
        self.effort -= 1
        self.go_to(path)
        self.go_to(path + self._parser.forced())
        return self._parser.allowed()

    def _rejoin(self, known: bytes) -> bytes | None:
        """Returns the end of `known`, from a place where it reads as the path now does."""
        anchor = self._guide.unmarked(self._path[-_ANCHOR_BYTES - 1 :])[-_ANCHOR_BYTES:]
        offset = -1
        for _ in range(_ANCHOR_TRIES if anchor else 0):
            if (offset := known.find(anchor, offset + 1)) < 0:
                break
            if self._parser.completed_by(rest := known[offset + len(anchor) :]):
                return rest
        return None


@lru_cache(1024)
def _candidates(allowed: bytes) -> bytes:
    bytes_ = set(allowed)
    for group in _GROUPS:
        if bytes_.issuperset(group):
            bytes_.difference_update(group[1:])
    return bytes(sorted(bytes_, key=(_ORDER_IN_TEXT if _GROUPS[1] in allowed else _ORDER).index))
