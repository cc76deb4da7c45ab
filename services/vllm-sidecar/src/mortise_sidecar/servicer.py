"""The Worker service of worker.proto, in front of vLLM."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial

from prometheus_client import Counter

from mortise_common.errors import InvalidRequestError, OverloadedError, UnavailableError
from mortise_common.fairness import FairLimiter, holder_of
from mortise_common.telemetry import tracing
from mortise_model.adapters import Adapters
from mortise_model.servicer import ModelServicer
from mortise_proto.v2 import worker_pb2
from mortise_sidecar import adapters
from mortise_sidecar.generation import Generation
from mortise_sidecar.model import PoolingModel, ServedModel
from mortise_sidecar.pooling import pool
from mortise_sidecar.vllm import Vllm, VllmError

_STEERED = Counter("mortise_sidecar_steered", "Replies whose grammar vLLM could not hold in one request.")


class SidecarServicer(ModelServicer):
    """Answers UNAVAILABLE until it is opened, and again from when vLLM is lost."""

    def __init__(self, vllm: Vllm, max_requests: int, fingerprint: str = "") -> None:
        super().__init__("vLLM is not ready", fingerprint)
        self.admission = FairLimiter(max_requests)
        self._vllm = vllm

    def open(self, model: ServedModel | PoolingModel) -> None:
        """Begins to serve. After a restart vLLM has no adapters, so the gateways' next call loads them anew."""
        if self.adapters:
            self.adapters.close()
        self.adapters = Adapters[str](partial(adapters.load, self._vllm), partial(adapters.unload, self._vllm))
        self._model, self.description = model, model.description

    async def messages(self, request: worker_pb2.GenerateRequest) -> AsyncGenerator[worker_pb2.GenerateResponse]:
        if not isinstance(self._model, ServedModel):
            raise InvalidRequestError("this model generates nothing")
        model = replace(self._model, name=name) if (name := self.adapter_of(request)) else self._model
        generation = Generation(self._vllm, model, request)
        try:
            async with self._admitted(request.cache_salt), aclosing(generation.messages()) as messages:
                async for message in messages:
                    yield message
        finally:
            _STEERED.inc(generation.steered)
            tracing.current.get().set({"mortise.steered": generation.steered})

    async def pooled(self, request: worker_pb2.PoolRequest) -> worker_pb2.PoolResponse:
        async with self._admitted(request.cache_salt):
            return await pool(self._vllm, self._model.name, request)

    @asynccontextmanager
    async def _admitted(self, cache_salt: str) -> AsyncIterator[None]:
        """Holds a place in the queue, and tells a request's own failure from the loss of vLLM."""
        # vLLM's own queue has no end, and the gateway could not tell that another pod would do better.
        if not self.admission.take(tenant := holder_of(cache_salt)):
            limit = self.admission.capacity
            raise OverloadedError(f"the worker's queue is full, with {limit} requests or this key's share of them")
        try:
            yield
        except (VllmError, UnavailableError) as error:
            # A dead engine fails its requests with a 500. Another worker can finish them.
            if isinstance(error, VllmError) and await self._vllm.is_healthy():
                raise
            self.description = None  # or the gateway would have it described at once, and send the request here again
            raise UnavailableError(str(error)) from None
        finally:
            self.admission.give_back(tenant)
