"""The compiler process: alive at once, and ready when it has a process to compile in."""

import asyncio
import logging

from mortise_common.runtime.rpc import RpcServer
from mortise_common.telemetry import metrics
from mortise_common.telemetry.monitor import Probes
from mortise_compiler.cache import ArtifactCache
from mortise_compiler.compiler import Compiler
from mortise_compiler.servicer import CompilerServicer
from mortise_grammar.store import RedisStore
from mortise_proto.v2 import compiler_pb2_grpc

logger = logging.getLogger(__name__)


async def serve(
    stopping: asyncio.Event, probes: Probes, *, listen: str, redis_url: str | None, processes: int, drain_seconds: float
) -> None:
    store = RedisStore(redis_url) if redis_url else None
    if store:
        metrics.at_each_scrape(lambda: [metrics.redis_errors(store.failures)])
    cache = ArtifactCache(store)
    compiler = Compiler(cache, processes)
    rpc = RpcServer(listen, probes)
    compiler_pb2_grpc.add_CompilerServicer_to_server(CompilerServicer(compiler, cache), rpc.server)
    await rpc.start()
    try:
        await compiler.start()
        logger.info("Compiling on %s.", listen)
        await rpc.serve_until(stopping, drain_seconds)
    finally:
        await rpc.server.stop(None)
        compiler.close()
        if store:
            await store.close()
