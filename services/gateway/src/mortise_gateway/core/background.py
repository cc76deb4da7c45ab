"""Work that runs beside the event loop's requests."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

log = logging.getLogger(__name__)

Result = TypeVar("Result")


async def in_thread_if(large: bool, work: Callable[[], Result]) -> Result:
    """Runs large work in a thread, as it would stall every stream. For small work the hand-over would cost more."""
    return await asyncio.to_thread(work) if large else work()


class Once(Generic[Result]):
    """Lets the first task that needs a result compute it, while the others wait."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._result: Result | None = None

    async def get(self, compute: Callable[[], Awaitable[Result]]) -> Result:
        async with self._lock:
            if self._result is None:
                self._result = await compute()
            return self._result


class Background:
    """Owns tasks that outlive a request. Unlike in a TaskGroup, one that fails is logged and ends no other."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def close(self) -> None:
        await asyncio.sleep(0)  # a task that has not begun would skip its clean-up
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            log.error("a background task failed", exc_info=task.exception())
