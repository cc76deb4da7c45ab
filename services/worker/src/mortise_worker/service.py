"""The worker process: alive at once, ready after its self-test, and gone promptly when it is told to stop."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING, NoReturn

import grpc

from mortise_common.runtime.health import PROGRESS
from mortise_common.runtime.lifecycle import freeze_heap, in_daemon_thread
from mortise_common.runtime.rpc import PeerDiagnostics, RpcServer, call_metadata, open_channel
from mortise_common.telemetry import metrics, tracing
from mortise_common.telemetry.monitor import Probes
from mortise_grammar.store import RedisStore
from mortise_proto.v2 import compiler_pb2, compiler_pb2_grpc, worker_pb2_grpc
from mortise_worker import host
from mortise_worker.engine.loop import StepLoop
from mortise_worker.grammars import Grammars, IndexSource
from mortise_worker.self_test import self_test
from mortise_worker.servicer import WorkerServicer
from mortise_worker.settings import ModelSettings
from mortise_worker.telemetry import engine_metrics

if TYPE_CHECKING:
    from mortise_worker.loading import LoadedModel

logger = logging.getLogger(__name__)

_FETCH_SECONDS = 2


async def serve(
    stopping: asyncio.Event,
    probes: Probes,
    *,
    settings: ModelSettings,
    listen: str,
    redis_url: str | None,
    compiler_address: str | None,
    drain_seconds: float,
    fingerprint: str = "",
) -> None:
    rpc = RpcServer(listen, probes)
    servicer = WorkerServicer(fingerprint)
    worker_pb2_grpc.add_WorkerServicer_to_server(servicer, rpc.server)
    await rpc.start()
    starting = asyncio.create_task(_exit_after(stopping.wait, status=0))
    try:
        async with _index_source(redis_url, compiler_address) as source:
            model = await _load_in_background(settings)
            grammars = Grammars(model.vocabulary, source, source_name="redis" if redis_url else "compiler")
            async with aclosing(StepLoop(model.engine)) as steps:
                await self_test(steps, grammars, model.vocabulary)
                freeze_heap()
                servicer.open(model, steps, grammars)
                metrics.at_each_scrape(lambda: engine_metrics(model.engine, model.free_memory()))
                starting.cancel()
                watchdog = asyncio.create_task(_exit_after(lambda: supervise(steps, rpc), status=1))
                logger.info("Serving %s on %s.", settings.model, listen)
                await rpc.serve_until(stopping, drain_seconds)
                if steps.clock.is_stalled():
                    _exit_now(1)  # its thread could never be joined
                watchdog.cancel()
    finally:
        await rpc.server.stop(None)


async def _load_in_background(settings: ModelSettings) -> "LoadedModel":
    """Loads the model on a thread that then ends, as its OpenMP pool would slow the step loop's while it lived."""

    def load() -> "LoadedModel":
        host.prepare_for_torch()
        # Imported here because torch takes seconds, and health checks are to be answered meanwhile.
        from mortise_worker.loading import load_model

        return load_model(settings)

    return await in_daemon_thread(load)


async def supervise(steps: StepLoop, rpc: RpcServer) -> None:
    """Reports the step loop's health. When the loop has failed or hangs, it stops the server and returns."""
    while not steps.dead.is_set():
        await asyncio.sleep(0.5)
        await rpc.report(PROGRESS, healthy=not steps.clock.is_stalled())
        if steps.clock.seconds > steps.engine.limits.stuck_seconds:
            logger.error("A step has not finished in %d seconds.", steps.engine.limits.stuck_seconds)
            steps.abandon()
    await rpc.server.stop(1)


async def _exit_after(waiting: Callable[[], Awaitable[object]], status: int) -> NoReturn:
    await waiting()
    _exit_now(status)


def _exit_now(status: int) -> NoReturn:
    """Ends the process at once. The interpreter cannot shut down while a download or a native call is under way."""
    tracing.shut_down()
    logging.shutdown()
    os._exit(status)


@asynccontextmanager
async def _index_source(redis_url: str | None, compiler_address: str | None) -> AsyncIterator[IndexSource | None]:
    if redis_url:
        store = RedisStore(redis_url)
        metrics.at_each_scrape(lambda: [metrics.redis_errors(store.failures)])
        try:
            yield store.get_index
        finally:
            await store.close()
    elif compiler_address:
        async with open_channel(compiler_address) as channel:
            compiler, peer = compiler_pb2_grpc.CompilerStub(channel), PeerDiagnostics(f"compiler at {compiler_address}")

            async def fetch(key: str) -> bytes | None:
                request, metadata = compiler_pb2.FetchIndexRequest(key=key), call_metadata(tracing.current.get())
                try:
                    reply = await compiler.FetchIndex(request, timeout=_FETCH_SECONDS, metadata=metadata)
                except grpc.aio.AioRpcError as error:
                    peer.failed(error)
                    return None
                peer.answered()
                return reply.index

            yield fetch
    else:
        yield None
