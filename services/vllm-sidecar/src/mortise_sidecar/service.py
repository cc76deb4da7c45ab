"""The sidecar process: alive at once, and ready while vLLM is healthy and has passed the self-test."""

import asyncio
import logging
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import NoReturn

from mortise_common.errors import MortiseError, OverloadedError, StartupError, UnavailableError
from mortise_common.runtime.lifecycle import in_daemon_thread
from mortise_common.runtime.rpc import READINESS, RpcServer
from mortise_common.telemetry import metrics
from mortise_common.telemetry.monitor import Probes
from mortise_model.files import ModelFiles, open_files
from mortise_model.metrics import requests_by_state
from mortise_proto.v2 import worker_pb2_grpc
from mortise_sidecar.adapters import unload_strays
from mortise_sidecar.model import PoolingModel, ServedModel, find_model
from mortise_sidecar.self_test import self_test
from mortise_sidecar.servicer import SidecarServicer
from mortise_sidecar.vllm import Vllm

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Settings:
    model: str
    vllm_url: str
    listen: str
    revision: str | None = None
    context_length: int | None = None
    vllm_api_key: str | None = field(default=None, repr=False)
    max_requests: int = 1024
    drain_seconds: float = 120
    fingerprint: str = ""


async def serve(stopping: asyncio.Event, probes: Probes, *, settings: Settings) -> None:
    rpc = RpcServer(settings.listen, probes)
    async with aclosing(Vllm(settings.vllm_url, settings.vllm_api_key)) as vllm:
        servicer = SidecarServicer(vllm, settings.max_requests, settings.fingerprint)
        worker_pb2_grpc.add_WorkerServicer_to_server(servicer, rpc.server)
        metrics.at_each_scrape(lambda: [requests_by_state({"running": servicer.admission.taken})])
        await rpc.start()
        tracking = asyncio.create_task(_track_health(vllm, settings, servicer, rpc))
        tracking.add_done_callback(lambda _: stopping.set())
        await stopping.wait()
        failed = not tracking.cancel()
        await rpc.report(READINESS, healthy=False)
        await rpc.server.stop(settings.drain_seconds)
        if failed:
            tracking.result()


async def _track_health(vllm: Vllm, settings: Settings, servicer: SidecarServicer, rpc: RpcServer) -> NoReturn:
    """Keeps readiness in step with vLLM's health. vLLM is tested anew after an outage, as its flags may differ."""
    files = await in_daemon_thread(lambda: open_files(settings.model, settings.revision))
    while True:
        logger.info("Waiting for vLLM at %s.", settings.vllm_url)
        servicer.open(await _tested_model(vllm, files, settings))
        await rpc.report(READINESS, healthy=True)
        logger.info("Serving %s on %s.", settings.model, settings.listen)
        while await vllm.is_healthy() and servicer.description:  # noqa: ASYNC110 - vLLM announces nothing
            await asyncio.sleep(_POLL_SECONDS)
        servicer.description = None
        await rpc.report(READINESS, healthy=False)
        logger.warning("vLLM has stopped answering.")


async def _tested_model(vllm: Vllm, files: ModelFiles, settings: Settings) -> ServedModel | PoolingModel:
    while True:
        try:
            model = await find_model(vllm, files, settings.context_length)
            if await vllm.is_healthy():
                if isinstance(model, ServedModel):
                    await self_test(vllm, model)
                    await unload_strays(vllm)
                return model
        except (UnavailableError, OverloadedError) as error:
            logger.debug("Still waiting: %s", error)
        except StartupError:
            raise
        except MortiseError as error:
            raise StartupError(f"cannot use {settings.vllm_url}: {error}") from None
        await asyncio.sleep(_POLL_SECONDS)
