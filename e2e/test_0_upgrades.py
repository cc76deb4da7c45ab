"""From the last release's chart and code to today's, and then a bad upgrade and its rollback. The tests run in order.

This release is their own. They come first, as the last release brings its CRD.
"""

import os
from pathlib import Path

import openai
import pytest

from e2e.support.cluster import CHART, eventually, model_manifest, names, run
from e2e.support.release import SMOL, VALUES, Release
from e2e.support.traffic import Load, ask

TREE = Path(os.environ.get("E2E_RELEASE_TREE", "missing"))
pytestmark = pytest.mark.skipif(not TREE.exists(), reason="needs the local cluster, and git's history")

HOST = "upgrades.test"
# As they were written for that release.
OLD_VALUES = {name: VALUES[name] for name in ("image", "redis")} | {
    "gateway": {"keys": {"kept": {"requestsPerMinute": 100_000}, "leaked": {"models": ["smol"]}}},
    "ingress": {"enabled": True, "host": HOST},
    "models": {"smol": SMOL | {"aliases": ["gpt-4o"], "options": {"schemaInPrompt": False}, "drainSeconds": 20}},
}
SLEEPY = SMOL | {"autoscaling": {"minReplicas": 0, "maxReplicas": 1, "scaleDownDelaySeconds": 0}}
# Stored, though today it would be refused.
WASTEFUL = {"model": "org/model", "replicas": 0, "resources": {"limits": {"nvidia.com/gpu": 4}}}


@pytest.fixture(scope="module")
def site():
    old_chart = TREE / "charts/mortise"
    run(
        "kubectl",
        "apply",
        "--server-side",
        "--field-manager=helm",
        "--force-conflicts",
        "--filename",
        old_chart / "crds",
    )
    with Release("mortise-e2e-upgrades", HOST, OLD_VALUES) as site, site.models_volume():
        image = OLD_VALUES["image"] | {"tag": os.environ["E2E_RELEASE_TAG"]}
        site.helm("install", "mortise", old_chart, values=OLD_VALUES | {"image": image})
        site.apply(model_manifest("sleepy", SLEEPY), model_manifest("wasteful", WASTEFUL))
        site.api_key = site.secret("mortise-api-key", "key-kept")
        site.leaked = site.secret("mortise-api-key", "key-leaked")
        site.rolled_out("mortise-gateway")
        site.await_ready("smol")
        site.await_reason("sleepy", "Asleep")
        yield site


def tags(pods):
    return {pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods}


def test_what_was_written_for_the_last_release_survives_an_upgrade_under_load(site):
    specs = {name: site.get(f"md/{name}")["spec"] for name in ("smol", "sleepy", "wasteful")}
    keys = site.get("secret/mortise-api-key")["data"]

    with site.client() as client, Load(client, "gpt-4o", clients=4, pause=0.5) as load:
        load.await_answers(12)
        site.helm("upgrade", "mortise", CHART, "--wait", values=OLD_VALUES)
        # `--wait` has waited for the models too.
        assert [site.condition(name)["status"] for name in ("smol", "sleepy")] == ["True", "True"]
        assert tags(pod for pod in site.workers("smol") if "deletionTimestamp" not in pod["metadata"]) == {"e2e"}
        load.await_answers(load.answered + 12)

    assert load.failures == []
    assert site.get("secret/mortise-api-key")["data"] == keys
    for name, spec in specs.items():
        now = site.get(f"md/{name}")["spec"]
        assert now.pop("options").items() >= spec.pop("options").items()
        assert now == spec
    site.patch("md/wasteful", {"spec": {"aliases": ["still-editable"]}})


def test_a_bad_upgrade_is_no_success_and_leaves_every_model_serving(site):
    def opens(key):
        with site.client(api_key=key) as client:
            try:
                return bool(client.models.list())
            except openai.AuthenticationError:
                return False

    def refresh_keys(mark):
        site.kubectl(
            "annotate", "pods", "--selector", "app.kubernetes.io/component=gateway", f"refresh={mark}", "--overwrite"
        )

    site.await_reason("sleepy", "Asleep")
    eventually(lambda: len(site.workers("smol")) == 1, "the old worker to go")
    worker = names(site.workers("smol"))
    bad = {"worker": {"image": "localhost/mortise/missing:1"}, "gateway": {"keys": {"kept": {}}}}

    site.helm("upgrade", "mortise", CHART, values=OLD_VALUES | bad)

    # With no pause after the upgrade, `kubectl wait` must not see the verdict on the workers before it.
    assert [site.condition(name)["status"] for name in ("smol", "sleepy")] == ["False", "False"]
    assert "missing:1" in site.await_reason("sleepy", "ImagePullFailed")["message"]
    refresh_keys("upgraded")
    with site.client() as client:
        ask(client, "sleepy")
        ask(client, "smol")
    # This is what `helm upgrade --wait` waits for.
    assert not site.get("deployment/mortise-operator")["status"].get("readyReplicas")
    eventually(lambda: not any(opens(site.leaked) for _ in range(4)), "the key to be revoked")

    site.helm("rollback", "mortise", "--wait")

    site.await_ready("smol")
    site.await_ready("sleepy")
    assert worker <= names(site.workers("smol"))
    assert "key-leaked" not in site.get("secret/mortise-api-key")["data"]
    assert (opens(site.leaked), opens(site.api_key)) == (False, True)


def test_a_log_level_reaches_the_workers_with_no_restart_and_a_second_operator_takes_over(site):
    def leader():
        return (site.get("lease/mortise-operator") or {}).get("spec", {}).get("holderIdentity")

    def logs_its_calls():
        before = site.kubectl("logs", worker).stdout
        ask(client, "smol")
        return site.kubectl("logs", worker).stdout != before

    eventually(lambda: len(site.workers("smol")) == 1, "the broken worker to go")
    [worker] = names(site.workers("smol"))

    with site.client() as client:
        eventually(logs_its_calls, "a line for a call")
        site.helm("upgrade", "mortise", CHART, values=OLD_VALUES | {"logLevel": "warning", "operator": {"replicas": 2}})
        site.kubectl("annotate", "pod", worker, "refresh=now")
        eventually(lambda: not logs_its_calls(), "the worker to fall silent")
    first = eventually(leader, "a leader")
    site.kubectl("delete", "pod", first, "--wait=false")
    eventually(lambda: leader() not in (first, "", None), "the other operator to lead")
    site.patch("md/wasteful", {"spec": {"aliases": []}})

    site.await_reason("wasteful", "Stopped")
    assert names(site.workers("smol")) == {worker}
