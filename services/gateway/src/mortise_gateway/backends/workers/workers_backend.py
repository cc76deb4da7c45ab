"""The backend of a model on workers that take tokens and a grammar: our own, or vLLM behind its sidecar."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace

from mortise_common.api.adapter import Adapter
from mortise_common.api.names import qualified
from mortise_common.api.sampling import SamplingDefaults
from mortise_common.errors import InvalidRequestError
from mortise_gateway.backends.backend import Backend, Facts, Tokenizer
from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.backends.workers.compiler_client import CompilerClient
from mortise_gateway.backends.workers.plan import Planner
from mortise_gateway.backends.workers.pool import ModelChangedError, Pool
from mortise_gateway.backends.workers.preflight import preflight
from mortise_gateway.backends.workers.tokenizing import WorkersTokenizer
from mortise_gateway.backends.workers.worker_choice import PlannedPrompt, WorkerChoice
from mortise_gateway.core.context import CallContext
from mortise_gateway.core.events import Batch
from mortise_gateway.core.pooling import Embed, Pooled, Rerank
from mortise_gateway.core.request import KINDS, Request
from mortise_gateway.generation.attachments import with_readable_attachments
from mortise_gateway.generation.estimates import estimate_prompts
from mortise_gateway.generation.fan_out import fan_out
from mortise_gateway.generation.preflight import Preflight
from mortise_gateway.prompts.model import Model
from mortise_gateway.telemetry.metrics import Gauges
from mortise_gateway.tool_formats.formats import chosen_format
from mortise_grammar.constraint import Json
from mortise_proto.v2.worker_pb2 import PoolRequest

# A worker has no temperature of its own, and takes a missing one for 0.
_LAST_RESORT = SamplingDefaults(temperature=1)


class WorkersBackend(Backend):
    # The key of the adapter that its requests name, if any.
    _adapter = ""

    def __init__(self, pool: Pool, compiler: CompilerClient) -> None:
        super().__init__(pool.deployment)
        self._pool = pool
        self._compiler = compiler

    @property
    def ready(self) -> bool:
        return self._pool.ready_workers(self._adapter) > 0

    @property
    def adapters(self) -> Mapping[str, Backend]:
        return {each.key: AdapterBackend(self, each) for each in self.deployment.spec.adapters or ()}

    @property
    def facts(self) -> Facts:
        spec, model = self.deployment.spec, self._pool.last_model
        if model is None:
            chosen = tool_format.name if (tool_format := chosen_format(spec)) else None
            return Facts(dict.fromkeys(KINDS, "mask"), spec.context_length, chosen)
        if not isinstance(model, Model):
            pooling = {"embeddings": model.embeds, "rerank": model.reranks}
            return Facts(
                {}, model.context_length, None, tools=False, logprobs=False, images=False, generates=False, **pooling
            )
        return Facts(
            dict.fromkeys(KINDS, "mask"),
            model.context_length,
            model.tool_format.name,
            tools=not model.template_fault,
            parallel_tool_calls=model.tool_format.separator is not None,
            reasoning=model.thinks,
            images=model.reads_images,
            embeddings=False,
            rerank=False,
        )

    @property
    def gauges(self) -> Gauges:
        pool = self._pool
        broken = pool.room.broken and not self.ready
        return Gauges(self.load.now, pool.room.held, pool.ready_workers(), pool.lost_calls, broken)

    def wake(self) -> None:
        self._pool.room.wake()

    def gives_way(self) -> bool:
        if self.ready or self.deployment.spec.hold_seconds is not None:
            return False
        self.wake()
        return True

    def estimate_prompt_tokens(self, request: Request) -> int:
        """Counts a prompt once for all its choices, and of the constraints only a schema that the model is shown."""
        node = request.answer.node if request.answer else None
        shows_schema = request.with_defaults(self.deployment.spec.options).options.schema_in_prompt
        shown = node if isinstance(node, Json) and shows_schema else None
        return estimate_prompts(request.prompts, request.tooling.shown, shown)

    async def generate(self, request: Request, context: CallContext) -> AsyncGenerator[Batch]:
        """Plans the request a second time if a rollout changes the model before anything has been sent."""
        request, sent = request.with_defaults(self.deployment.spec.options), False
        with self.load.counted():
            for last_try in (False, True):
                try:
                    async with aclosing(await self._choices(request, context)) as batches:
                        async for batch in batches:
                            if batch or sent:
                                sent = True
                                yield batch
                    return
                except ModelChangedError:
                    if sent or last_try:
                        raise

    async def preflight(self, request: Request, samples: Sequence[str], context: CallContext) -> Preflight:
        request = request.with_defaults(self.deployment.spec.options)
        return await preflight(request, samples, await self._planner(context))

    async def pool(self, request: Embed | Rerank, context: CallContext) -> Pooled:
        model, embeds = await self._pool.model(context.tenant), isinstance(request, Embed)
        if isinstance(model, Model) or not (model.embeds if embeds else model.reranks):
            work = "give embeddings" if embeds else "rerank"
            advice = "that takes a model made for it, with engine: vllm or behind an upstream"
            raise InvalidRequestError(f"model: {self.deployment.name!r} does not {work}: {advice}", "model")
        response = await self._pool.pool(_pool_request(request, model.digest, context))
        return Pooled([row.values for row in response.rows], response.prompt_tokens)

    async def tokenizer(self, context: CallContext) -> Tokenizer:
        return WorkersTokenizer((await self._planner(context)).model, self.deployment.spec.options, context.cache_salt)

    def update(self, deployment: Deployment) -> bool:
        if deployment.spec.upstream:
            return False
        self.deployment = deployment
        self._pool.update(deployment)
        return True

    def close(self) -> None:
        self._pool.close()

    async def _planner(self, context: CallContext) -> Planner:
        if not isinstance(model := await self._pool.model(context.tenant), Model):
            route = "/v1/embeddings" if model.embeds else "/v1/rerank"
            raise InvalidRequestError(f"model: {self.deployment.name!r} writes no text: use it with {route}", "model")
        return Planner(model, self._compiler, context, self._adapter)

    async def _choices(self, request: Request, context: CallContext) -> AsyncGenerator[Batch]:
        planner = await self._planner(context)
        request = request.with_sampling(self.deployment.spec.sampling, planner.model.sampling, _LAST_RESORT)
        request = await with_readable_attachments(request, reads_images=planner.model.reads_images, fetches=False)
        planned = [PlannedPrompt(await planner.plan(request, prompt)) for prompt in request.prompts]
        return fan_out(
            request, lambda prompt, choice: WorkerChoice(planned[prompt], planner, self._pool, choice).batches()
        )


class AdapterBackend(WorkersBackend):
    """One adapter of a model. It has the model's workers, and its requests count towards the model's load."""

    def __init__(self, base: WorkersBackend, adapter: Adapter) -> None:
        super().__init__(base._pool, base._compiler)
        self.deployment = replace(base.deployment, name=qualified(base.deployment.team, adapter.name))
        self.load, self._adapter = base.load, adapter.key

    @property
    def starting(self) -> bool:
        return not (self.ready or self.fault)

    @property
    def fault(self) -> str | None:
        return self._pool.fault_of(self._adapter)

    @property
    def gauges(self) -> Gauges:
        return Gauges(ready_workers=self._pool.ready_workers(self._adapter))


def _pool_request(request: Embed | Rerank, digest: str, context: CallContext) -> PoolRequest:
    cut = min(request.truncate_prompt_tokens or 0, 2**31 - 1)
    wire = PoolRequest(model_digest=digest, cache_salt=context.cache_salt, truncate_prompt_tokens=cut)
    if isinstance(request, Rerank):
        wire.query = request.query
        wire.texts.extend(request.documents)
        return wire
    wire.dimensions = request.dimensions or 0
    for each in request.inputs:
        if isinstance(each, str):
            wire.texts.append(each)
        else:
            wire.token_lists.add(tokens=each)
    return wire
