"""Calls one worker over gRPC."""

from collections.abc import AsyncGenerator

import grpc

from mortise_common.errors import (
    ConstraintUnsatisfiedError,
    ContextLengthError,
    InvalidRequestError,
    OverloadedError,
    RequestError,
    UnavailableError,
)
from mortise_common.runtime.logs import Loggable
from mortise_common.runtime.rpc import PeerDiagnostics, call_metadata, open_channel
from mortise_common.runtime.rpc_calls import rpc_attributes
from mortise_common.telemetry import tracing
from mortise_proto.v2.worker_pb2 import (
    DescribeRequest,
    GenerateRequest,
    GenerateResponse,
    ModelDescription,
    PoolRequest,
    PoolResponse,
    SetAdaptersRequest,
    SetAdaptersResponse,
)
from mortise_proto.v2.worker_pb2_grpc import WorkerStub

_DESCRIBE_SECONDS = 30
_GENERATE = "mortise.v2.Worker/Generate"


class WorkerLostError(UnavailableError, Loggable):
    """The worker is gone, draining, or no longer runs the model. Another may serve the request."""


_ERRORS: dict[grpc.StatusCode, type[RequestError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequestError,
    grpc.StatusCode.OUT_OF_RANGE: ContextLengthError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: OverloadedError,
    grpc.StatusCode.ABORTED: ConstraintUnsatisfiedError,
    grpc.StatusCode.UNAVAILABLE: WorkerLostError,
    grpc.StatusCode.CANCELLED: WorkerLostError,
    grpc.StatusCode.FAILED_PRECONDITION: WorkerLostError,
    grpc.StatusCode.UNAUTHENTICATED: WorkerLostError,
}


class WorkerClient:
    def __init__(self, address: str, team: str = "") -> None:
        self._team = team
        self.channel = open_channel(address)
        self._address = address
        self._stub = WorkerStub(self.channel)
        self._peer = PeerDiagnostics(f"worker at {address}")

    async def describe(self, known_digest: str) -> ModelDescription:
        request = DescribeRequest(known_digest=known_digest)
        try:
            description = await self._stub.Describe(request, timeout=_DESCRIBE_SECONDS, metadata=self._metadata())
        except grpc.aio.AioRpcError as error:
            self._peer.failed(error)
            raise WorkerLostError(f"The worker did not describe its model: {error.details()}") from error
        self._peer.answered()
        return description

    async def generate(self, request: GenerateRequest) -> AsyncGenerator[GenerateResponse]:
        """Yields the worker's messages, up to the one that has `finish`. Closing the generator cancels the call."""
        span, code = tracing.current.get().child(_GENERATE, "client"), "CANCELLED"
        call = self._stub.Generate(request, metadata=self._metadata(span))
        try:
            async for response in call:
                if response.HasField("finish"):
                    code = "OK"
                yield response
                if code == "OK":
                    return
            code = "UNKNOWN"
            raise WorkerLostError("The worker ended the reply without finishing it.")
        except grpc.aio.AioRpcError as error:
            code = error.code().name
            raise _error_of(error) from error
        finally:
            call.cancel()
            span.set({**rpc_attributes(_GENERATE, code), "server.address": self._address})
            span.end(error=None if code in ("OK", "CANCELLED") else code)

    async def pool(self, request: PoolRequest) -> PoolResponse:
        try:
            return await self._stub.Pool(request, metadata=self._metadata())
        except grpc.aio.AioRpcError as error:
            raise _error_of(error) from error

    async def set_adapters(self, request: SetAdaptersRequest) -> SetAdaptersResponse:
        try:
            return await self._stub.SetAdapters(request, timeout=_DESCRIBE_SECONDS, metadata=self._metadata())
        except grpc.aio.AioRpcError as error:
            raise _error_of(error) from error

    async def close(self) -> None:
        await self.channel.close()

    def _metadata(self, span: tracing.Span = tracing.NO_SPAN) -> tuple[tuple[str, str], ...]:
        return call_metadata(span, self._team)


def _error_of(error: grpc.aio.AioRpcError) -> RequestError:
    return _ERRORS.get(error.code(), RequestError)(f"The worker says: {error.details()}")
