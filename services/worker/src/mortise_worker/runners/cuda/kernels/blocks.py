"""Cuts a matrix into blocks of about equal size, whatever its width."""

from typing import NamedTuple


class Blocks(NamedTuple):
    rows: int
    columns: int
    grid: tuple[int, int]


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def cut(height: int, width: int, size: int, whole_rows: bool = False) -> Blocks:
    columns = power_of_two(width if whole_rows else min(width, size))
    rows = max(1, size // columns)
    return Blocks(rows, columns, (-(-height // rows), -(-width // columns)))
