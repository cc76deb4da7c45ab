"""How a service process begins and ends."""

import asyncio
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

import uvloop

from mortise_common.telemetry import tracing

_Result = TypeVar("_Result")


def run_service(serve: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Runs `serve` with an event that SIGTERM and SIGINT set. It should then drain and return."""

    async def main() -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        await serve(stopping)

    freeze_heap()
    try:
        uvloop.run(main())
    finally:
        tracing.shut_down()


def freeze_heap() -> None:
    """Keeps the collector's pauses short. It would take 0.1 s or more to walk the objects that exist now."""
    gc.collect()
    gc.freeze()
    # By default one large request sets off a dozen full collections, each of which walks all of its values.
    # They cannot be much rarer than this, as only they free the cycles of requests that outlived a young collection.
    gc.set_threshold(10_000, 5, 5)


async def in_daemon_thread(job: Callable[[], _Result]) -> _Result:
    """Runs a job that cannot be interrupted, such as a download, in a thread that does not delay the exit."""
    future: Future[_Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="loading", daemon=True).start()
    return await asyncio.wrap_future(future)


def follow_parent() -> None:
    """Makes a pool's process leave Ctrl-C to its parent, and end when the parent does, even if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if parent := multiprocessing.parent_process():
        exit_after(parent.join)


def exit_after(wait: Callable[[], object]) -> None:
    """Ends the process at once when `wait` returns."""

    def watch() -> None:
        wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
