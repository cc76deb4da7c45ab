"""The Worker service of worker.proto, which turns messages to and from the engine's types."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

from mortise_common.errors import InvalidRequestError
from mortise_common.runtime.lifecycle import in_daemon_thread
from mortise_common.telemetry import tracing
from mortise_grammar.matchers import GrammarError, Matcher
from mortise_model.adapters import Adapters, open_adapter
from mortise_model.servicer import ModelServicer, describe, encode_response
from mortise_proto.v2 import worker_pb2
from mortise_worker.engine.chunks import Adapter
from mortise_worker.engine.loop import StepLoop
from mortise_worker.engine.request import Request, Sampling
from mortise_worker.grammars import Grammars
from mortise_worker.telemetry import report_phases

if TYPE_CHECKING:
    from mortise_worker.loading import LoadedModel

_TIERS = {"cfg": worker_pb2.TIER_CFG, "fsm": worker_pb2.TIER_FSM}


class WorkerServicer(ModelServicer):
    """Answers UNAVAILABLE until it is opened."""

    def __init__(self, fingerprint: str = "") -> None:
        super().__init__("the worker is loading its model", fingerprint)

    def open(self, model: "LoadedModel", steps: StepLoop, grammars: Grammars) -> None:
        self._steps, self._grammars = steps, grammars
        if read := model.read_adapter:
            self.adapters = Adapters[Adapter](lambda source: in_daemon_thread(lambda: read(open_adapter(source))))
        self.description = describe(model.source, model.tokens, model.vocabulary, model.engine.context_length)

    async def messages(self, request: worker_pb2.GenerateRequest) -> AsyncGenerator[worker_pb2.GenerateResponse]:
        tier = worker_pb2.TIER_UNSPECIFIED

        async def matcher_for(budget: int) -> Matcher:
            nonlocal tier
            grammar = request.grammar
            try:
                matcher = await self._grammars.matcher(
                    grammar.text, grammar.key if grammar.indexed else None, budget if grammar.close_on_budget else None
                )
            except GrammarError as error:
                raise InvalidRequestError(f"the grammar cannot be used: {error}") from None
            tier = _TIERS[matcher.tier]
            return matcher

        decoded = _decode(request, self.adapter_of(request))
        updates = self._steps.generate(decoded, matcher_for if request.HasField("grammar") else None)
        try:
            async with aclosing(updates):
                started = False
                async for update in updates:
                    start = None
                    if not started:
                        start = worker_pb2.Start(cached_tokens=update.cached_tokens, tier=tier, watched=decoded.watch)
                    started = True
                    yield encode_response(start, update.tokens, update.finish, update.closed_early)
        finally:
            report_phases(decoded.timeline, tracing.current.get())


def _decode(request: worker_pb2.GenerateRequest, adapter: Adapter | None) -> Request:
    sampling = request.sampling
    return Request(
        prompt=list(request.prompt_tokens),
        max_tokens=request.max_tokens,
        sampling=Sampling(
            temperature=sampling.temperature,
            top_k=sampling.top_k,
            top_p=sampling.top_p,
            min_p=sampling.min_p,
            frequency_penalty=sampling.frequency_penalty,
            presence_penalty=sampling.presence_penalty,
            repetition_penalty=sampling.repetition_penalty,
            logit_bias=dict(sampling.logit_bias),
            seed=sampling.seed,
            choice=sampling.choice,
        ),
        generated=list(request.generated_tokens),
        top_logprobs=request.top_logprobs if request.HasField("top_logprobs") else None,
        watch=request.grammar.watch,
        cache_salt=request.cache_salt,
        request_id=request.request_id,
        adapter=adapter,
        priority=request.priority,
    )
