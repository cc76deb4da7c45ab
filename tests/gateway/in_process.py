"""A gateway in the test's own process, for tests that look inside it."""

from contextlib import asynccontextmanager

import httpx

from mortise_gateway.catalog.discovery import FixedDiscovery
from mortise_gateway.service import run_gateway
from mortise_gateway.settings import Settings


@asynccontextmanager
async def gateway_client(
    folder, deployments=(), max_in_flight=1, discovery=None, api_keys_file=None, request_seconds=60
):
    """It has no compiler."""
    settings = Settings(
        host="127.0.0.1",
        port=0,
        api_key=None,
        api_keys_file=api_keys_file,
        redis_url=None,
        hold_seconds=60,
        hold_requests=1,
        max_in_flight=max_in_flight,
        request_seconds=request_seconds,
        client_seconds=60,
        store_seconds=3600,
        store_size=2**26,
        compiler_address=f"unix:{folder}/none",
    )
    async with (
        run_gateway(settings, discovery or FixedDiscovery(deployments)) as gateway,
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{gateway.port}", trust_env=False, timeout=60) as http,
    ):
        yield http
