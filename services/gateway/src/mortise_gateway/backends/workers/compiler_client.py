"""Gets constraints compiled, and remembers the result, so that a warm request does not touch the compiler.

Each key has its own entries, so none can tell what another has sent. The operator's have no salt, and are shared.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import grpc
from cachetools import LRUCache

from mortise_common.errors import InvalidConstraintError, RequestError, UnavailableError
from mortise_common.runtime.health import unless_frozen
from mortise_common.runtime.rpc import PeerDiagnostics, call_metadata, open_channel
from mortise_common.runtime.rpc_calls import rpc_attributes
from mortise_common.telemetry import tracing
from mortise_gateway.core.background import Background, in_thread_if
from mortise_gateway.core.context import CallContext
from mortise_gateway.generation.validator_cache import ValidatorCache
from mortise_gateway.generation.validators import Validators
from mortise_gateway.prompts.model import Model
from mortise_gateway.telemetry.metrics import count_lookup
from mortise_grammar.constraint import Constraint, UnsatisfiableError
from mortise_proto.v2.compiler_pb2 import CheckedKeyword, Compiled, CompileRequest, CompileResponse, Refusal
from mortise_proto.v2.compiler_pb2_grpc import CompilerStub

log = logging.getLogger(__name__)

_CACHE_BYTES = 32 * 2**20
_ENTRY_OVERHEAD_BYTES = 8 * 2**10
_COMPILE_SECONDS = 120
_CONNECT_SECONDS = 10
_REINDEX_SECONDS = 30
_COMPILE = "mortise.v2.Compiler/Compile"


@dataclass
class _Entry:
    """A compiled constraint, with its validators and the request that compiles it again. Requests share it."""

    compiled: Compiled
    validators: Validators
    request: CompileRequest
    index_asked_at: float | None = field(default=None, init=False)

    @property
    def size(self) -> int:
        """Estimates the bytes that it holds. Validators take about ten times their schema's text."""
        return _ENTRY_OVERHEAD_BYTES + self.compiled.ByteSize() + 10 * len(self.request.constraint)


class Artifact:
    """A compiled constraint as one request sees it, with that request's fields in place of slots."""

    def __init__(self, entry: _Entry, constraint: Constraint) -> None:
        self.entry = entry
        self.constraint = constraint
        self.compiled = entry.compiled
        self.validators = entry.validators.shared_with(constraint)

    def checked(self) -> Iterator[tuple[str, CheckedKeyword]]:
        """Yields each keyword that the mask does not hold, after the request field of its schema."""
        return ((self.constraint.slots[each.slot].origin, each) for each in self.compiled.checked)


