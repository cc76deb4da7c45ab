"""The workers of one model. A reply outlives the worker that it started on."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from mortise_common.errors import OverloadedError, UnavailableError
from mortise_common.fairness import holder_of
from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.backends.workers.affinity import pick
from mortise_gateway.backends.workers.replica import Replica, Served
from mortise_gateway.backends.workers.waiting_room import Hold, WaitingRoom
from mortise_gateway.backends.workers.worker_client import WorkerClient, WorkerLostError
from mortise_gateway.core.background import Background
from mortise_gateway.prompts.model import Model
from mortise_gateway.tool_formats.formats import chosen_format
from mortise_proto.v2.worker_pb2 import GenerateRequest, GenerateResponse, PoolRequest, PoolResponse

log = logging.getLogger(__name__)

_FULL_RETRY_SECONDS = 0.25
# More than a rollout causes, and few enough that a request which kills workers does not kill them all.
_LOST_WORKERS = 3


class ModelChangedError(UnavailableError):
    """The workers now run another model than the one that the request was tokenised for."""


class Pool:
    def __init__(
        self, deployment: Deployment, hold: Hold, wake: Callable[[str], Awaitable[None]], background: Background
    ) -> None:
        self.deployment = deployment
        self.lost_calls = 0
        # Kept while the model sleeps, so that a bad request is refused without waking it.
        self.last_model: Served | None = None
        self.room = WaitingRoom(deployment, hold, wake, background)
        self._background = background
        self._replicas: dict[str, Replica] = {}
        self._learning = asyncio.Lock()
        self.update(deployment)

    def ready_workers(self, adapter: str = "") -> int:
        return len(self._usable(adapter))

    def fault_of(self, adapter: str) -> str | None:
        """Says why an adapter cannot be loaded, once every worker has failed to."""
        causes = [replica.adapters.state.failed.get(adapter) for replica in self._usable()]
        return causes[0] if causes and all(causes) else None

    def update(self, deployment: Deployment) -> None:
        previous, self.deployment = self.deployment, deployment
        for address in self._replicas.keys() - deployment.addresses:
            self._background.start(self._replicas.pop(address).retire())
        if _prompting(previous) != _prompting(deployment):
            self.last_model = None
            for replica in self._replicas.values():
                replica.mark_unready()
        for address in deployment.addresses - self._replicas.keys():
            self._replicas[address] = Replica(address, deployment.team, self._learn, self._on_change)
        for replica in self._replicas.values():
            replica.adapters.follow(deployment)
        self.room.update(deployment)

    def close(self) -> None:
        while self._replicas:
            self._background.start(self._replicas.popitem()[1].retire())
        self.room.close()

    async def model(self, tenant: str) -> Served:
        """Returns the model to plan for. During a rollout, each version is drawn in proportion to its workers."""
        if not self._usable() and self.last_model:
            return self.last_model
        await self.room.wait_until(self._usable, tenant)
        return random.choice([replica.model for replica in self._replicas.values() if replica.model])

    async def generate(self, request: GenerateRequest, prefix_key: bytes) -> AsyncGenerator[GenerateResponse]:
        """Runs the request on a worker. If that is lost, another resumes from the tokens, which this adds to it."""
        # Why each worker has no room.
        full: dict[str, str] = {}
        lost = 0
        # Once a reply has begun it is too late for a 429, so it waits for room until this time.
        began = bool(request.generated_tokens)
        patient_until = time.monotonic() + self.room.seconds if began else 0.0
        while True:
            replicas = await self._replicas_for(request, request.adapter)
            loads = {replica.address: replica.load.now for replica in replicas if replica.address not in full}
            if not loads:
                if time.monotonic() >= patient_until:
                    raise OverloadedError(f"No worker of {self.deployment.name!r} has room: {full.popitem()[1]}.")
                await asyncio.sleep(_FULL_RETRY_SECONDS)
                full.clear()
                continue
            replica = self._replicas[pick(prefix_key + request.adapter.encode(), loads)]
            try:
                async with aclosing(replica.generate(request)) as responses:
                    async for response in responses:
                        request.generated_tokens.extend(response.tokens)
                        began = True
                        yield response
                return
            except OverloadedError as error:
                full[replica.address] = str(error)
            except WorkerLostError as error:
                lost += 1
                self._leave(replica, error, lost)
                if began:
                    patient_until = time.monotonic() + self.room.seconds

    async def pool(self, request: PoolRequest) -> PoolResponse:
        """Runs the request on the worker with the least load, and again on another if that is lost."""
        lost = 0
        while True:
            replica = min(await self._replicas_for(request), key=lambda each: (each.load.now, random.random()))
            try:
                return await replica.pool(request)
            except WorkerLostError as error:
                lost += 1
                self._leave(replica, error, lost)

    async def _replicas_for(self, request: GenerateRequest | PoolRequest, adapter: str = "") -> list[Replica]:
        """Waits for workers, and returns those that run the model which the request was built for."""
        await self.room.wait_until(lambda: self._usable(adapter) or self._lacks(adapter), holder_of(request.cache_salt))
        if not (usable := self._usable(adapter)):
            raise UnavailableError(f"That adapter of {self.deployment.name!r} cannot be loaded, or has been removed.")
        if not (replicas := [each for each in usable if each.model and each.model.digest == request.model_digest]):
            raise ModelChangedError(f"The model {self.deployment.name!r} was replaced during the request.")
        return replicas

    def _leave(self, replica: Replica, error: WorkerLostError, lost: int) -> None:
        """Takes a lost worker out of use. Raises the error if the request has lost too many."""
        log.info("left %s: %s", replica, error)
        replica.mark_unready()
        self.lost_calls += 1
        if lost > _LOST_WORKERS:
            raise error

    def _usable(self, adapter: str = "") -> list[Replica]:
        return [each for each in self._replicas.values() if each.has(adapter)]

    def _lacks(self, adapter: str) -> bool:
        """Whether it is no use to wait for an adapter."""
        listed = (each.key for each in self.deployment.spec.adapters or ())
        return bool(adapter and (adapter not in listed or self.fault_of(adapter)))

    async def _learn(self, worker: WorkerClient) -> Served:
        """Asks a worker for its model, and builds that unless it is known already."""
        description = await worker.describe(self.last_model.digest if self.last_model else "")
        async with self._learning:  # workers that appear together share one Model
            for model in (self.last_model, *(replica.model for replica in self._replicas.values())):
                if model and model.digest == description.digest:
                    return model
            if description.embeds or description.reranks:
                return description
            if not description.HasField("tokenizer"):
                raise WorkerLostError("The model was forgotten while the worker described it.")
            model = await asyncio.to_thread(Model, description, self.deployment.spec)
        log.info("%s: tool format %s, %d tokens", self.deployment.name, model.tool_format.name, model.context_length)
        if model.template_fault:
            log.warning("%s: %s", self.deployment.name, model.template_fault)
        return model

    def _on_change(self, model: Served | None) -> None:
        self.last_model = model or self.last_model
        self.room.announce()


def _prompting(deployment: Deployment) -> tuple[object, ...]:
    """Returns the parts of a spec that a Model is built from, or that make a remembered one stale."""
    spec = deployment.spec
    return chosen_format(spec), spec.chat_template, spec.tool_prompt_template, spec.model, spec.context_length
