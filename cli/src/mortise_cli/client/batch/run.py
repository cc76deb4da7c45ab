"""Asks a batch's lines concurrently, and writes their results in order.

A fault of one line is that line's result. One that every line would meet, such as a wrong key or a gateway that stays
away, stops the run and records nothing, so that resuming asks those lines again.
"""

import os
import queue
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from tqdm import tqdm

from mortise_cli.client import reports, streams
from mortise_cli.client.answers import Question, fetch_answer
from mortise_cli.client.batch.lines import CHAT, Asked, Line, fingerprint
from mortise_cli.client.batch.results import Result, Results
from mortise_cli.client.batch.source import Source
from mortise_cli.client.connection import Connection
from mortise_cli.client.errors import BrokenOffError, CutError, FailedError, RefusedError
from mortise_cli.client.retries import Retries
from mortise_common.documents import FileError, dump_json

# How far each thread may run ahead of one slow line. It bounds the memory, however long the file.
LINES_AHEAD = 64

# The fields of a line's result, and what to say of it on standard error.
_Outcome = tuple[dict[str, Any], list[str]]


class Batch:
    def __init__(
        self, connection: Connection, question: Question, lines: Source, output: Results, retries: Retries
    ) -> None:
        self._connection = connection
        self._question = question
        self._lines = lines
        self._output = output
        self._retries = retries
        # The sampling settings are left out, so that a run can go on with a larger budget.
        asked = [question.prompt, question.system, question.constraint.fields, *question.images]
        self._asked_of_any_model = fingerprint(asked)
        model = question.settings.get("model")
        self._asked = fingerprint([*asked, model]) if model else self._asked_of_any_model
        self._unasked = iter(lines)
        self._earlier = output.earlier()
        self._taking = threading.Lock()
        self._turns: deque[int] = deque()
        self._kept: dict[int, Result] = {}
        # A result and what to say of it, or what stopped a thread, or None from a thread that found no more lines.
        self._events: queue.SimpleQueue[tuple[Result, list[str]] | BaseException | None] = queue.SimpleQueue()
        self.done = self.failed = self.overruled = 0

    def run(self, concurrency: int) -> None:
        self._skip_written()
        room = threading.Semaphore(concurrency * LINES_AHEAD)
        shown = os.isatty(2)
        total = self._lines.count() if shown else None
        with tqdm(total=total, initial=self.done, unit=self._lines.unit, disable=not shown, dynamic_ncols=True) as bar:
            for _ in range(concurrency):
                # Daemons, so that Ctrl-C does not wait for replies. The gateway drops a request whose client has gone.
                threading.Thread(target=self._work, args=(room,), daemon=True).start()
            self._write_in_order(self._results(concurrency, bar), room)
        self._output.finish()

    def _skip_written(self) -> None:
        last = 0
        for result in self._output.written():
            line = next(self._unasked, None)
            if line is None or not self._answers(result, line):
                raise self._changed(result)
            next(self._earlier, None)
            last = result.number
            self._count(result)
        self._kept = self._output.ahead(after=last)

    def _changed(self, result: Result) -> FileError:
        change = "this line, the prompt, the model or the constraint has changed since its result was written"
        return FileError(self._lines.source, result.number, f"cannot resume: {change}")

    def _answers(self, result: Result, line: Line) -> bool:
        """Returns whether a saved result stands. One whose digest names no model, as 0.1.0 wrote, stands under any."""
        digests = (line.digest(asked) for asked in (self._asked, self._asked_of_any_model))
        return result.number == line.number and result.digest in digests

    def _results(self, threads: int, bar: "tqdm[Any]") -> Iterator[Result]:
        while threads:
            event = self._events.get()
            if isinstance(event, BaseException):
                raise event
            if event is None:
                threads -= 1
                continue
            result, remarks = event
            yield result
            bar.update()
            for remark in remarks:
                self._say(f"{self._lines.source}, {self._lines.unit} {result.number}: {remark}")

    def _write_in_order(self, results: Iterator[Result], room: threading.Semaphore) -> None:
        waiting: dict[int, Result] = {}
        for result in results:
            waiting[result.number] = result
            if result.number != self._turns[0]:
                self._output.keep(result)
            while self._turns and self._turns[0] in waiting:
                due = waiting.pop(self._turns.popleft())
                with tqdm.external_write_mode() if os.isatty(1) else nullcontext():
                    self._output.write(due)
                self._count(due)
                room.release()

    def _work(self, room: threading.Semaphore) -> None:
        try:
            while line := self._take(room):
                self._events.put(self._ask(line))
            self._events.put(None)
        except BaseException as error:
            self._events.put(error)

    def _take(self, room: threading.Semaphore) -> Line | None:
        room.acquire()
        with self._taking:
            line, earlier = next(self._unasked, None), next(self._earlier, None)
            # A line that failed may have been mended since.
            if earlier and not earlier.failed:
                if line is None or not self._answers(earlier, line):
                    raise self._changed(earlier)
                self._kept[line.number] = earlier
            if line:
                self._turns.append(line.number)
            return line

    def _ask(self, line: Line) -> tuple[Result, list[str]]:
        if (kept := self._kept.pop(line.number, None)) and self._answers(kept, line):
            return kept, []
        fields, remarks = self._outcome(line)
        record = line.identity | fields | {"digest": line.digest(self._asked)}
        return Result.of(record, dump_json(record) + "\n"), remarks

    def _outcome(self, line: Line) -> _Outcome:
        """Returns the line's answer, or what is wrong with the line."""
        try:
            asked = line.request(self._question)
        except ValueError as error:
            return _failure(error)
        try:
            return self._retries.run(partial(self._fetch, asked), self._say)
        except (RefusedError, CutError, FailedError) as error:
            if self._would_stop_every_line(error):
                raise
            return _failure(error)

    def _fetch(self, asked: Asked) -> _Outcome:
        """Asks the gateway. For a route other than chat, the answer is the whole reply."""
        if asked.route != CHAT:
            reply = self._connection.post(asked.route, asked.body, "usage")
            return {"answer": reply} | reports.result_fields(reply.get("mortise", {})), []
        answer = fetch_answer(self._connection, asked.body, replace(self._question.constraint, is_json=asked.is_json))
        answer.require_whole()
        warnings = [f"warning: {warning}" for warning in answer.warnings()]
        return {"answer": answer.value()} | reports.result_fields(answer.report), warnings

    def _would_stop_every_line(self, error: Exception) -> bool:
        if not isinstance(error, RefusedError):
            return isinstance(error, BrokenOffError)
        options = [f"mortise.{name}" for name in self._question.settings.get("mortise", ())]
        return error.param in ("model", *options) or self._question.constraint.is_blamed_by(error)

    def _count(self, result: Result) -> None:
        self.done += 1
        self.failed += result.failed
        self.overruled += result.overruled

    def _say(self, message: str) -> None:
        with tqdm.external_write_mode():
            streams.say(message)


def _failure(error: Exception) -> _Outcome:
    return {"error": str(error)}, [str(error)]
