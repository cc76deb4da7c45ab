"""The characters that an escape or a bracketed class stands for, in a pattern's standard spelling."""

import re
from bisect import bisect_left
from functools import cache, lru_cache

import numpy as np
import regex

from mortise_grammar.regular import ranges
from mortise_grammar.regular.pattern_tokens import ESCAPE
from mortise_grammar.regular.ranges import Ranges

DOT = ranges.complement(ranges.of("\n\r\u2028\u2029"))
_SETS: dict[str, Ranges] = {
    "d": ((0x30, 0x39),),
    "w": ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)),
    "s": ranges.union([*ranges.of("\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"), (0x2000, 0x200A)]),
}
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_ITEM = re.compile(f"{ESCAPE}|.", re.DOTALL)


class PatternError(ValueError):
    """A pattern or a grammar cannot be read, or no mask can hold it."""


def item_ranges(item: str) -> Ranges:
    """Returns the members of one character or one escape."""
    if len(item) == 1:
        return ranges.of(item)
    letter, rest = item[1], item[2:].strip("{}")
    if letter.lower() in _SETS or (letter in "pP" and rest):
        members = _property(rest) if rest else _SETS[letter.lower()]
        return members if letter.islower() else ranges.complement(members)
    if rest and letter in "cux":
        point = ord(rest) % 32 if letter == "c" else int(rest, 16)
    else:
        point = _CONTROLS.get(letter, -1 if letter.isalnum() else ord(letter))
    if not 0 <= point <= ranges.LAST:
        raise PatternError(f"bad escape {item}")
    return ((point, point),)


def bracket_ranges(body: str) -> Ranges:
    """Returns the members that stand between the brackets, after any `^`."""
    items: list[str] = _ITEM.findall(body)[::-1]
    members: list[tuple[int, int]] = []
    while items:
        item = items.pop()
        first = item_ranges(item)
        has_dash = len(items) > 1 and items[-1] == "-"
        if has_dash and ranges.is_single(first) and ranges.is_single(last := item_ranges(items[-2])):
            if last < first:
                raise PatternError(f"bad character range {item}-{items[-2]}")
            first = ((first[0][0], last[0][0]),)
            del items[-2:]
        members += first
    return ranges.union(members)


def in_either_case(members: Ranges) -> Ranges:
    """Adds the other case of each letter, if the two map to each other: the Kelvin sign is not a `k`."""
    pairs = _case_pairs()
    held = (pairs[bisect_left(pairs, (first,)) : bisect_left(pairs, (last + 1,))] for first, last in members)
    return ranges.union([*members, *((other, other) for run in held for _, other in run)])


@cache
def _case_pairs() -> list[tuple[int, int]]:
    letters = ((letter, letter.swapcase()) for letter in map(chr, range(0x2000)))
    return [(ord(letter), ord(other)) for letter, other in letters if letter != other and other.swapcase() == letter]


@cache
def _every_character() -> str:
    return np.arange(ranges.LAST + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


@lru_cache(maxsize=64)
def _property(name: str) -> Ranges:
    try:
        return tuple((run.start(), run.end() - 1) for run in regex.finditer(rf"\p{{{name}}}+", _every_character()))
    except regex.error:
        raise PatternError(f"Unicode property not found: {name}") from None
