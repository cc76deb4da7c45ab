"""Logging, set up the same way by every service: a line of text or of JSON for each record.

An error's message can quote a prompt, a schema or a reply. So while a request is being served, an exception that is
logged, as an argument or with its traceback, shows its type and not its message, unless prompts are to be logged.
"""

import asyncio
import copy
import json
import logging
import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mortise_common.telemetry import tracing

# One record for each request or call that a service has answered.
access = logging.getLogger("mortise_common.access")
# What is being served. Its "request_id" is read at each record, as it may be given after the request has begun.
serving: ContextVar[Mapping[str, Any] | None] = ContextVar("serving", default=None)
# Whether prompts, replies and the messages of errors may be logged.
with_prompts = False

_PACKAGES = ("mortise_cli", "mortise_common", "mortise_grammar", "mortise_model")
_LEVEL_SECONDS = 2


class Loggable:
    """Marks an exception whose message never holds what a client or a model wrote."""


def configure_logging(component: str, level: str, *, as_json: bool, prompts: bool, access_lines: bool) -> None:
    """Sets up logging. Libraries log only warnings, as below that they report every HTTP call, headers included."""
    global with_prompts
    with_prompts = prompts
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its faults reach us as exceptions
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(component, as_json=as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(as_json)
    _set_level(component, level)
    access.disabled = not access_lines


async def follow_level(component: str, path: Path) -> None:
    """Keeps the level at what a file says, so that it changes with no restart. A missing or faulty file is ignored."""
    while True:
        with suppress(OSError, ValueError):
            _set_level(component, (await asyncio.to_thread(path.read_text)).strip())
        await asyncio.sleep(_LEVEL_SECONDS)


def _set_level(component: str, level: str) -> None:
    for package in (*_PACKAGES, f"mortise_{component}"):
        logging.getLogger(package).setLevel(level.upper())


def request_id() -> str:
    return str(request.get("request_id", "")) if (request := serving.get()) else ""


def describe(error: BaseException) -> str:
    """Returns as much as may be logged of an error in a request."""
    name = type(error).__name__
    return f"{name}: {error}" if with_prompts or isinstance(error, Loggable | OSError) else name


def fields(**values: object) -> dict[str, object]:
    """Returns a record's `extra` for these fields. Those that are None are left out."""
    return {"fields": values}


class Formatter(logging.Formatter):
    def __init__(self, component: str, *, as_json: bool) -> None:
        super().__init__()
        self._component = component
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message, stack = _texts(record)
        ids = {"request_id": request_id() or None, "trace_id": tracing.current.get().trace_id or None}
        extra = {key: value for key, value in (getattr(record, "fields", {}) | ids).items() if value is not None}
        if not self._as_json:
            pairs = "".join(f" {key}={_word(value)}" for key, value in extra.items())
            line = f"{self.formatTime(record)} {record.levelname} {self._component}: {message}{pairs}"
            return f"{line}\n{stack}" if stack else line
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "component": self._component,
            "logger": record.name,
            "message": message,
        }
        return json.dumps(entry | extra | ({"exception": stack} if stack else {}), default=str)


def _texts(record: logging.LogRecord) -> tuple[str, str]:
    """Returns a record's message and its traceback, without what may not be logged."""
    error = record.exc_info[1] if record.exc_info else None
    # asyncio reports a forgotten task from wherever it is collected, with its exception in the later lines.
    stray = record.name == "asyncio"
    if with_prompts or (serving.get() is None and not stray):
        return record.getMessage(), "".join(traceback.format_exception(error)).rstrip() if error else ""
    if isinstance(arguments := record.args, tuple) and any(isinstance(each, BaseException) for each in arguments):
        record = copy.copy(record)
        record.args = tuple(describe(each) if isinstance(each, BaseException) else each for each in arguments)
    message = record.getMessage()
    if stray:
        message = message.partition("\n")[0]
    return message, "".join(_stack(error, set())).rstrip() if error else ""


def _stack(error: BaseException, seen: set[int]) -> Iterator[str]:
    seen.add(id(error))
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    for earlier in (cause, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())):
        if earlier and id(earlier) not in seen:
            yield from _stack(earlier, seen)
            yield "\nThat led to:\n\n"
    yield "Traceback (most recent call last):\n"
    yield from traceback.format_tb(error.__traceback__)
    yield describe(error) + "\n"


def _word(value: object) -> str:
    plain = isinstance(value, str) and value.isprintable() and " " not in value
    return str(value) if plain else json.dumps(value, default=str)
