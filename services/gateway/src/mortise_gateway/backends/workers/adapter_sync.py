"""Tells one worker which adapters to have, and follows which it has."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from mortise_common.errors import RequestError
from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.backends.workers.worker_client import WorkerClient
from mortise_proto.v2.worker_pb2 import AdapterSource, SetAdaptersRequest, SetAdaptersResponse

_SECONDS_WHILE_LOADING = 0.25
_SECONDS_WHILE_SETTLED = 5


class AdapterSync:
    """Repeats its call for as long as it lives, so a worker or a vLLM that has restarted gets its adapters back."""

    def __init__(self, client: WorkerClient, on_change: Callable[[], None]) -> None:
        self.state = SetAdaptersResponse()
        self._client = client
        self._on_change = on_change
        self._wanted = SetAdaptersRequest()
        self._due = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def follow(self, deployment: Deployment) -> None:
        if deployment.spec.adapters is None and not self._task:
            return
        sources = {each.key: AdapterSource(**each.to_wire()) for each in deployment.spec.adapters or ()}
        self._wanted = SetAdaptersRequest(adapters=sources, generation=deployment.generation)
        self._task = self._task or asyncio.create_task(self._call_for_ever())
        self._due.set()

    def forget(self) -> None:
        """Counts no adapter as loaded until the worker says so again."""
        self.state = SetAdaptersResponse()
        self._due.set()

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _call_for_ever(self) -> None:
        while True:
            self._due.clear()
            before = self.state
            with suppress(RequestError):  # the worker is loading or lost, or is of a spec that took no adapters
                self.state = await self._client.set_adapters(self._wanted)
            if self.state != before:
                self._on_change()
            is_settled = self._wanted.adapters.keys() <= {*self.state.loaded, *self.state.failed}
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_WHILE_SETTLED if is_settled else _SECONDS_WHILE_LOADING):
                    await self._due.wait()
