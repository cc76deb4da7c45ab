import json

import httpx
import pytest

from mortise_common.errors import StartupError
from mortise_operator.hooks import run_hook
from tests.operator.support import DEFAULTS, client_of, model, planned, pod

RELEASED = DEFAULTS.model_copy(update={"release": "new", "team_secret": "team-token"})


class Cluster:
    """Each namespace has one serving model. There is no LeaderWorkerSet, and what is deleted has just gone."""

    def __init__(self, releases=()):
        self.writes, self.releases = [], list(releases)

    def __call__(self, request):
        kind = request.url.path.rpartition("/")[2]
        if request.method != "GET":
            self.writes.append(request)
            return httpx.Response(404 if request.method == "DELETE" else 200, json={})
        if kind == "modeldeployments":
            status = planned(smol := model(), [pod(smol)]).status.to_wire()
            status["release"] = self.releases.pop(0) if self.releases else "old"
            return httpx.Response(200, json={"items": [smol | {"status": status}]})
        items = [{"metadata": {"name": "smol-worker"}}] if kind in ("deployments", "services") else []
        return httpx.Response(404 if kind == "leaderworkersets" else 200, json={"items": items})

    def deleted(self):
        return [each.url.path.partition("/namespaces/")[2] for each in self.writes if each.method == "DELETE"]


async def test_the_crd_is_applied_in_helms_name():
    await run_hook("apply-crd", client_of(cluster := Cluster()), [], RELEASED)

    (write,) = cluster.writes
    assert write.url.path.endswith("/customresourcedefinitions/modeldeployments.mortise.dev")
    assert write.url.params["fieldManager"] == "helm"


async def test_an_upgrade_waits_for_the_new_operator_in_every_namespace():
    await run_hook("await-operator", client_of(cluster := Cluster(["new", "old", "new", "more"])), ["red"], RELEASED)

    assert cluster.releases == ["more"]


async def test_a_removal_takes_the_workers_and_the_teams_secret_and_says_so():
    await run_hook("remove-workers", client_of(cluster := Cluster()), ["red"], RELEASED)

    children = [f"{space}/{kind}/smol-worker" for space in ("models", "red") for kind in ("deployments", "services")]
    assert cluster.deleted() == [*children, "red/secrets/team-token"]
    statuses = [json.loads(each.content)[1]["value"] for each in cluster.writes if each.method == "PATCH"]
    assert [status["readyReplicas"] for status in statuses] == [0, 0]
    assert [(each["type"], each["status"], each["reason"]) for each in statuses[0]["conditions"]] == [
        ("Ready", "False", "Uninstalled"),
        ("Available", "False", "Uninstalled"),
    ]


async def test_a_removal_without_the_secrets_name_does_not_delete_all_secrets():
    with pytest.raises(StartupError, match="remove-workers failed: cannot delete a Secret that has no name"):
        await run_hook("remove-workers", client_of(cluster := Cluster()), ["red"], DEFAULTS)

    assert not [path for path in cluster.deleted() if "secrets" in path]


async def test_a_refusal_fails_the_hook():
    refusing = client_of(lambda _: httpx.Response(403, json={"message": "not allowed"}))
    with pytest.raises(StartupError, match="remove-workers failed: not allowed"):
        await run_hook("remove-workers", refusing, [], RELEASED)
