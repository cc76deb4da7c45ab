"""Reads a batch from a CSV file as spreadsheets save it: a header, and then a question in each row."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, count, islice, tee, zip_longest

from mortise_cli.client.batch.lines import FIELDS, Line
from mortise_cli.client.batch.source import Source, first_and_all, is_undecoded
from mortise_common.documents import FileError

_DELIMITERS = ",;\t|"
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?', re.IGNORECASE)
_COLUMNS = FIELDS.keys() - {"messages", "mortise"}
# How many rows show the delimiter, and may be a title or empty before the header.
_SAMPLE_ROWS = 20
_NOT_UTF8 = 'not UTF-8 text: save the file as "CSV UTF-8"'

Row = list[str] | csv.Error

# A cell may hold a whole document.
csv.field_size_limit(2**24)


class Table(Source):
    """Rows have the numbers that a spreadsheet shows. With `has_prompt`, a row may be data for the command's prompt."""

    unit = "row"

    def __init__(self, name: str, *, has_prompt: bool) -> None:
        super().__init__(name)
        self._has_prompt = has_prompt
        first, texts = first_and_all(name)
        declared = _DECLARED_DELIMITER.fullmatch(first)
        sample = list(islice(texts, 1 if declared else 0, _SAMPLE_ROWS))
        self._delimiter = declared[1] if declared else _delimiter_of(sample)
        head, whole = tee(chain(sample, texts))
        last, self._header = self._header_of(list(islice(_numbered(_rows(head, self._delimiter)), _SAMPLE_ROWS)))
        # In a single column, a delimiter and the space after it are text.
        self._rows = _numbered(_rows(whole, self._delimiter, padded=len(self._header) > 1), after=last)

    def count(self) -> int | None:
        return sum(1 for _ in Table(self._name, has_prompt=self._has_prompt)) if self._can_reread else None

    def __iter__(self) -> Iterator[Line]:
        return (self._line(number, row) for number, row in self._rows)

    def _header_of(self, head: list[tuple[int, Row]]) -> tuple[int, list[str]]:
        """Returns the header's number and names."""
        if not head:
            raise FileError(self.source, None, "it is empty")
        number, cells = head[_count_titles([row for _, row in head if not isinstance(row, csv.Error)])]
        if isinstance(cells, csv.Error):
            raise FileError(self.source, number, f"not CSV: {cells}")
        if is_undecoded("".join(cells)):
            raise FileError(self.source, number, _NOT_UTF8)
        header = _names(cells)
        if not (self._has_prompt or "prompt" in header or (len(header) == 1 and header[0] not in _COLUMNS)):
            cause = f"no column is named prompt, only {', '.join(header)}: rename one, or give a PROMPT for the rows"
            raise FileError(self.source, number, cause)
        return number, header

    def _line(self, number: int, row: Row) -> Line:
        if isinstance(row, csv.Error):
            return Line(number, fault=f"not CSV: {row}. A quote in a cell must be doubled, and the cell be in quotes")
        if is_undecoded("".join(row)):
            return Line(number, fault=_NOT_UTF8)
        if len(self._header) == 1:
            # With one column, a spreadsheet does not quote another locale's delimiter.
            return Line(number, {"prompt": self._delimiter.join(row).strip(f"{self._delimiter} ")})
        if _filled(row[len(self._header) :]):
            return Line(number, fault=f"it has more cells than the header's {len(self._header)}")
        cells = {name: cell.strip() for name, cell in zip_longest(self._header, row[: len(self._header)], fillvalue="")}
        if "prompt" in cells:
            cells = {name: cell for name, cell in cells.items() if name in _COLUMNS and (cell or name == "prompt")}
        return Line(number, cells)


def _rows(texts: Iterator[str], delimiter: str, *, padded: bool = True) -> Iterator[Row]:
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=padded, strict=True)
    while True:
        try:
            yield from reader
        except csv.Error as error:
            yield error
        else:
            return


def _numbered(rows: Iterator[Row], after: int = 0) -> Iterator[tuple[int, Row]]:
    """Numbers the rows, and leaves out those that are empty."""
    return ((n, row) for n, row in enumerate(rows, 1) if n > after and (isinstance(row, csv.Error) or _filled(row)))


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _count_titles(rows: list[list[str]]) -> int:
    """Counts the rows above the header. A title is one cell, where the header and the rows below it have several."""
    widths = [_filled(row) for row in rows]
    first_wide = next((index for index, width in enumerate(widths) if width > 1), 0)
    if not first_wide or _names(rows[0]) == ["prompt"]:
        return 0
    return first_wide if _is_wide(widths) or "prompt" in _names(rows[first_wide]) else 0


def _is_wide(widths: list[int]) -> bool:
    """Whether the rows after the first three, or else the last, have several cells, all but a few."""
    body = widths[3:] or widths[-1:]
    return len(widths) > 2 and sum(width > 1 for width in body) > 0.9 * len(body)


def _delimiter_of(sample: list[str]) -> str:
    """Returns the delimiter under which the most rows have one width, of more than one cell."""

    def agreement(delimiter: str) -> tuple[int, int]:
        widths = [len(row) for row in _rows(iter(sample), delimiter) if isinstance(row, list) and len(row) > 1]
        return max(((widths.count(width), width) for width in widths), default=(0, 0))

    return max(_DELIMITERS, key=agreement)


def _names(header: list[str]) -> list[str]:
    """Returns a different name for each column. Those that mean something to a batch may be in any case."""
    while not header[-1].strip():
        header = header[:-1]
    names: list[str] = []
    for number, cell in enumerate(map(str.strip, header), 1):
        known = cell.lower().replace(" ", "_")
        name = known if known in _COLUMNS else cell or f"column {number}"
        names.append(next(each for each in chain([name], (f"{name} {n}" for n in count(2))) if each not in names))
    return names
