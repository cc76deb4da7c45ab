"""Finds text that completes a reply.

llguidance does not show its states, so this is a search and not a look-up. It knows a state only by the bytes that it
allows, and prefers a byte that changes those and that it has not tried there before. What it finds is always valid, and
nearly always the shortest. Its effort is counted in steps, not time, so the same reply always gets the same ending.
"""

import string
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from mortise_grammar.byte_parser import ByteParser

# Most promising first. Where all of a group is allowed, its first byte stands for it.
_ORDER = b'}])">0123456789' + string.ascii_letters.encode() + string.punctuation.encode() + b" \n" + bytes(range(255))
_GROUPS = (b"123456789", string.ascii_lowercase.encode(), string.ascii_uppercase.encode(), bytes(range(0x80, 0xC0)))
_UNPROMISING = frozenset(b"\\ " + bytes(range(32)) + bytes(range(127, 256)))
_UNPROMISING_COST = 6
_IDLE_COST = 3
_IDLE_RUN = 32
_ANCHOR_BYTES = 3
_ANCHOR_TRIES = 6


def endings(parser: ByteParser, effort: int, known: bytes = b"") -> Iterator[bytes]:
    """Ever shorter ones. `known` ended an earlier state, and its end probably still fits.

    The parser is where it was whenever an ending is given, and afterwards.
    """
    search = _Search(parser, effort)
    best = search.complete(b"", known, limit=None)
    search.go_to(b"")
    if best is None:
        return
    yield best
    place = 0
    while place < len(best) and search.effort > 0:
        start = best[:place]
        search.go_to(start)
        allowed, skip = parser.allowed(), len(parser.forced())
        for byte in () if skip else _candidates(allowed, widely=False):
            if byte != best[place] and (shorter := search.complete(start + bytes([byte]), best, len(best) - 1)):
                best = shorter
                search.go_to(b"")
                yield best
        place += skip or 1
    search.go_to(b"")


class _Search:
    def __init__(self, parser: ByteParser, effort: int) -> None:
        self.effort = effort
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

    def complete(self, start: bytes, known: bytes, limit: int | None) -> bytes | None:
        uses = Counter[tuple[bytes, bytes, int]]()
        allowed = self._probe(start)
        landmark = self._path
        while self.effort > 0 and (limit is None or len(self._path) <= limit):
            path = self._path
            if self._parser.accepting:
                return path
            if rest := self._rejoin(known):
                return path + rest if limit is None or len(path + rest) <= limit else None
            if not allowed:
                break
            byte = self._choose(allowed, {byte: uses[landmark, allowed, byte] for byte in _candidates(allowed)})
            uses[landmark, allowed, byte] += 1
            before = allowed
            allowed = self._probe(path + bytes([byte]))
            if len(self._path) > len(path) + 1:
                landmark = self._path[len(path) :]
            while allowed == before and not self._parser.accepting and len(self._path) < len(path) + _IDLE_RUN:
                if self._path[len(path) :].strip(bytes([byte])):
                    break
                allowed = self._probe(self._path + bytes([byte]))  # probably a least length
        return None

    def _choose(self, allowed: bytes, uses: dict[int, int]) -> int:
        path = self._path
        costs = {byte: count + _UNPROMISING_COST * (byte in _UNPROMISING) for byte, count in uses.items()}
        ranked = sorted(costs, key=costs.__getitem__)
        best = ranked[0]
        for byte in ranked:
            if byte != best and costs[byte] >= costs[best]:
                break
            if self._probe(path + bytes([byte])) == allowed and len(self._path) == len(path) + 1:
                costs[byte] += 0 if self._parser.accepting else _IDLE_COST
            self.go_to(path)
            best = byte if costs[byte] < costs[best] else best
        return best

    def _probe(self, path: bytes) -> bytes:
        """Goes there and past all that is forced, and gives the bytes that are then allowed."""
        self.effort -= 1
        self.go_to(path)
        self.go_to(path + self._parser.forced())
        return self._parser.allowed()

    def _rejoin(self, known: bytes) -> bytes | None:
        """The end of `known`, from a place where it reads as the path now does."""
        anchor = self._path[-_ANCHOR_BYTES:]
        place = -1
        for _ in range(_ANCHOR_TRIES if anchor else 0):
            if (place := known.find(anchor, place + 1)) < 0:
                break
            if self._parser.completed_by(rest := known[place + len(anchor) :]):
                return rest
        return None


@lru_cache(1024)
def _candidates(allowed: bytes, *, widely: bool = True) -> bytes:
    """Unless `widely`, none in free text, where one byte is as good as another."""
    if not widely and len(allowed) > 128:
        return b""
    bytes_ = set(allowed)
    for group in _GROUPS:
        if bytes_.issuperset(group):
            bytes_.difference_update(group[1:])
    return bytes(sorted(bytes_, key=_ORDER.index))
