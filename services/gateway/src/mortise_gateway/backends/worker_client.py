"""One worker, over gRPC."""

from collections.abc import AsyncGenerator

import grpc

from mortise_common.errors import (
    ConstraintUnsatisfiedError,
    InvalidRequestError,
    OverloadedError,
    RequestError,
    UnavailableError,
)
from mortise_common.rpc import open_channel
from mortise_proto.v1.worker_pb2 import DescribeRequest, GenerateRequest, GenerateResponse, ModelDescription
from mortise_proto.v1.worker_pb2_grpc import WorkerStub

_DESCRIBE_SECONDS = 30


class WorkerLostError(UnavailableError):
    """The worker is gone, draining, or no longer runs the model. Another may serve the request."""


_ERRORS: dict[grpc.StatusCode, type[RequestError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequestError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: OverloadedError,
    grpc.StatusCode.ABORTED: ConstraintUnsatisfiedError,
    grpc.StatusCode.UNAVAILABLE: WorkerLostError,
    grpc.StatusCode.CANCELLED: WorkerLostError,
    grpc.StatusCode.FAILED_PRECONDITION: WorkerLostError,
}


class WorkerClient:
    def __init__(self, address: str) -> None:
        self._channel = open_channel(address)
        self._stub = WorkerStub(self._channel)

    async def describe(self, known_digest: str) -> ModelDescription:
        try:
            return await self._stub.Describe(DescribeRequest(known_digest=known_digest), timeout=_DESCRIBE_SECONDS)
        except grpc.aio.AioRpcError as error:
            raise WorkerLostError(f"The worker did not describe its model: {error.details()}") from error

    async def generate(self, request: GenerateRequest) -> AsyncGenerator[GenerateResponse]:
        """Ends with the message that has `finish`. Closing the generator cancels the call."""
        call = self._stub.Generate(request)
        try:
            async for response in call:
                yield response
                if response.HasField("finish"):
                    return
            raise WorkerLostError("The worker ended the reply without finishing it.")
        except grpc.aio.AioRpcError as error:
            raise _ERRORS.get(error.code(), RequestError)(f"The worker says: {error.details()}") from error
        finally:
            call.cancel()

    async def close(self) -> None:
        await self._channel.close()
