"""The Compiler service of compiler.proto."""

from typing import Any

import grpc

from mortise_common.errors import InvalidConstraintError, UnsupportedModelError
from mortise_common.runtime.job_process import KilledError
from mortise_compiler.cache import ArtifactCache
from mortise_compiler.compiler import Compiler, UnknownTokenizerError
from mortise_grammar.constraint import UnsatisfiableError
from mortise_proto.v2 import compiler_pb2_grpc
from mortise_proto.v2.compiler_pb2 import (
    CompileRequest,
    CompileResponse,
    FetchIndexRequest,
    FetchIndexResponse,
    Refusal,
)

_Context = grpc.aio.ServicerContext[Any, Any]


class CompilerServicer(compiler_pb2_grpc.CompilerServicer):
    def __init__(self, compiler: Compiler, cache: ArtifactCache) -> None:
        self._compiler = compiler
        self._cache = cache

    async def Compile(self, request: CompileRequest, context: _Context) -> CompileResponse:  # noqa: N802
        try:
            return CompileResponse(compiled=await self._compiler.compile(request))
        except InvalidConstraintError as error:
            return CompileResponse(refusal=_refusal(error, error.param or ""))
        except UnsupportedModelError as error:
            return CompileResponse(refusal=_refusal(error, "model"))
        except UnknownTokenizerError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        except KilledError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

    async def FetchIndex(self, request: FetchIndexRequest, context: _Context) -> FetchIndexResponse:  # noqa: N802
        if (index := await self._cache.index(request.key)) is None:
            await context.abort(grpc.StatusCode.NOT_FOUND, "there is no such index")
        return FetchIndexResponse(index=index)


def _refusal(error: Exception, origin: str) -> Refusal:
    """Describes a refusal. In a decoded constraint, a leaf's origin is its slot number."""
    # The message may quote half a surrogate pair.
    message = str(error).encode(errors="backslashreplace").decode().removeprefix(f"{origin}: ")
    refusal = Refusal(slot=int(origin)) if origin.isdecimal() else Refusal(field=origin)
    refusal.message, refusal.unsatisfiable = message, isinstance(error, UnsatisfiableError)
    return refusal
