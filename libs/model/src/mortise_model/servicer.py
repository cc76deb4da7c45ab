"""The parts of worker.proto's service that do not depend on what runs the model."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc

from mortise_common.errors import (
    ContextLengthError,
    InvalidRequestError,
    MortiseError,
    OverloadedError,
    UnavailableError,
)
from mortise_common.telemetry import tracing
from mortise_grammar.matchers import GrammarError
from mortise_grammar.vocabulary import Vocabulary
from mortise_model.adapters import AdapterMissingError, Adapters
from mortise_model.metrics import TokenCount
from mortise_model.reply import FinishReason, Token
from mortise_model.templates import join_templates
from mortise_model.tokens import Tokens
from mortise_proto.v2 import worker_pb2 as wire
from mortise_proto.v2 import worker_pb2_grpc
from mortise_proto.v2.model_pb2 import Tokenizer

_Context = grpc.aio.ServicerContext[Any, Any]
_STATUSES: list[tuple[type[Exception], grpc.StatusCode]] = [
    (AdapterMissingError, grpc.StatusCode.FAILED_PRECONDITION),
    (ContextLengthError, grpc.StatusCode.OUT_OF_RANGE),
    (InvalidRequestError, grpc.StatusCode.INVALID_ARGUMENT),
    (OverloadedError, grpc.StatusCode.RESOURCE_EXHAUSTED),
    (UnavailableError, grpc.StatusCode.UNAVAILABLE),
    (GrammarError, grpc.StatusCode.ABORTED),
    (Exception, grpc.StatusCode.INTERNAL),
]
_REASONS = {"stop": wire.FINISH_REASON_STOP, "length": wire.FINISH_REASON_LENGTH}
# A status travels in a header, and peers refuse those of more than a few kilobytes.
_MOST_DETAIL = 600


class ModelServicer(worker_pb2_grpc.WorkerServicer, ABC):
    """Checks each call, counts its tokens and turns errors into statuses. A subclass generates the replies."""

    def __init__(self, unready: str, fingerprint: str) -> None:
        # While there is no description, calls get UNAVAILABLE with the message `unready`.
        self.description: wire.ModelDescription | None = None
        # None if what runs the model takes none.
        self.adapters: Adapters[Any] | None = None
        self._unready = unready
        self._fingerprint = fingerprint

    @abstractmethod
    def messages(self, request: wire.GenerateRequest) -> AsyncGenerator[wire.GenerateResponse]:
        """Yields a reply's messages. Closing the generator cancels the request."""

    async def pooled(self, request: wire.PoolRequest) -> wire.PoolResponse:
        raise InvalidRequestError("this model only generates")

    async def Describe(self, request: wire.DescribeRequest, context: _Context) -> wire.ModelDescription:  # noqa: N802
        description = await self._description_or_abort(context)
        known = request.known_digest == description.digest
        return wire.ModelDescription(digest=description.digest) if known else description

    async def Generate(self, request: wire.GenerateRequest, context: _Context) -> None:  # type: ignore[override]  # noqa: N802
        async with self._serving(request.model_digest, context):
            count = TokenCount(request)
            try:
                async with aclosing(self.messages(request)) as messages:
                    async for message in messages:
                        count.add(message)
                        if message.HasField("start"):
                            message.start.fingerprint = self._fingerprint
                        # Written rather than yielded: gRPC leaves a cancelled generator for the collector to close.
                        await context.write(message)
            finally:
                count.annotate(tracing.current.get())

    async def Pool(self, request: wire.PoolRequest, context: _Context) -> wire.PoolResponse:  # noqa: N802
        async with self._serving(request.model_digest, context):
            return await self.pooled(request)

    async def SetAdapters(self, request: wire.SetAdaptersRequest, context: _Context) -> wire.SetAdaptersResponse:  # noqa: N802
        await self._description_or_abort(context)
        if self.adapters is None:
            await context.abort(grpc.StatusCode.UNIMPLEMENTED, "this worker takes no adapters")
        return self.adapters.set(request)

    def adapter_of(self, request: wire.GenerateRequest) -> Any:
        """Returns the loaded adapter that a request names, or None if it is for the model itself."""
        if not request.adapter:
            return None
        if self.adapters and request.adapter in self.adapters.loaded:
            return self.adapters.loaded[request.adapter]
        raise AdapterMissingError("the adapter is not loaded")

    @asynccontextmanager
    async def _serving(self, digest: str, context: _Context) -> AsyncIterator[None]:
        """Checks that a call is for this model, and ends it with a status if it fails."""
        if digest != (await self._description_or_abort(context)).digest:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "the request was built for another model digest")
        try:
            yield
        except MortiseError as error:
            status = next(status for kind, status in _STATUSES if isinstance(error, kind))
            await context.abort(status, str(error)[:_MOST_DETAIL])

    async def _description_or_abort(self, context: _Context) -> wire.ModelDescription:
        if self.description is None:
            await context.abort(grpc.StatusCode.UNAVAILABLE, self._unready)
        return self.description


def describe(
    source: str, tokens: Tokens, vocabulary: Vocabulary, context_length: int, *, reads_images: bool = False
) -> wire.ModelDescription:
    description = wire.ModelDescription(
        source=source,
        tokenizer=Tokenizer(definition=tokens.definition, end_tokens=vocabulary.end_tokens, vocab_size=vocabulary.size),
        chat_template=join_templates(tokens.chat_template, tokens.tool_use_template),
        special_tokens=tokens.special_tokens,
        context_length=context_length,
        sampling_defaults=tokens.sampling_defaults,
        reads_images=reads_images,
    )
    return with_digest(description)


def with_digest(description: wire.ModelDescription) -> wire.ModelDescription:
    description.digest = hashlib.sha256(description.SerializeToString(deterministic=True)).hexdigest()
    return description


def encode_response(
    start: wire.Start | None, tokens: list[Token], finish: FinishReason | None, closed_early: bool
) -> wire.GenerateResponse:
    return wire.GenerateResponse(
        start=start,
        tokens=[token.id for token in tokens],
        forced=[token.forced for token in tokens],
        logprobs=[wire.TokenLogprobs(**vars(token.logprobs)) for token in tokens if token.logprobs],
        refusals=[
            wire.RefusedToken(index=index, **token.refusal._asdict())
            for index, token in enumerate(tokens)
            if token.refusal
        ],
        finish=wire.Finish(reason=_REASONS[finish], closed_early=closed_early) if finish else None,
    )
