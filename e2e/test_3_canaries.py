"""A second version of a model, whose weights are in an image: its share, its rollback, its promotion and a drain."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import openai
import pytest

from e2e.support.cluster import eventually, model_manifest, names, run
from e2e.support.release import SMOL
from e2e.support.traffic import user

IMAGE = os.environ.get("E2E_WEIGHTS_IMAGE")
BROKEN_TEMPLATE = "{{ raise_exception('this version is bad') }}"
QUICK = {"stepPercent": 45, "stepSeconds": 1, "minRequests": 10}
_numbers = count()


@pytest.fixture(scope="module")
def canary(release, smol):
    spec = SMOL | {
        "aliases": ["prod"],
        "weight": 10,
        "canary": {"stepSeconds": 3600},
        "rollout": {"surgeOnDrain": True},
        # The cluster has one node, on which the successor must start though it is cordoned.
        "tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}],
    }
    aliases = release.get(f"md/{smol}")["spec"]["aliases"]
    release.patch(f"md/{smol}", {"spec": {"aliases": [*aliases, "prod"], "weight": 90}})
    release.apply(model_manifest("next", spec | ({"model": f"oci://{IMAGE}"} if IMAGE else {})))
    release.await_ready("next")
    yield "next"
    release.kubectl("delete", "md/next")
    release.patch(f"md/{smol}", {"spec": {"aliases": aliases, "weight": None}})


def reply_to(client, messages):
    return client.chat.completions.create(model="prod", messages=messages, max_tokens=1)


def versions_of(client, requests):
    """Counts who answered new conversations. Only the bad version's own refusal may take the place of a reply."""

    def version(number):
        try:
            return reply_to(client, user(f"Say {number}.")).model
        except openai.BadRequestError as error:
            if "this version is bad" not in error.message:
                raise
            return "refused"

    with ThreadPoolExecutor(16) as pool:
        return Counter(pool.map(version, [next(_numbers) for _ in range(requests)]))


def drive_until(release, client, canary, reason):
    seen = Counter()
    eventually(
        lambda: seen.update(versions_of(client, 32)) or release.condition(canary, "Promoted").get("reason") == reason,
        reason,
    )
    return seen


def test_a_canary_of_a_tenth_gets_a_tenth_and_keeps_its_conversations(release, smol, canary, client):
    eventually(lambda: all(versions_of(client, 32)[canary] for _ in range(2)), "the gateways to use the canary")

    counts = versions_of(client, 400)

    print(counts)
    assert counts.keys() == {smol, canary}
    # Four standard deviations.
    assert 16 <= counts[canary] <= 64
    fingerprints = {name: release.status(name)["verifiedTemplate"] for name in counts}
    for number in range(20):
        first = reply_to(client, opening := user(f"Talk {number}."))
        later = reply_to(client, [*opening, {"role": "assistant", "content": "Yes."}, *user("Go on.")])
        assert (later.model, later.system_fingerprint) == (first.model, fingerprints[first.model])


def test_a_bad_canary_is_rolled_back_and_a_mended_one_promoted(release, smol, canary, client):
    release.patch(f"md/{canary}", {"spec": {"chatTemplate": BROKEN_TEMPLATE, "canary": QUICK}})

    assert drive_until(release, client, canary, "RolledBack")["refused"] >= QUICK["minRequests"]
    assert release.condition(canary, "Promoted")["message"].startswith("refused:")
    eventually(lambda: versions_of(client, 48).keys() == {smol}, "the canary to lose its traffic")
    assert release.get(f"md/{canary}")["spec"]["weight"] == 10

    release.patch(f"md/{canary}", {"spec": {"chatTemplate": None}})

    drive_until(release, client, canary, "Promoted")
    eventually(lambda: versions_of(client, 32).keys() == {canary}, "the canary to have all traffic")
    assert {("Warning", "RolledBack"), ("Normal", "Progressing"), ("Normal", "Promoted")} <= release.events(canary)


@pytest.mark.skipif(not IMAGE, reason="it cordons a node, so only on the local cluster")
def test_a_drain_takes_the_only_worker_once_its_successor_is_ready(release, canary):
    [old] = release.workers(canary)
    node, name = old["spec"]["nodeName"], old["metadata"]["name"]
    release.kubectl("label", "pod", name, "drain=this")

    try:
        drained = run("kubectl", "drain", node, "--pod-selector=drain=this", "--delete-emptydir-data", "--timeout=200s")
        ready = [pod for pod in release.workers(canary) if pod["status"].get("containerStatuses", [{}])[0].get("ready")]
    finally:
        run("kubectl", "uncordon", node)

    assert "disruption budget" in drained.stderr
    assert names(ready) - {name}
    eventually(lambda: len(release.workers(canary)) == 1, "the count to fall back")