class CompilerClient:
    def __init__(self, compiler_address: str, validators: ValidatorCache, background: Background) -> None:
        self._channel = open_channel(compiler_address)
        self._stub = CompilerStub(self._channel)
        self._peer = PeerDiagnostics(f"compiler at {compiler_address}")
        self._validators = validators
        self._background = background
        self._entries = LRUCache[tuple[str, bytes], _Entry](_CACHE_BYTES, getsizeof=lambda entry: entry.size)

    async def get(
        self, constraint: Constraint, model: Model, context: CallContext, *, closes: bool, large: bool
    ) -> tuple[Artifact, bool]:
        """Returns the compiled constraint, and whether any cache had it."""
        salt = context.cache_salt
        with tracing.span("compile") as span:
            request = await in_thread_if(large, lambda: _request(constraint, model, salt, measure_shortest=closes))
            digest = _digest(request)
            if entry := self._entries.get((salt, digest)) or self._entries.get(("", digest)):
                cache = "gateway"
            else:
                compiled = await self._compile(request, constraint, model)
                entry = await self._remember(constraint, request, compiled, context)
                cache = _cache_that_had(compiled)
            span.set({"mortise.grammar.key": entry.compiled.key, "mortise.grammar.cache": cache})
        count_lookup(cache)
        artifact, hit = Artifact(entry, constraint), cache != "miss"
        # Most constraints that come once never come again, and an index costs far more than the grammar text.
        if hit and not artifact.compiled.indexed:
            self.ask_for_index(artifact, model)
        return artifact, hit

    async def preflight(
        self, constraint: Constraint, model: Model, samples: Sequence[str], context: CallContext
    ) -> Artifact:
        """Compiles the constraint whatever is cached here, with its index and the mask's verdict on each sample."""
        request = await asyncio.to_thread(_request, constraint, model, context.cache_salt)
        full = CompileRequest(build_index=True, samples=samples)
        full.MergeFrom(request)
        compiled = await self._compile(full, constraint, model)
        return Artifact(await self._remember(constraint, request, compiled, context), constraint)

    def ask_for_index(self, artifact: Artifact, model: Model) -> None:
        """Has the index built in the background. It may be asked for again later, as the compiler can lose it."""
        now, asked = time.monotonic(), artifact.entry.index_asked_at
        if artifact.compiled.regular and (asked is None or now - asked > _REINDEX_SECONDS):
            artifact.entry.index_asked_at = now
            self._background.start(self._build_index(artifact, model))

    async def close(self) -> None:
        await self._channel.close()

    async def _build_index(self, artifact: Artifact, model: Model) -> None:
        request = CompileRequest(build_index=True)
        request.MergeFrom(artifact.entry.request)
        try:
            compiled = await self._compile(request, artifact.constraint, model)
        except RequestError as error:
            log.warning("no index for %s: %s", artifact.compiled.key, error)
        else:
            # The key changes if the compiler has lost the operator's entry, or has gained one.
            artifact.compiled.key = compiled.key
            artifact.compiled.indexed, artifact.compiled.regular = compiled.indexed, compiled.regular

    async def _remember(
        self, constraint: Constraint, request: CompileRequest, compiled: Compiled, context: CallContext
    ) -> _Entry:
        lookup = await self._validators.get(constraint, context, large=True, compiled=True)
        entry = _Entry(compiled, lookup.validators, request)
        if entry.size <= _CACHE_BYTES:
            self._entries[request.tenant, _digest(request)] = entry
        return entry

    async def _compile(self, request: CompileRequest, constraint: Constraint, model: Model) -> Compiled:
        try:
            try:
                response = await self._call(request)
            except grpc.aio.AioRpcError as error:
                # The second try may reach another compiler, so it brings the tokenizer in either case.
                if error.code() not in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNAVAILABLE):
                    raise
                introduced = CompileRequest(tokenizer=model.description.tokenizer)
                introduced.MergeFrom(request)
                response = await self._call(introduced)
        except TimeoutError as error:
            raise UnavailableError("The grammar compiler cannot be reached.") from error
        except grpc.aio.AioRpcError as error:
            raise UnavailableError(f"The grammar compiler failed: {error.details()}") from error
        if response.HasField("refusal"):
            raise _error_of(response.refusal, constraint)
        return response.compiled

    async def _call(self, request: CompileRequest) -> CompileResponse:
        """Makes one call. It waits briefly for a compiler that is restarting, and long for one that is working."""
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await self._channel.channel_ready()
        except TimeoutError:
            self._background.start(self._peer.examine(self._channel))
            raise
        span, code = tracing.current.get().child(_COMPILE, "client"), "CANCELLED"
        try:
            call = self._stub.Compile(request, timeout=_COMPILE_SECONDS, metadata=call_metadata(span))
            response, code = await unless_frozen(self._channel, call), "OK"
        except grpc.aio.AioRpcError as error:
            code = error.code().name
            self._peer.failed(error)
            raise
        finally:
            span.set(rpc_attributes(_COMPILE, code))
            # To be asked for the tokenizer is no failure.
            span.end(error=None if code in ("OK", "CANCELLED", "FAILED_PRECONDITION") else code)
        self._peer.answered()
        return response


def _error_of(refusal: Refusal, constraint: Constraint) -> InvalidConstraintError:
    origin = constraint.slots[refusal.slot].origin if refusal.HasField("slot") else refusal.field
    kind = UnsatisfiableError if refusal.unsatisfiable else InvalidConstraintError
    return kind(f"{origin}: {refusal.message}" if origin else refusal.message, origin or None)


def _request(constraint: Constraint, model: Model, salt: str, *, measure_shortest: bool = False) -> CompileRequest:
    return CompileRequest(
        constraint=constraint.encode(),
        tokenizer_digest=model.vocabulary.digest,
        measure_shortest=measure_shortest,
        tenant=salt,
    )


def _cache_that_had(compiled: Compiled) -> str:
    if compiled.from_redis:
        return "redis"
    return "compiler" if compiled.cache_hit else "miss"


def _digest(request: CompileRequest) -> bytes:
    """Hashes what is asked for, whoever asks."""
    return hashlib.sha256(
        f"{request.tokenizer_digest} {request.measure_shortest} ".encode() + request.constraint
    ).digest()
