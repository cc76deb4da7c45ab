import json
from contextlib import ExitStack

import pytest
import trustme
from aiohttp import web

from tests.gateway.served.scripted import Script, ScriptedWorker
from tests.sidecar.fake_vllm import FakeVllm
from tests.support.processes import MODEL, MORTISE, grpc_service, redis_server
from tests.support.server import serving
from tests.telemetry.receiver import Receiver
from tests.telemetry.support import API_KEY, TOKEN, write_certificate
from tests.upstreams.conftest import upstream
from tests.upstreams.fakes import KEY, Fakes

TALKATIVE = ("--log-format", "json", "--log-level", "debug")


class WatchedVllm(FakeVllm):
    traceparent = None

    @web.middleware
    async def _authorise(self, request, handler):
        if request.path == "/v1/completions":
            self.traceparent = request.headers.get("traceparent")
        return await handler(request)


@pytest.fixture(scope="package")
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(scope="package")
def script():
    return Script()


@pytest.fixture(scope="package")
def embedded(receiver, script, tmp_path_factory):
    """`mortise serve` with everything on: the real model, a sidecar and an upstream, Redis, a token and TLS."""
    folder = tmp_path_factory.mktemp("embedded")
    with ExitStack() as stack:
        fakes, redis = stack.enter_context(Fakes()), stack.enter_context(redis_server())
        vllm = stack.enter_context(WatchedVllm(script.definition).serving())
        models = [
            {"metadata": {"name": "smol"}, "spec": {"model": MODEL}},
            {"metadata": {"name": "on-vllm"}, "spec": {"model": MODEL, "engine": "vllm"}},
            upstream("remote", f"{fakes.url}/openai/v1", "openai", retries=0, fallbacks=["spare"]),
            upstream("spare", f"{fakes.url}/openai/v1", "openai", retries=0),
        ]
        (folder / "models.yaml").write_text(json.dumps(models))
        flags = [
            *("--config", folder / "models.yaml", "--vllm-url", vllm.url, "--redis-url", redis.url, *TALKATIVE),
            *("--service-token", TOKEN, "--tls-dir", write_certificate(folder / "tls", trustme.CA())),
        ]
        variables = receiver.variables("http/protobuf") | {
            "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=test",
            "MORTISE_API_KEY": API_KEY,
            "TEST_KEY": KEY,
        }
        server = stack.enter_context(serving(*flags, env=variables))
        server.http.headers["authorization"] = f"Bearer {API_KEY}"
        server.fakes, server.vllm, server.tls = fakes, vllm, folder / "tls"
        yield server
        assert "Traceback" not in server.output, server.output


@pytest.fixture(scope="package")
def compiler():
    with redis_server() as redis, grpc_service("compiler", "--redis-url", redis.url, *TALKATIVE) as running:
        running.redis_url = redis.url
        yield running


@pytest.fixture(scope="package")
def start_gateway(script, compiler):
    """In front of a scripted worker, for the replies that a real one cannot be made to give."""
    with ScriptedWorker(script) as worker:

        def start(*flags, **settings):
            command = (*MORTISE, "gateway", "--compiler-address", compiler.address, "--tool-format", "hermes")
            return serving("--worker", f"smol={worker.address}", *flags, command=command, **settings)

        yield start


@pytest.fixture(scope="package")
def gateway(start_gateway, receiver):
    variables = receiver.variables("grpc") | {"OTEL_SERVICE_NAME": "front-door", "OTEL_TRACES_SAMPLER": "always_on"}
    with start_gateway(*TALKATIVE, "--api-key", API_KEY, env=variables) as server:
        server.http.headers["authorization"] = f"Bearer {API_KEY}"
        yield server
