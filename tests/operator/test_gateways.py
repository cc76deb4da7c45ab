import json

import httpx
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from mortise_common.runtime import credentials
from mortise_operator.observing.gateways import Gateways, admin_client


def gateways(handler):
    return Gateways("127.0.0.1:8001", httpx.AsyncClient(transport=httpx.MockTransport(handler)))


def refusal(status, message):
    return httpx.Response(status, json={"error": {"message": message}})


async def test_the_load_is_read_by_model():
    load = await gateways(lambda _: httpx.Response(200, json={"models": {"smol": 3}})).load()

    assert (load.in_flight["smol"], load.in_flight["other"], load.complete) == (3, 0, True)


@pytest.mark.parametrize(
    "answer", [httpx.Response(500), httpx.Response(200, text="<html>"), httpx.Response(200, json={})]
)
async def test_a_gateway_that_does_not_report_is_not_taken_for_idle(answer):
    assert not (await gateways(lambda _: answer).load()).complete


async def test_entries_are_posted_for_the_model_with_their_keys_in_order():
    posted = []

    def accept(request):
        posted.append((request.url.path, list(json.loads(request.content).items())))
        return httpx.Response(200)

    warmup = await gateways(accept).warm_up("smol", ['{"z": 1, "a": 2, "model": "other"}'], "digest")

    assert posted == [("/v1/grammars", [("z", 1), ("a", 2), ("model", "smol")])]
    assert (warmup.condition.holds, warmup.settled) == (True, True)


async def test_every_bad_entry_is_named():
    def judge(request):
        return refusal(400, "unclosed group") if b"(" in request.content else httpx.Response(200)

    warmup = await gateways(judge).warm_up("smol", ["{not JSON}", "{}", '{"guided_regex": "("}'], "digest")

    assert (warmup.condition.reason, warmup.settled) == ("InvalidEntry", True)
    assert warmup.condition.message.startswith("warmup[0]: not JSON")
    assert warmup.condition.message.endswith("; warmup[2]: unclosed group")


@pytest.mark.parametrize("status", [404, 429, 503])
async def test_a_failure_that_is_not_the_entrys_is_tried_again(status):
    warmup = await gateways(lambda _: refusal(status, "not now")).warm_up("smol", ["{}"], "digest")

    assert (warmup.condition.reason, warmup.settled) == ("Pending", False)
    assert "not now" in warmup.condition.message


async def test_calls_carry_the_current_token_and_check_the_shared_certificate(tmp_path, request):
    authority, heard = trustme.CA(), []
    issued = authority.issue_cert(credentials.SERVER_NAME)
    for name, pem in {"ca.crt": authority.cert_pem, "tls.crt": issued.cert_chain_pems[0]}.items():
        pem.write_to_path(tmp_path / name)
    issued.private_key_pem.write_to_path(tmp_path / "tls.key")
    request.addfinalizer(lambda: credentials.configure(None, None, None))
    credentials.configure(None, None, tmp_path)

    async def load(request):
        heard.append(request.headers["authorization"])
        return web.json_response({"models": {}})

    server = RawTestServer(load)
    await server.start_server(ssl=credentials.tls.server_context())
    async with server, admin_client() as http:
        for token in ("old", "new"):
            credentials.configure(token, None, tmp_path)
            assert (await Gateways(f"127.0.0.1:{server.port}", http).load()).complete

    assert heard == ["Bearer old", "Bearer new"]


async def test_outcomes_are_counted_once_and_from_each_gateways_start():
    reports = [("a", 500), ("a", 503), ("restarted", 0), ("restarted", 2)]
    answers = iter({"models": {}, "process": name, "outcomes": {"new": {"cut": count}}} for name, count in reports)
    polled = gateways(lambda _: httpx.Response(200, json=next(answers)))

    assert [(await polled.load()).outcomes["new"]["cut"] for _ in reports] == [0, 3, 0, 2]
