"""Keeps a worker's or a sidecar's LoRA adapters at what the gateways ask for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from mortise_common.errors import MortiseError, UnsupportedModelError
from mortise_common.runtime.logs import serving
from mortise_model.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, ModelFiles, one_line, open_files
from mortise_proto.v2.worker_pb2 import AdapterSource, SetAdaptersRequest, SetAdaptersResponse

logger = logging.getLogger(__name__)

RETRY_SECONDS = 30

Loaded = TypeVar("Loaded")


class AdapterMissingError(MortiseError):
    """A request names an adapter that this worker does not have. Another worker may."""


def open_adapter(adapter: AdapterSource) -> ModelFiles:
    """Downloads an adapter, or raises an error that says what it lacks."""
    files = open_files(adapter.source, adapter.revision or None, config=ADAPTER_CONFIG)
    if not files.find(ADAPTER_WEIGHTS):
        raise UnsupportedModelError(f"{adapter.source} has no {ADAPTER_WEIGHTS}, and only safetensors are loaded")
    return files


class Adapters(Generic[Loaded]):
    """Loads and unloads in the background, so that the model goes on serving."""

    def __init__(
        self,
        load: Callable[[AdapterSource], Awaitable[Loaded]],
        unload: Callable[[Loaded], Awaitable[None]] | None = None,
    ) -> None:
        self.loaded: dict[str, Loaded] = {}
        self._load = load
        self._unload = unload
        self._failed: dict[str, str] = {}
        self._generation = 0
        # Each adapter has a task for as long as it is wanted.
        self._keepers: dict[str, asyncio.Task[None]] = {}

    def set(self, wanted: SetAdaptersRequest) -> SetAdaptersResponse:
        if wanted.generation >= self._generation:
            self._generation = wanted.generation
            for key in self._keepers.keys() - wanted.adapters.keys():
                self._drop(key)
            for key in wanted.adapters.keys() - self._keepers.keys():
                self._keepers[key] = asyncio.create_task(self._keep(key, wanted.adapters[key]))
        return SetAdaptersResponse(loaded=self.loaded, failed=self._failed)

    def close(self) -> None:
        for key in list(self._keepers):
            self._drop(key)

    def _drop(self, key: str) -> None:
        self._keepers.pop(key).cancel()
        self.loaded.pop(key, None)
        self._failed.pop(key, None)

    async def _keep(self, key: str, adapter: AdapterSource) -> None:
        """Loads an adapter, trying until that works, and unloads it when the task is cancelled."""
        serving.set(None)  # it outlives the call that began it
        while (loaded := await self._try_loading(key, adapter)) is None:  # noqa: ASYNC110
            await asyncio.sleep(RETRY_SECONDS)
        self.loaded[key] = loaded
        self._failed.pop(key, None)
        logger.info("The adapter %s is loaded.", adapter.name)
        try:
            await asyncio.Future()
        finally:
            logger.info("The adapter %s is unloaded.", adapter.name)
            if self._unload:
                await self._unload(loaded)

    async def _try_loading(self, key: str, adapter: AdapterSource) -> Loaded | None:
        try:
            return await self._load(adapter)
        except Exception as error:  # a bad adapter must not take the model with it
            if self._failed.get(key) != (cause := one_line(error)):
                logger.warning("The adapter %s cannot be loaded: %s", adapter.name, cause)
            self._failed[key] = cause
            return None
