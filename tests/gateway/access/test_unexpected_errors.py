import pytest

from tests.gateway.in_process import gateway_client
from tests.support.contract import error_of


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/grammars"])
async def test_a_fault_of_our_own_is_logged_once_and_frees_its_place(path, monkeypatch, caplog, tmp_path):
    monkeypatch.setattr("mortise_gateway.http.body.parse_json", lambda _: 1 / 0)
    async with gateway_client(tmp_path) as http:
        for _ in range(2):
            assert error_of(await http.post(path, json={}), 500)["code"] == "internal_error"
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ZeroDivisionError] * 2
