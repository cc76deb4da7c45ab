"""A second namespace behind the same gateways. Its model comes from an S3 server, and gains an adapter under load."""

import json
from collections import Counter

import grpc
import httpx
import openai
import pytest

from e2e.support.cluster import NODE_ADDRESS, eventually, model_manifest, names, needs_pod_network
from e2e.support.release import MODELS_PATH, SMOL, TEAM
from e2e.support.traffic import Load, ask, long_stream, user
from mortise_proto.v2 import worker_pb2, worker_pb2_grpc
from tests.support.adapters import greedy_text, save_adapter
from tests.support.s3 import s3_server
from tests.telemetry.support import Metrics

pytestmark = needs_pod_network

BASE = f"{MODELS_PATH}/smol"
THEIRS = f"{TEAM}/smol"
PROMPT, TOKENS = "The capital of France is", 16


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3"), NODE_ADDRESS) as server:
        yield server


@pytest.fixture(scope="module")
def theirs(release, team, s3, tmp_path_factory):
    """The team's model, which has the same name as the release's and asks for its alias too."""
    (cache := tmp_path_factory.mktemp("cache")).chmod(0o777)
    spec = {name: value for name, value in SMOL.items() if name != "modelVolume"} | {
        "model": s3.upload(BASE, "smol"),
        "storageSecret": "s3",
        "prefetch": True,
        "cacheVolume": {"claimName": "cache"},
        "dtype": "float32",
        "adapters": [],
        "aliases": ["gpt-4o"],
        "podTemplate": {"metadata": {"annotations": {"owner": "team"}}},
    }
    manifest = model_manifest("smol", spec)
    manifest["metadata"]["labels"] = {"cost-center": "7"}
    with team.host_volume("cache", cache):
        team.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": s3.variables}, manifest
        )
        team.wait("md/smol", "condition=Ready")
        yield THEIRS
        team.kubectl("delete", "md/smol", "secret/s3")


def test_each_namespace_has_its_own_names(release, team, smol, theirs, client):
    def answering(name):
        return client.chat.completions.create(model=name, messages=user("Hello."), max_tokens=1).model

    assert [answering(name) for name in (smol, "gpt-4o", theirs, f"{TEAM}/gpt-4o")] == [smol, smol, theirs, theirs]
    [worker] = team.workers("smol")
    assert (worker["metadata"]["labels"]["cost-center"], worker["metadata"]["annotations"]["owner"]) == ("7", "team")
    assert worker["status"]["qosClass"] == "Burstable"


def test_the_weights_were_prefetched_from_s3(team, theirs):
    assert ("Normal", "Prefetching") in team.events("smol")
    assert team.status("smol")["prefetched"].startswith("/cache/")
    eventually(lambda: not team.kubectl("get", "jobs", "--output", "name").stdout, "the Job to be removed")


def test_a_team_has_neither_the_releases_secrets_nor_a_way_to_its_workers(release, team, smol, theirs):
    def describe(pod, token):
        with grpc.insecure_channel(f"{pod['status']['podIP']}:50051") as channel:
            try:
                worker_pb2_grpc.WorkerStub(channel).Describe(
                    worker_pb2.DescribeRequest(), metadata=[("authorization", f"Bearer {token}")], timeout=60
                )
            except grpc.RpcError as error:
                return error.code()

    upstream = {
        "url": "http://mortise-gateway.mortise-e2e/v1",
        "apiKeySecret": {"name": "upstream-keys", "key": "right"},
    }
    release.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "upstream-keys"}, "stringData": {"right": "x"}}
    )
    team.apply(model_manifest("relay", {"model": smol, "engine": "upstream", "upstream": upstream}))

    assert "does not exist" in team.await_reason("relay", "KeyMissing")["message"]
    team.kubectl("delete", "md/relay")
    token = team.secret(f"{release.name}-mortise-worker", "token")
    assert [describe(each.workers("smol")[0], token) for each in (team, release)] == [
        None,
        grpc.StatusCode.UNAUTHENTICATED,
    ]
    assert "REDIS" not in json.dumps(team.workers("smol"))


def test_an_adapter_comes_and_goes_under_load_and_writes_what_peft_does(team, s3, theirs, client, tmp_path):
    def complete(model):
        return client.completions.create(model=model, prompt=PROMPT, max_tokens=TOKENS, temperature=0).choices[0].text

    def is_gone():
        try:
            complete(f"{TEAM}/tuned")
        except openai.NotFoundError:
            return True
        except openai.InternalServerError:  # a gateway that has yet to hear of it
            return False

    expected = greedy_text(save_adapter(BASE, tmp_path, spread=0.1), BASE, PROMPT, TOKENS)
    adapters = [
        {"name": "tuned", "source": s3.upload(tmp_path, "tuned")},
        {"name": "typo", "source": "s3://weights/typo"},
    ]
    before = team.workers("smol")

    with Load(client, theirs, clients=2, pause=0.5) as load:
        load.await_answers(2)
        team.patch("md/smol", {"spec": {"adapters": adapters}})
        assert "no files under s3://weights/typo" in team.await_reason("smol", "AdapterFailed", "Adapted")["message"]
        eventually(lambda: team.status("smol")["adapters"][0]["state"] == "Loaded", "the adapter")

        assert complete(f"{TEAM}/tuned") == expected != complete(theirs)

        team.patch("md/smol", {"spec": {"adapters": []}})
        eventually(is_gone, "the adapter to go")
        load.await_answers(load.answered + 2)

    assert load.failures == []
    [worker] = team.workers("smol")
    assert (names([worker]), worker["status"]["containerStatuses"][0]["restartCount"]) == (names(before), 0)


def test_tokens_by_key_add_up_to_the_workers_own_counts(release, team, smol, theirs):
    def scrape(pods, port):
        return [
            Metrics(httpx.get(f"http://{pod['status']['podIP']}:{port}/metrics", trust_env=False, timeout=60).text)
            for pod in pods
        ]

    def counts():
        gateways = scrape(release.component("gateway"), 8001)
        workers = scrape(release.workers(smol) + team.workers("smol"), 9464)
        found = Counter({"running": sum(page("mortise_worker_requests") for page in workers)})
        for kind in ("prompt", "cached", "completion", "abandoned"):
            for key in keys:
                found[kind, key] = sum(page("mortise_key_tokens_total", key=key, type=kind) for page in gateways)
        for kind in ("prompt", "cached", "sampled", "forced"):
            found[kind] = sum(page("mortise_worker_tokens_total", type=kind) for page in workers)
        return found

    keys = {"default": (release.api_key, theirs), "narrow": (release.secret("mortise-api-key", "key-narrow"), smol)}
    before = counts()
    for api_key, model in keys.values():
        with release.client(api_key=api_key) as client:
            for number in range(4):
                ask(client, model, stream=number % 2 == 1)
            client.chat.completions.create(
                model=model, messages=user("Tell a story."), n=4, max_tokens=40, extra_body={"min_tokens": 40}
            )
            with long_stream(client, model, 1000) as stream:
                for _ in zip(range(20), stream, strict=False):
                    pass
    eventually(lambda: not counts()["running"], "the abandoned replies to stop")

    used = counts() - before
    print(used)
    assert all(used["abandoned", key] > 20 for key in keys)
    by_keys = {kind: sum(used[kind, key] for key in keys) for kind in ("prompt", "cached", "completion")}
    by_workers = {"prompt": used["prompt"], "cached": used["cached"], "completion": used["sampled"] + used["forced"]}
    assert by_keys == pytest.approx(by_workers, rel=0.02)
