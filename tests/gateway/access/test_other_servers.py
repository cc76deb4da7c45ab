"""The application runs on an ASGI server other than our subclass of uvicorn's."""

import httpx

from mortise_gateway.catalog.discovery import FixedDiscovery
from mortise_gateway.gateway import open_gateway
from mortise_gateway.http.app import public_app
from mortise_gateway.settings import Settings
from tests.support.contract import error_of


async def test_routes_and_errors_need_nothing_of_uvicorn(tmp_path):
    keys = {"api_key": "sk-test", "api_keys_file": None, "redis_url": None}
    bounds = {"hold_seconds": 1, "hold_requests": 1, "max_in_flight": 1, "request_seconds": 60, "client_seconds": 60}
    bounds |= {"store_seconds": 0, "store_size": 0}
    settings = Settings(host="127.0.0.1", port=0, compiler_address=f"unix:{tmp_path}/none", **keys, **bounds)
    async with open_gateway(settings, FixedDiscovery([])) as gateway:
        transport = httpx.ASGITransport(public_app(gateway, settings, on_loopback=True))
        headers = {"authorization": "Bearer sk-test"}
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as http:
            inferred = await http.post("/v1/schemas/infer", json={"example": 1})
            assert inferred.json() == {"schema": {"type": "integer"}}
            assert error_of(await http.post("/v1/chat/completions", json={}), 400)["param"] == "messages"
