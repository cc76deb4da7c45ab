"""The compiler process."""

import asyncio
import hashlib
from typing import Any

import grpc

from mortise_common.errors import InvalidConstraintError
from mortise_common.rpc import RpcServer
from mortise_compiler.jobs import lower
from mortise_compiler.pool import Caps, Pool
from mortise_grammar.cfg import GrammarError, start_parser
from mortise_grammar.constraint import Constraint
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v1 import compiler_pb2 as pb
from mortise_proto.v1 import compiler_pb2_grpc


class CompilerServicer(compiler_pb2_grpc.CompilerServicer):
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._vocabularies: dict[str, Vocabulary] = {}

    async def Compile(self, request: pb.CompileRequest, context: Any) -> pb.CompileResponse:  # noqa: N802
        if request.tokenizer_digest not in self._vocabularies:
            if not request.HasField("tokenizer"):
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "the tokenizer is unknown here")
            sent = request.tokenizer
            self._vocabularies[request.tokenizer_digest] = Vocabulary(sent.definition, sent.end_tokens, sent.vocab_size)
        vocabulary = self._vocabularies[request.tokenizer_digest]
        try:
            lowered = await self._pool.run(lower, Constraint.decode(request.constraint), vocabulary.control_tokens)
            parser = start_parser(vocabulary.bytewise_engine, lowered.text)
        except (InvalidConstraintError, GrammarError) as error:
            return pb.CompileResponse(refusal=pb.Refusal(origin=getattr(error, "param", ""), message=str(error)))
        ends = [vocabulary.end_tokens[0]]
        ids = {s[0]: t for t, s in enumerate(vocabulary.spellings) if len(s) == 1} if request.samples else {}
        samples = [[ids.get(byte, 0) for byte in sample.encode()] + ends for sample in request.samples]
        compiled = pb.Compiled(
            key=hashlib.sha256(request.constraint + request.tokenizer_digest.encode()).hexdigest(),
            grammar_text=lowered.text,
            checked=[pb.CheckedKeyword(origin=o, path=p, keyword=k) for o, p, k in lowered.checked],
            samples_allowed=[parser.deep_copy().try_consume_tokens(s) == len(s) for s in samples],
        )
        return pb.CompileResponse(compiled=compiled)

    async def FetchIndex(self, request: pb.FetchIndexRequest, context: Any) -> Any:  # noqa: N802
        await context.abort(grpc.StatusCode.NOT_FOUND, "there is no such index")


async def serve(
    stopping: asyncio.Event, *, listen: str, redis_url: str | None, processes: int, drain_seconds: float
) -> None:
    rpc = RpcServer(listen)
    pool = Pool(processes, Caps(20, 2**30))
    compiler_pb2_grpc.add_CompilerServicer_to_server(CompilerServicer(pool), rpc.server)
    await rpc.start()
    try:
        await rpc.serve_until(stopping, drain_seconds)
    finally:
        pool.close()
