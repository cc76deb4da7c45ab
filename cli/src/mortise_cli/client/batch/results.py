"""Where a batch's results go, in the order of its lines.

In a file they survive a kill. A result that is ready before its turn waits in a second file, FILE.ahead, so only the
requests that were in flight are made again. Each result is one unbuffered write, and a last line without its newline
is dropped on resuming.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mortise_cli.client import streams
from mortise_common.files import FileError


class Result(NamedTuple):
    number: int
    digest: str
    failed: bool
    text: str


class Printed:
    """Standard output, which has no past."""

    def written(self) -> Iterator[Result]:
        return iter(())

    def ahead(self, after: int) -> dict[int, Result]:
        return {}

    def write(self, result: Result) -> None:
        streams.write(result.text)

    def keep(self, result: Result) -> None:
        """Notes a result that must wait for earlier ones."""

    def finish(self) -> None:
        """Every line has its result."""


class Saved(Printed):
    def __init__(self, path: Path, *, resume: bool) -> None:
        self._results = _Log(path)
        if not resume and not self._results.is_empty():
            raise FileError(str(path), None, "it exists: add --resume to go on with it, or remove it")
        self._ahead = _Log(path.with_name(f"{path.name}.ahead"))
        if not resume:
            self._ahead.cut(0)

    def written(self) -> Iterator[Result]:
        return self._results.read()

    def ahead(self, after: int) -> dict[int, Result]:
        return {result.number: result for result in self._ahead.read() if result.number > after}

    def write(self, result: Result) -> None:
        self._results.append(result)

    def keep(self, result: Result) -> None:
        self._ahead.append(result)

    def finish(self) -> None:
        self._ahead.remove()


class _Log:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            if path.exists() and not path.is_file():
                raise FileError(str(path), None, "it is not a regular file")
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            raise FileError(str(path), None, f"cannot be written: {error.strerror}") from None
        if sys.platform != "win32":
            self._lock()

    def is_empty(self) -> bool:
        return not os.fstat(self._file.fileno()).st_size

    def read(self) -> Iterator[Result]:
        with self._path.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                if not line.endswith(b"\n") and line.startswith(b'{"line": '[: len(line)]):
                    self.cut(lines.tell() - len(line))
                    return
                yield self._result(line, number)

    def append(self, result: Result) -> None:
        streams.write_all(self._file.fileno(), result.text.encode(errors="backslashreplace"), str(self._path))

    def cut(self, size: int) -> None:
        self._file.truncate(size)

    def remove(self) -> None:
        self._file.close()
        self._path.unlink(missing_ok=True)

    def _result(self, line: bytes, number: int) -> Result:
        with suppress(ValueError, KeyError, TypeError):
            record = json.loads(line)
            return Result(int(record["line"]), record["digest"], "error" in record, line.decode())
        raise FileError(str(self._path), number, "this is not a result of `mortise ask --batch`")

    def _lock(self) -> None:
        import fcntl

        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileError(str(self._path), None, "another batch is writing it") from None
        except OSError:
            pass  # some network file systems have no locks
