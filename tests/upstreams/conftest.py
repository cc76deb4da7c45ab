"""One gateway in front of every kind of backend."""

import json

import pytest

from tests.support.processes import MODEL, free_port
from tests.support.server import serving
from tests.upstreams.fakes import BEHAVIOURS, KEY, Fakes
from tests.upstreams.llama import llama_server

CLIENT_KEY = "sk-client"


def upstream(name, url, provider="generic", *, fallbacks=(), **settings):
    settings = {"url": url, "provider": provider, "apiKeyVariable": "TEST_KEY"} | settings
    return {
        "metadata": {"name": name},
        "spec": {"model": "theirs", "engine": "upstream", "upstream": settings, "fallbacks": fallbacks},
    }


@pytest.fixture(scope="package")
def fakes():
    with Fakes() as running:
        yield running


@pytest.fixture(scope="package")
def gateway(fakes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstreams")
    with llama_server(folder) as llama:
        models = [
            {"metadata": {"name": "worker"}, "spec": {"model": MODEL, "kvCacheSize": "64Mi", "contextLength": 1024}},
            upstream("llamacpp", llama, "llamacpp"),
            upstream("generic", f"{llama}/v1/"),
            *(upstream(name, f"{fakes.url}/{name}/v1", provider) for name, (provider, _) in BEHAVIOURS.items()),
            upstream("gone", f"http://127.0.0.1:{free_port()}", retries=1, fallbacks=["nowhere", "keyless", "openai"]),
            upstream("keyless", f"{fakes.url}/plain/v1", apiKeyVariable="UNSET_KEY"),
        ]
        (folder / "models.yaml").write_text(json.dumps(models))
        variables = {"TEST_KEY": f"{KEY}\n", "MORTISE_API_KEY": CLIENT_KEY, "NO_PROXY": "127.0.0.1"}
        with serving("--config", folder / "models.yaml", env=variables) as server:
            server.http.headers["authorization"] = f"Bearer {CLIENT_KEY}"
            server.wait_until(lambda: all(card["means"] for card in server.http.get("/v1/models").json()["data"]))
            yield server
            assert KEY not in server.output
            assert "Traceback" not in server.output, server.output
