"""A slow upstream keeps its client's connection alive, and a model with a mistake fails alone."""

import threading

import pytest

from mortise_common.api.spec import ModelDeployment
from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.catalog.catalog import Catalog
from mortise_gateway.catalog.discovery import FixedDiscovery
from tests.gateway.in_process import gateway_client
from tests.support.contract import choices_of, error_of
from tests.support.server import CHAT
from tests.upstreams.conftest import upstream
from tests.upstreams.fakes import Reply, openai_error

ASK = {"messages": [{"role": "user", "content": "Go."}]}


def deployment(name, url, **settings):
    manifest = upstream(name, url, **{"apiKeyVariable": None} | settings)
    return Deployment(name, ModelDeployment.from_manifest(manifest).spec, frozenset())


@pytest.fixture(autouse=True)
def _quick_heartbeats(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("mortise_gateway.backends.upstream.upstream_backend.HEARTBEAT_SECONDS", 0.01)


@pytest.mark.parametrize(
    ("path", "fields", "beats"),
    [
        (CHAT, ASK, [": working"]),
        (CHAT, ASK | {"n": 2}, [": working"]),
        # Agents count only events as life.
        ("/v1/responses", {"input": "Go."}, ["event: response.in_progress"]),
        ("/v1/messages", ASK | {"max_tokens": 99}, ["event: ping", "event: message_delta"]),
    ],
    ids=["chat", "two choices", "responses", "messages"],
)
@pytest.mark.parametrize(("finish", "ending"), [("stop", "tenon"), ("cancelled", "broke off")])
async def test_a_held_reply_sends_heartbeats(fakes, tmp_path, monkeypatch, path, fields, beats, finish, ending):
    monkeypatch.setattr("mortise_gateway.http.generation._HEARTBEAT_SECONDS", 0.05)
    fakes.script(*[Reply("tenon", finish=finish, after=(go := threading.Event()))] * 2)
    body = fields | {"guided_regex": "[a-z]+", "stream": True}
    async with (
        gateway_client(tmp_path, [deployment("slow", f"{fakes.url}/plain/v1")], max_in_flight=2) as http,
        http.stream("POST", path, json=body) as reply,
    ):
        assert reply.status_code == 200
        lines = reply.aiter_lines()
        for beat in beats * 2:
            while await anext(lines) != beat:
                pass
        go.set()
        assert ending in "".join([line async for line in lines])


async def test_a_failure_before_the_first_heartbeat_is_a_status(fakes, tmp_path):
    threading.Timer(0.1, (go := threading.Event()).set).start()
    fakes.script(Reply("No.", after=go), openai_error("Gone", 404))
    async with gateway_client(tmp_path, [deployment("slow", f"{fakes.url}/plain/v1")]) as http:
        error_of(await http.post(CHAT, json=ASK | {"guided_regex": "a", "stream": True}), 502)


@pytest.mark.parametrize("url", ["http://127.0.0.999/v1", "http://[:::]/v1", "http://127.0.0.1:99999/v1"])
async def test_a_url_that_cannot_be_dialled_fails_only_its_own_model(fakes, tmp_path, url):
    models = [deployment("bad", url), deployment("backed", url, fallbacks=["good"])]
    async with gateway_client(tmp_path, [*models, deployment("good", f"{fakes.url}/plain/v1")]) as http:
        assert (await http.get("/ready")).is_success
        assert [card["ready"] for card in (await http.get("/v1/models")).json()["data"]] == [False, False, True]
        for path, body in [(CHAT, ASK), ("/v1/grammars", {"guided_regex": "a"})]:
            assert "upstream.url" in error_of(await http.post(path, json=body | {"model": "bad"}), 503)["message"]
        for model in ("good", "backed"):
            fakes.script("Hi.")
            assert choices_of(await http.post(CHAT, json=ASK | {"model": model}))[0].content == "Hi."


async def test_so_does_an_error_that_nobody_foresaw(fakes):
    def backend_for(_):
        raise KeyError("private")

    catalog = Catalog(FixedDiscovery([deployment("odd", fakes.url)]), backend_for)
    await catalog.follow()
    reason, message = await catalog.resolve("odd").health()
    assert (catalog.ready, reason, "private" in message) == (True, "InvalidSpec", False)
