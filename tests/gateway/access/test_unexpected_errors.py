import httpx
import pytest

from mortise_gateway.routing.discovery import FixedDiscovery
from mortise_gateway.service import run_gateway
from mortise_gateway.settings import Settings
from tests.support.contract import error_of


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/grammars"])
async def test_a_fault_of_our_own_is_logged_once_and_frees_its_place(path, monkeypatch, caplog, tmp_path):
    settings = Settings(
        host="127.0.0.1",
        port=0,
        api_key=None,
        api_keys_file=None,
        redis_url=None,
        hold_seconds=0,
        hold_requests=0,
        max_in_flight=1,
        request_seconds=60,
        client_seconds=60,
        compiler_address=f"unix:{tmp_path}/none",
    )
    monkeypatch.setattr("mortise_gateway.http.body.parse_json", lambda _: 1 / 0)
    async with run_gateway(settings, FixedDiscovery([])) as gateway, httpx.AsyncClient(trust_env=False) as http:
        for _ in range(2):
            reply = await http.post(f"http://127.0.0.1:{gateway.port}{path}", json={}, timeout=60)
            assert error_of(reply, 500)["code"] == "internal_error"
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ZeroDivisionError] * 2
