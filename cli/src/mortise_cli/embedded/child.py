"""One service as a child process. As a program, this runs a `mortise` command until its standard input closes."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NoReturn

from mortise_cli.main import main
from mortise_common.errors import StartupError
from mortise_common.runtime.lifecycle import exit_after

logger = logging.getLogger(__name__)

_RESTART_SECONDS = (0.1, 1, 5, 30)
_STEADY_SECONDS = 60
_STOP_SECONDS = 5


class ChildFailedError(StartupError):
    """A child could not start. The message is empty unless it was killed, as it has said why by itself."""

    def __init__(self, name: str, status: int) -> None:
        killed = f"the {name} was killed by {signal.Signals(-status).name}" if status < 0 else ""
        super().__init__(killed + (", most likely for lack of memory" if status == -signal.SIGKILL else ""))
        self.exit_status = max(status, 1)


class Child:
    def __init__(self, name: str, command: str, variables: Mapping[str, str]) -> None:
        self._name = name
        self._command = command
        # Settings travel in variables, as a command line would show the Redis password to every user.
        self.environment = {**os.environ, **variables}

    async def keep_running(self, has_served: Callable[[], bool]) -> NoReturn:
        """Restarts the child with backoff. One that ends before the server has been ready is taken to have failed."""
        clock, failures = asyncio.get_running_loop().time, 0
        while True:
            started = clock()
            status = await self._run()
            if not has_served():
                raise ChildFailedError(self._name, status)
            failures = 0 if clock() - started > _STEADY_SECONDS else min(failures + 1, len(_RESTART_SECONDS) - 1)
            logger.warning("the %s ended with status %d; starting it again", self._name, status)
            await asyncio.sleep(_RESTART_SECONDS[failures])

    async def _run(self) -> int:
        # In a session of its own, Ctrl-C does not reach it before the gateway has drained.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", __spec__.name, self._command),
            stdin=asyncio.subprocess.PIPE,
            env=self.environment,
            start_new_session=True,
        )
        try:
            return await process.wait()
        finally:
            with suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                await asyncio.wait_for(process.wait(), _STOP_SECONDS)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


if __name__ == "__main__":
    exit_after(partial(os.read, sys.stdin.fileno(), 1))
    main()
