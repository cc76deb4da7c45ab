"""How a service process begins and ends."""

import asyncio
import signal
from collections.abc import Awaitable, Callable

import uvloop


def run_service(serve: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Runs `serve` with an event that SIGTERM and SIGINT set. It should then drain and return."""

    async def main() -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        await serve(stopping)

    uvloop.run(main())
