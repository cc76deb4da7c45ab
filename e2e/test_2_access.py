"""Who gets in: clients by their keys, and services by their token."""

import json
import re
import secrets
from contextlib import ExitStack

import grpc
import httpx
import openai
import pytest

from e2e.support.cluster import PATIENCE_SECONDS, eventually, needs_pod_network
from e2e.support.release import HOST, INGRESS_URL
from e2e.support.traffic import ask, user
from mortise_proto.v2 import compiler_pb2, compiler_pb2_grpc, worker_pb2, worker_pb2_grpc


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture
def ingress(release, smol):
    with httpx.Client(base_url=INGRESS_URL, headers={"Host": HOST}, timeout=PATIENCE_SECONDS, trust_env=False) as http:
        yield http


@pytest.fixture
def gateways(release, smol):
    """A client of each replica."""
    with ExitStack() as clients:
        yield [
            clients.enter_context(httpx.Client(base_url=f"http://{address}:8000", timeout=60, trust_env=False))
            for address in release.addresses("gateway")
        ]


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/grammars", "/generate"])
def test_a_request_without_a_key_is_refused(ingress, smol, path):
    assert ingress.post(path, json={"model": smol, "messages": user("Hello")}).status_code == 401


def test_the_ingress_shows_the_playground_and_never_the_metrics(release, ingress):
    page = ingress.get("/")

    assert (page.status_code, page.headers["content-type"].partition(";")[0]) == (200, "text/html")
    assets = re.findall(r'(?:src|href)="(?!data:|https?:|#)([^"]+\.\w+)[^"]*"', page.text)
    assert {ingress.get(asset).status_code for asset in assets} == {200}
    for path in ("/metrics", "/metrics/", "/v1/metrics", "/load"):
        assert ingress.get(path).status_code in (401, 404)
        assert ingress.get(path, headers=bearer(release.api_key)).status_code == 404


def test_a_named_key_reaches_only_its_models(release, smol, sleepy):
    with release.client(api_key=release.secret("mortise-api-key", "key-narrow")) as narrow:
        ask(narrow, smol)

        assert sleepy not in {model.id for model in narrow.models.list()}
        with pytest.raises(openai.NotFoundError):
            ask(narrow, sleepy)


@needs_pod_network
def test_two_gateways_share_a_keys_limit(release, smol, gateways):
    """Of two requests a minute. Counting alone, each gateway would take its second."""
    key = bearer(release.secret("mortise-api-key", "key-limited"))
    body = {"model": smol, "messages": user("Hello"), "max_tokens": 1}

    replies = [gateway.post("/v1/chat/completions", json=body, headers=key) for gateway in gateways * 2]

    assert [reply.status_code for reply in replies] == [200, 200, 429, 429]
    assert [reply.headers["x-ratelimit-remaining-requests"] for reply in replies] == ["1", "0", "0", "0"]
    assert 0 < int(replies[-1].headers["retry-after"]) <= 60


@needs_pod_network
def test_a_key_rotates_without_a_restart(release, gateways):
    def containers():
        return {pod["status"]["containerStatuses"][0]["containerID"] for pod in release.component("gateway")}

    def statuses(key):
        return {gateway.get("/v1/models", headers=bearer(key)).status_code for gateway in gateways}

    before, old, new = containers(), release.api_key, secrets.token_urlsafe()
    other = release.secret("mortise-api-key", "key-narrow")

    def rotated():
        # A change to a pod makes the kubelet refresh its files now, and not within a minute.
        pods = ("pods", "--selector", "app.kubernetes.io/component=gateway")
        release.kubectl("annotate", *pods, "--overwrite", f"refresh={secrets.token_hex()}")
        assert statuses(other) == {200}
        return (statuses(new), statuses(old)) == ({200}, {401})

    release.patch("secret/mortise-api-key", {"stringData": {"api-key": new}})
    release.api_key = new

    eventually(rotated, "both gateways to take the new key and refuse the old")
    assert containers() == before


@needs_pod_network
def test_the_services_ask_each_other_for_the_generated_token(release, smol):
    token = release.secret("mortise-service-token", "token")
    worker, compiler = release.workers(smol)[0]["status"]["podIP"], release.addresses("compiler")[0]
    admin = f"http://{release.addresses('gateway')[0]}:8001"

    def refused(call, request, key):
        outcome = call.future(request, metadata=tuple(bearer(key).items()) if key else (), timeout=60)
        return outcome.code() == grpc.StatusCode.UNAUTHENTICATED

    options = [("grpc.max_receive_message_length", -1)]
    with (
        grpc.insecure_channel(f"{worker}:50051", options) as to_worker,
        grpc.insecure_channel(f"{compiler}:50052") as to_compiler,
    ):
        for call, request in (
            (worker_pb2_grpc.WorkerStub(to_worker).Describe, worker_pb2.DescribeRequest()),
            (compiler_pb2_grpc.CompilerStub(to_compiler).Compile, compiler_pb2.CompileRequest()),
        ):
            assert [refused(call, request, key) for key in (None, release.api_key, token)] == [True, True, False]
    loads = [httpx.get(f"{admin}/load", headers=bearer(key), trust_env=False) for key in (release.api_key, token)]
    assert [load.status_code for load in loads] == [401, 200]


def test_every_service_logs_json_with_no_credential_and_no_prompt(release, smol, client):
    ask(client, smol, "Name a pet like Zebedee.")
    token, password = release.secret("mortise-service-token", "token"), release.secret("mortise-redis", "password")
    services = [f"app.kubernetes.io/component={name}" for name in ("gateway", "compiler", "operator")]

    for pods in (*services, f"mortise.dev/model={smol}"):
        log = release.kubectl("logs", "--selector", pods, "--tail=-1").stdout
        assert [secret for secret in (release.api_key, token, password, "Zebedee") if secret in log] == []
        assert {type(json.loads(line)) for line in log.splitlines()} == {dict}, pods
