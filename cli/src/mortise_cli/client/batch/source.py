"""The interface of whatever holds a batch's questions, and the reading of a text file line by line."""

import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from mortise_cli.client import inputs
from mortise_cli.client.batch.lines import Line
from mortise_common.documents import FileError

NOT_UTF8 = "not UTF-8 text: save the file as UTF-8"
_UNDECODED = re.compile("[\udc80-\udcff]")
_MARK_BYTES = 4


class Source(ABC):
    # What to call a question in a message.
    unit = "line"

    def __init__(self, name: str) -> None:
        self.source = inputs.source(name)
        self._name = name

    @abstractmethod
    def __iter__(self) -> Iterator[Line]:
        """Yields the questions. One that cannot be read has a fault, and spoils only itself."""

    @abstractmethod
    def count(self) -> int | None:
        """Returns the number of questions, or None for a pipe, which cannot be read twice."""

    @property
    def _can_reread(self) -> bool:
        return self._name != "-" and Path(self._name).is_file()


def is_undecoded(text: str) -> bool:
    return bool(_UNDECODED.search(text))


def first_and_all(name: str) -> tuple[str, Iterator[str]]:
    """Returns a file's first line that is not blank, and all its lines."""
    texts, head = read_texts(name), []
    for text in texts:
        head.append(text)
        if text.strip():
            break
    # A filter before a pipe may well let nothing through, but an empty file is an export that failed.
    if name != "-" and not "".join(head).strip():
        raise FileError(name, None, "it is empty")
    return "".join(head).strip(), chain(head, texts)


def read_texts(name: str) -> Iterator[str]:
    with inputs.opened(name) as data:
        encoding = json.detect_encoding(data.peek(_MARK_BYTES))
        errors = "surrogateescape" if encoding.startswith("utf-8") else "backslashreplace"
        # Files that were joined with `cat` have a byte-order mark at the start of each.
        yield from (text.removeprefix("\ufeff") for text in io.TextIOWrapper(data, encoding, errors))
