"""One worker of a model, and whether it can be used."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from mortise_gateway.backends.worker_client import WorkerClient, WorkerLostError
from mortise_gateway.model import Model

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_UNUSABLE_RETRY_SECONDS = 10


class Replica:
    """Has a `model` from the time that it describes itself until it fails a call or is retired."""

    def __init__(
        self, address: str, learn: Callable[[WorkerClient], Awaitable[Model]], on_usable: Callable[[Model], None]
    ) -> None:
        self.address = address
        self.client = WorkerClient(address)
        self.model: Model | None = None
        self.in_flight = 0
        self._learn = learn
        self._on_usable = on_usable
        self._doubted = asyncio.Event()
        self._idle = asyncio.Event()
        self._keeper = asyncio.create_task(self._keep_described())

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.in_flight += 1
        self._idle.clear()
        try:
            yield
        finally:
            self.in_flight -= 1
            if not self.in_flight:
                self._idle.set()

    def doubt(self) -> None:
        """Takes it out of use until it has described itself again."""
        self.model = None
        self._doubted.set()

    async def retire(self) -> None:
        """Closes the channel once the replies in progress on it have ended."""
        self._keeper.cancel()
        if self.in_flight:
            await self._idle.wait()
        await self.client.close()

    async def _keep_described(self) -> None:
        while True:
            self._doubted.clear()
            try:
                model = await self._learn(self.client)
            except WorkerLostError:
                await asyncio.sleep(_RETRY_SECONDS)
            except Exception:
                log.exception("cannot use the model of the worker at %s", self.address)
                await asyncio.sleep(_UNUSABLE_RETRY_SECONDS)
            else:
                if not self._doubted.is_set():
                    self.model = model
                    self._on_usable(model)
                await self._doubted.wait()
