"""Follows the health of one worker of a model."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeAlias, TypeVar

from mortise_common.runtime.health import SECONDS_BETWEEN_CHECKS, Health, check_health
from mortise_gateway.backends.load import Load
from mortise_gateway.backends.workers.adapter_sync import AdapterSync
from mortise_gateway.backends.workers.worker_client import WorkerClient, WorkerLostError
from mortise_gateway.prompts.model import Model
from mortise_proto.v2.worker_pb2 import GenerateRequest, GenerateResponse, ModelDescription, PoolRequest, PoolResponse

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_UNUSABLE_RETRY_SECONDS = 10


# A model that only pools has no prompts to write, so its description is all there is to know.
Served: TypeAlias = Model | ModelDescription
_Result = TypeVar("_Result")


class Replica:
    """One worker. It has a `model` from when it describes itself until it fails a call, freezes or is retired."""

    def __init__(
        self,
        address: str,
        team: str,
        learn: Callable[[WorkerClient], Awaitable[Served]],
        on_change: Callable[[Served | None], None],
    ) -> None:
        self.address = address
        self.model: Served | None = None
        self.load = Load()
        self._client = WorkerClient(address, team)
        self.adapters = AdapterSync(self._client, lambda: on_change(self.model))
        self._learn = learn
        self._on_change = on_change
        self._marked_unready = asyncio.Event()
        self._responsive = asyncio.Event()
        self._responsive.set()
        # One for each reply that waits for its next message. They are made to expire when the worker freezes.
        self._waits: set[asyncio.Timeout] = set()
        self._keeper = asyncio.create_task(self._keep_described())
        self._watcher = asyncio.create_task(self._keep_watch())

    def has(self, adapter: str) -> bool:
        """Whether it can take a request for this adapter or, if that is empty, for the model itself."""
        return self.model is not None and (not adapter or adapter in self.adapters.state.loaded)

    async def generate(self, request: GenerateRequest) -> AsyncGenerator[GenerateResponse]:
        with self.load.counted():
            async with aclosing(self._client.generate(request)) as responses:
                while response := await self._unless_frozen(anext(responses, None)):
                    yield response

    async def pool(self, request: PoolRequest) -> PoolResponse:
        with self.load.counted():
            return await self._unless_frozen(self._client.pool(request))

    def mark_unready(self) -> None:
        """Takes it out of use until it has described itself again."""
        self.model = None
        self.adapters.forget()
        self._marked_unready.set()

    async def retire(self) -> None:
        """Closes the channel once the replies in progress on it have ended. Until then it may still freeze."""
        self._keeper.cancel()
        self.adapters.close()
        try:
            await self.load.idle()
        finally:
            self._watcher.cancel()
        await self._client.close()

    async def _unless_frozen(self, answer: Awaitable[_Result]) -> _Result:
        try:
            async with asyncio.timeout(None if self._responsive.is_set() else 0) as wait:
                self._waits.add(wait)
                try:
                    return await answer
                finally:
                    self._waits.discard(wait)
        except TimeoutError:
            raise WorkerLostError("The worker is frozen.") from None

    async def _keep_watch(self) -> None:
        while True:
            await asyncio.sleep(SECONDS_BETWEEN_CHECKS)
            health = await check_health(self._client.channel)
            if health is not Health.ALIVE and self.model:
                log.log(logging.WARNING if health.frozen else logging.INFO, "%s %s", self, health.value)
                self.mark_unready()
            if not health.frozen:
                self._responsive.set()
            elif self._responsive.is_set():
                self._responsive.clear()
                self.mark_unready()  # also voids a description that is under way
                while self._waits:
                    self._waits.pop().reschedule(0)

    async def _keep_described(self) -> None:
        while True:
            await self._responsive.wait()
            self._marked_unready.clear()
            try:
                model = await self._learn(self._client)
            except WorkerLostError:
                pass
            except Exception:
                log.exception("cannot use the model of %s", self)
                await asyncio.sleep(_UNUSABLE_RETRY_SECONDS)
            else:
                if not self._marked_unready.is_set():
                    self.model = model
                    self._on_change(model)
                await self._marked_unready.wait()
            # Also after a failed call: a worker that is going down may describe itself for a moment yet.
            await asyncio.sleep(_RETRY_SECONDS)

    def __str__(self) -> str:
        return f"the worker at {self.address}"
