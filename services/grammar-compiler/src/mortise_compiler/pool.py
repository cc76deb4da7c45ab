"""Shares processes among jobs so that a slow job holds nobody up.

A job that is still running after a moment moves to a slow lane, and its place goes to the next job and a new process.
When the slow lane is full too, the job is stopped, and starts again there when its turn comes.
"""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from mortise_compiler.process import Caps, JobProcess, KilledError

Result = TypeVar("Result")

SLOW_PLACES = 2

_QUICK_SECONDS = 0.1
# A job that has taken this long then only gets the processor time that others leave.
_URGENT_SECONDS = 2.0


class Pool:
    """In the `background`, jobs run at low priority and simply take turns."""

    def __init__(self, size: int, caps: Caps, *, background: bool = False) -> None:
        self._size = size
        self._caps = caps
        self._background = background
        self._quick = asyncio.Semaphore(size)
        self._slow = asyncio.Semaphore(size if background else SLOW_PLACES)
        self._idle: list[JobProcess] = []
        self._busy: set[JobProcess] = set()

    async def warm_up(self) -> None:
        self._idle.append(await JobProcess.start(self._caps))

    async def run(self, job: Callable[..., Result], *arguments: Any) -> Result:
        result: Result
        try:
            result = await self._run(job, arguments)
        except KilledError:
            result = await self._run(job, arguments)
        return result

    def close(self) -> None:
        for process in (*self._idle, *self._busy):
            process.kill()
        self._idle.clear()

    async def _run(self, job: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        running = None
        try:
            if not self._background:
                async with self._quick:
                    running = asyncio.create_task(self._call(await self._take(), job, arguments))
                    await asyncio.wait([running], timeout=_QUICK_SECONDS)
                if running.done():
                    return running.result()
                if self._slow.locked():
                    running.cancel()
                    running = None
            async with self._slow:
                return await (running or self._call(await self._take(), job, arguments))
        finally:
            if running:
                running.cancel()

    async def _take(self) -> JobProcess:
        while self._idle and not self._idle[-1].reusable:
            self._idle.pop().kill()
        process = self._idle.pop() if self._idle else await JobProcess.start(self._caps)
        self._busy.add(process)
        return process

    async def _call(self, process: JobProcess, job: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        loop = asyncio.get_running_loop()
        demoted_at = loop.time() + (0 if self._background else _URGENT_SECONDS)
        demotion = loop.call_at(demoted_at, process.lower_priority)
        try:
            return await process.call(job, arguments)
        finally:
            demotion.cancel()
            self._busy.remove(process)
            # Priority cannot be raised again.
            if process.reusable and len(self._idle) < self._size and (self._background or loop.time() < demoted_at):
                self._idle.append(process)
            else:
                process.kill()
