"""The files that a command is given, where `-` is standard input."""

import base64
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from mortise_common.documents import Document, FileError, decode, likely, only_document, parse_documents

# The gateway's own limit for a body. A deeper value would also overflow the stack here.
_MOST_LEVELS = 200
# A few lines of YAML aliases can stand for billions of values.
_MOST_VALUES = 4_000_000
# The gateway's own limit, so that a huge file is not read first.
_MOST_IMAGE_BYTES = 10 * 2**20
IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


def source(name: str) -> str:
    return "standard input" if name == "-" else name


@contextmanager
def opened(name: str) -> Iterator[BufferedReader]:
    """Opens a file for reading, and turns a failure to open or to read it into a `FileError`."""
    # Standard input gets a reader of its own: Python cannot exit while a thread waits in `sys.stdin`.
    standard_input = 0 if sys.stdin else os.devnull
    path = standard_input if name == "-" else name
    try:
        with open(path, "rb", closefd=path != 0) as file:
            yield file
    except OSError as error:
        raise FileError(source(name), None, f"cannot be read: {error.strerror}") from None


def read(name: str) -> str:
    with opened(name) as file:
        return decode(file.read(), source(name))


def text(name: str) -> str:
    """Reads a file that may not be blank."""
    content = read(name)
    if not content.strip():
        raise FileError(source(name), None, "it is empty")
    return content


def image(name: str) -> str:
    """Returns an image file as a data URL. The gateway goes by its bytes, and not by the type that is given here."""
    with opened(name) as file:
        data = file.read(_MOST_IMAGE_BYTES + 1)
    if not data:
        raise FileError(source(name), None, "it is empty")
    if len(data) > _MOST_IMAGE_BYTES:
        raise FileError(source(name), None, f"it is larger than the limit of {_MOST_IMAGE_BYTES // 2**20} MiB")
    kind = IMAGE_TYPES.get(Path(name).suffix.lower(), "png")
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def documents(name: str) -> list[Document]:
    found = parse_documents(text(name), source(name))
    if not found:
        raise FileError(source(name), None, "it is empty")
    return [sendable(each) for each in found]


def document(name: str) -> Document:
    return only_document(documents(name), source(name))


def sendable(document: Document) -> Document:
    """Returns the document, unless it is too deep or too large to send."""
    level, count = [document.value], 0
    for _ in range(_MOST_LEVELS):
        nested = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        count += sum(map(len, nested))
        if count > _MOST_VALUES:
            raise document.error("it has too many values to send")
        level = [value for values in nested for value in values]
        if not level:
            return document
    raise document.error(f"it is nested deeper than {_MOST_LEVELS} levels")


def unknown_field(name: str, known: Collection[str]) -> str:
    meant = likely(name, known)
    advice = f"did you mean {meant}?" if meant else f"the fields are {', '.join(known)}"
    return f"unknown field {name!r} ({advice})"
