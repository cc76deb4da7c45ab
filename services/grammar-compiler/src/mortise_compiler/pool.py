"""Runs jobs in processes that can be killed, under caps on time and memory.

A job that is slow gives up its place to the next, and goes on at low priority: however it ends, it holds nobody up.
"""

import asyncio
import multiprocessing
import os
import pickle
import resource
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from mortise_common.errors import MortiseError
from mortise_common.lifecycle import follow_parent

Result = TypeVar("Result")

_SLOW_SECONDS = 0.05
_MOST_SLOW_JOBS = 8
_LOW_PRIORITY = 15
_LENGTH = struct.Struct("!Q")
# Forked from a process that has the jobs' modules and no threads, a new process is ready in milliseconds.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["mortise_compiler.jobs", __name__])


class RunawayError(MortiseError):
    """A job went over a cap, or crashed its process."""


@dataclass(frozen=True)
class Caps:
    seconds: float
    memory_bytes: int


class Pool:
    """In the `background`, every job runs at low priority and keeps its place to the end."""

    def __init__(self, size: int, caps: Caps, *, background: bool = False) -> None:
        self._size = size
        self._caps = caps
        self._background = background
        self._places = asyncio.Semaphore(size)
        self._slow_places = asyncio.Semaphore(_MOST_SLOW_JOBS)
        self._idle: list[_Process] = []
        self._busy: set[_Process] = set()

    async def run(self, job: Callable[..., Result], *arguments: Any) -> Result:
        place = self._places
        await place.acquire()
        try:
            process = await self._take()
            call = asyncio.create_task(process.call(job, arguments))
            reusable = False
            try:
                await asyncio.wait([call], timeout=None if self._background else _SLOW_SECONDS)
                if not call.done() and not self._slow_places.locked():
                    await self._slow_places.acquire()
                    place.release()
                    place = self._slow_places
                    process.lower_priority()
                succeeded, outcome = await call
                reusable = place is self._places
            finally:
                call.cancel()
                self._give_back(process, reusable)
        finally:
            place.release()
        if not succeeded:
            raise outcome
        result: Result = outcome
        return result

    def close(self) -> None:
        for process in (*self._idle, *self._busy):
            process.kill()
        self._idle.clear()

    async def _take(self) -> "_Process":
        self._idle = [process for process in self._idle if process.alive]
        process = self._idle.pop() if self._idle else await _Process.start(self._caps)
        if self._background:
            process.lower_priority()
        self._busy.add(process)
        return process

    def _give_back(self, process: "_Process", reusable: bool) -> None:
        self._busy.remove(process)
        if reusable and len(self._idle) < self._size:
            self._idle.append(process)
        else:
            process.kill()


class _Process:
    def __init__(self, process: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, caps: Caps) -> None:
        self._process = process
        self._reader = reader
        self._writer = writer
        self._caps = caps

    @classmethod
    async def start(cls, caps: Caps) -> Self:
        ours, theirs = socket.socketpair()
        with theirs:
            process = _CONTEXT.Process(target=_serve, args=(theirs, caps.memory_bytes), daemon=True)
            await asyncio.to_thread(process.start)
        return cls(process, *await asyncio.open_unix_connection(sock=ours), caps)

    @property
    def alive(self) -> bool:
        return not self._reader.at_eof()

    async def call(self, job: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[bool, Any]:
        try:
            async with asyncio.timeout(self._caps.seconds):
                self._writer.write(_frame((job, arguments)))
                (length,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
                outcome: tuple[bool, Any] = pickle.loads(await self._reader.readexactly(length))
                return outcome
        except TimeoutError:
            raise RunawayError(f"it takes over the limit of {self._caps.seconds:g} seconds") from None
        except (EOFError, ConnectionError):
            raise RunawayError(f"it needs over the limit of {self._caps.memory_bytes >> 20} MiB of memory") from None

    def lower_priority(self) -> None:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, _LOW_PRIORITY)

    def kill(self) -> None:
        self._writer.close()
        self._process.kill()


def _frame(message: object) -> bytes:
    data = pickle.dumps(message)
    return _LENGTH.pack(len(data)) + data


def _serve(connection: socket.socket, memory_bytes: int) -> None:
    follow_parent()
    _cap_memory(memory_bytes)
    connection.setblocking(True)
    incoming = connection.makefile("rb")
    while header := incoming.read(_LENGTH.size):
        job, arguments = pickle.loads(incoming.read(*_LENGTH.unpack(header)))
        try:
            outcome = True, job(*arguments)
        except MemoryError:
            return
        except Exception as error:
            outcome = False, error
        connection.sendall(_frame(outcome))


def _cap_memory(memory_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        with suppress(ValueError):  # a lower cap is set already
            resource.setrlimit(resource.RLIMIT_AS, (in_use + memory_bytes,) * 2)
