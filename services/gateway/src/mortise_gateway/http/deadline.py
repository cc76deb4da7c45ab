"""Stops a request when its time is up, or earlier from outside.

To stop it early, its deadline is brought forward. So a request needs no task to watch for its client leaving.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect
from starlette.types import Scope

from mortise_common.errors import OutOfTimeError


class Deadline:
    """Times the requests of one connection. It is all that the application knows of the server that it runs on."""

    def __init__(self, abort_connection: Callable[[], None] = lambda: None) -> None:
        self.abort_connection = abort_connection
        self.client_left = False
        self._timeout: asyncio.Timeout | None = None
        self._interruption: Exception | None = None

    @staticmethod
    def of(scope: Scope) -> "Deadline":
        """Returns the connection's. Under another ASGI server it is a new one, which nothing interrupts."""
        return scope.get("state", {}).get("deadline") or Deadline()

    @asynccontextmanager
    async def after(self, seconds: float) -> AsyncIterator[None]:
        """Cancels its body when the time is up or it is interrupted, and raises the cause."""
        if self.client_left:
            raise ClientDisconnect
        self._interruption = None
        try:
            async with asyncio.timeout(seconds) as timeout:
                self._timeout = timeout
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            # The error has no name here: with its traceback, that would keep the whole request in a cycle.
            message = f"The request took longer than the limit of {seconds:g} s."
            raise self._interruption or OutOfTimeError(message) from None
        finally:
            if self._timeout is timeout:
                self._timeout = self._interruption = None  # its traceback holds the whole request

    def interrupt(self, cause: Exception) -> None:
        if self._timeout and not self._timeout.expired():
            self._interruption = cause
            self._timeout.reschedule(0)
