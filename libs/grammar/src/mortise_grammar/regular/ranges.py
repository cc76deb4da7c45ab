"""Sets of code points, as sorted, inclusive ranges that neither touch nor overlap."""

from collections.abc import Iterable
from typing import TypeAlias

Ranges: TypeAlias = tuple[tuple[int, int], ...]

LAST = 0x10FFFF
# Surrogates are not characters: UTF-8 cannot spell them.
_SURROGATES = (0xD800, 0xDFFF)


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(merged[-1][1], last)
        else:
            merged.append((first, last))
    return tuple(merged)


def complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps, start = [], 0
    for first, last in (*union([*ranges, _SURROGATES]), (LAST + 1, LAST + 1)):
        if start < first:
            gaps.append((start, first - 1))
        start = last + 1
    return tuple(gaps)


def intersection(left: Ranges, right: Ranges) -> Ranges:
    return complement(complement(left) + complement(right))


def of(characters: Iterable[str]) -> Ranges:
    return union((ord(character), ord(character)) for character in characters)


def is_single(ranges: Ranges) -> bool:
    return len(ranges) == 1 and ranges[0][0] == ranges[0][1]


def holds(ranges: Ranges, point: int) -> bool:
    for first, last in ranges:
        if point <= last:
            return first <= point
    return False
