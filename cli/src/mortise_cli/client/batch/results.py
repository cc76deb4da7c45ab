"""Writes a batch's results, in the order of its lines.

In a file they survive a kill. A result that is ready before its turn waits in a second file, FILE.ahead, so only the
requests that were in flight are made again. That file also notes how far FILE has got: if FILE is later found shorter,
someone has discarded results, and none that waited may come back. Each line is one unbuffered write, and a half-written
last one is dropped on resuming.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mortise_cli.client import streams
from mortise_common.documents import FileError

_OPENINGS = (b'{"line":', b'{"written":')


class Result(NamedTuple):
    number: int
    digest: str
    failed: bool
    overruled: bool
    text: str

    @classmethod
    def of(cls, record: dict[str, Any], text: str) -> "Result":
        return cls(int(record["line"]), record["digest"], "error" in record, bool(record.get("overruled")), text)


class Results:
    """Where a batch's results go. This base writes them to standard output, from which a run cannot resume."""

    def written(self) -> Iterator[Result]:
        return iter(())

    def ahead(self, after: int) -> dict[int, Result]:
        return {}

    def earlier(self) -> Iterator[Result]:
        """Yields the results of the run whose failed lines this one asks again."""
        return iter(())

    def write(self, result: Result) -> None:
        streams.write(result.text)

    def keep(self, result: Result) -> None:
        """Notes a result that must wait for earlier ones."""

    def finish(self) -> None:
        """Cleans up, once every line has its result."""


class FileResults(Results):
    """Writes results to a file, and reads back those of an earlier run."""

    def __init__(self, path: Path, *, resume: bool) -> None:
        existed = path.exists()
        self._results = _Log(path)
        written = self._results.status()
        if written.st_size and not resume:
            raise FileError(str(path), None, "it exists: add --resume to go on with it, or remove it")
        self._ahead = _Log(path.with_name(f"{path.name}.ahead"))
        # The file is also empty while the first line is slow, but then it is the older of the two.
        emptied = not written.st_size and written.st_mtime_ns > self._ahead.status().st_mtime_ns
        if not resume or not existed or emptied:
            self._ahead.cut(0)

    def written(self) -> Iterator[Result]:
        return (self._results.result(*entry) for entry in self._results.read())

    def ahead(self, after: int) -> dict[int, Result]:
        waiting = {}
        for number, record, text in self._ahead.read():
            if not isinstance(reached := record.get("written"), int):
                if (result := self._ahead.result(number, record, text)).number > after:
                    waiting[result.number] = result
            elif reached > after:
                self._ahead.cut(0)
                return {}
        return waiting

    def write(self, result: Result) -> None:
        self._results.append(result.text)
        self._ahead.append(json.dumps({"written": result.number}) + "\n")

    def keep(self, result: Result) -> None:
        self._ahead.append(result.text)

    def finish(self) -> None:
        self._ahead.remove()


class RetriedResults(FileResults):
    """Writes a file's results anew beside it, in FILE.retry. That replaces FILE only once it is complete."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._earlier = FileResults(self._path, resume=True)
        self._anew = self._path.with_name(f"{self._path.name}.retry")
        # Someone has changed or discarded results since an earlier retry stopped.
        if self._anew.exists() and self._anew.stat().st_mtime_ns < self._path.stat().st_mtime_ns:
            self._anew.unlink()
        super().__init__(self._anew, resume=True)
        shutil.copymode(self._path, self._anew)

    def earlier(self) -> Iterator[Result]:
        return self._earlier.written()

    def finish(self) -> None:
        self._earlier.finish()
        self._anew.replace(self._path)
        super().finish()


def open_results(output: Path | None, *, resume: bool, retry_failed: bool) -> Results:
    if output is None:
        return Results()
    return RetriedResults(output) if retry_failed else FileResults(output, resume=resume)


class _Log:
    """A locked file of JSON Lines that is appended to."""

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

    def status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def read(self) -> Iterator[tuple[int, dict[str, Any], str]]:
        """Yields each line's number, object and text. Read to its end, it leaves the file ready for another line."""
        end, last = 0, b"\n"
        with self._path.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                if (record := _object(line)) is not None:
                    yield number, record, line.decode()
                    end, last = lines.tell(), line
                elif line.strip() and not _is_half_written(line):
                    raise self._foreign(number)
        if end < self.status().st_size:
            self.cut(end)
        if not last.endswith(b"\n"):
            self.append("\n")

    def result(self, number: int, record: dict[str, Any], text: str) -> Result:
        with suppress(ValueError, KeyError, TypeError):
            return Result.of(record, text.rstrip() + "\n")
        raise self._foreign(number)

    def append(self, text: str) -> None:
        streams.write_all(self._file.fileno(), text.encode(errors="backslashreplace"), str(self._path))

    def cut(self, size: int) -> None:
        self._file.truncate(size)

    def remove(self) -> None:
        self._file.close()
        self._path.unlink(missing_ok=True)

    def _foreign(self, number: int) -> FileError:
        return FileError(str(self._path), number, "this is not a result of `mortise ask --batch`")

    def _lock(self) -> None:
        import fcntl

        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileError(str(self._path), None, "another batch is writing it") from None
        except OSError:
            pass  # some network file systems have no locks


def _object(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError):
        if isinstance(value := json.loads(line.decode("utf-8-sig")), dict):
            return value
    return None


def _is_half_written(line: bytes) -> bool:
    return not line.endswith(b"\n") and any(line.startswith(opening[: len(line)]) for opening in _OPENINGS)
