"""Overlays, labels, weights, groups of pods, drains and teams."""

import pytest

from mortise_common.kubernetes import MODEL_LABEL
from mortise_operator.api.resources import DEPLOYMENTS, DISRUPTION_BUDGETS, GROUPS, JOBS, SERVICES
from mortise_operator.building.overlay import OverlayError
from tests.operator.support import DEFAULTS, following, model, planned, pod, replicas, template_of, verdict
from tests.operator.test_vllm_pods import CHART, variables

GROUP = {"engine": "vllm", "vllm": {"nodes": 2, "tensorParallelSize": 8, "pipelineParallelSize": 2}}
PREFETCH = {"model": "s3://bucket/smol", "storageSecret": "s3", "prefetch": True, "cacheVolume": {"claimName": "cache"}}


def by_name(items):
    return {item["name"]: item for item in items}


def test_the_models_overlay_follows_its_own_fields_and_the_charts_overlay():
    shared = {"priorityClassName": "low", "nodeSelector": {"pool": "any"}, "serviceAccountName": "models"}
    chart = DEFAULTS.model_copy(update={"pod_template": {"metadata": {"labels": {"env": "prod"}}, "spec": shared}})
    spec = {
        "priorityClassName": "high",
        "topologySpreadConstraints": [],
        "volumes": [{"name": "cache", "hostPath": {"path": "/cache"}}, {"name": "ca", "configMap": {"name": "ca"}}],
        "initContainers": [{"name": "first", "image": "tool"}],
        "containers": [
            {"name": "worker", "volumeMounts": [{"name": "ca", "mountPath": "/ca"}], "env": [{"name": "A"}]},
            {"name": "sidecar", "image": "only for vLLM"},
        ],
    }
    labels = {"env": "test", MODEL_LABEL: "another"}
    own = model(nodeSelector={"pool": "gpu"}, podTemplate={"metadata": {"labels": labels}, "spec": spec})

    template = template_of(own, chart)

    built, [worker] = template["spec"], template["spec"]["containers"]
    assert {field: built[field] for field in shared} == {
        "priorityClassName": "high",
        "nodeSelector": {"pool": "gpu"},
        "serviceAccountName": "models",
    }
    assert by_name(built["volumes"]) == {"tmp": {"name": "tmp", "emptyDir": {}}} | by_name(spec["volumes"])
    assert [mount["mountPath"] for mount in worker["volumeMounts"]] == ["/tmp", "/cache", "/ca"]
    assert {"A", "MORTISE_MODEL"} <= variables(worker).keys()
    assert (built["initContainers"], built["topologySpreadConstraints"]) == (spec["initContainers"], [])
    assert template["metadata"]["labels"].items() >= {"env": "test", MODEL_LABEL: "smol"}.items()


def test_under_vllm_the_worker_is_vllm_and_an_added_init_container_comes_first():
    spec = {"containers": [{"name": "worker", "env": [{"name": "A"}]}], "initContainers": [{"name": "first"}]}

    built = template_of(model(engine="vllm", podTemplate={"spec": spec}), CHART)["spec"]

    assert [
        (each["name"], "A" in by_name(each.get("env", []))) for each in built["initContainers"] + built["containers"]
    ] == [("first", False), ("vllm", True), ("sidecar", False)]


def test_an_overlay_that_cannot_be_merged_names_its_field():
    with pytest.raises(OverlayError, match="volumes must be a list"):
        template_of(model(podTemplate={"spec": {"volumes": {"name": "ca"}}}))


def test_a_models_labels_reach_its_pods_but_those_of_tools_do_not():
    labelled = model()
    own = {"cost-center": "7", "kueue.x-k8s.io/queue-name": "gpu", "app.kubernetes.io/part-of": "shop"}
    labelled["metadata"]["labels"] = own | {
        "app.kubernetes.io/instance": "argo",
        "helm.sh/chart": "shop-1",
        "kustomize.toolkit.fluxcd.io/name": "a",
    }

    deployment, plain = (planned(each).children[DEPLOYMENTS] for each in (labelled, model()))

    assert deployment["metadata"]["labels"] == plain["metadata"]["labels"] | own
    assert (
        deployment["spec"]["template"]["metadata"]["labels"].keys()
        - plain["spec"]["template"]["metadata"]["labels"].keys()
        == own.keys()
    )


@pytest.mark.parametrize(
    ("resources", "requests"),
    [({}, {"cpu": "100m", "memory": "1Gi"}), ({"requests": {"cpu": 0.5}, "limits": {"memory": "500Mi"}}, {"cpu": 0.5})],
)
def test_the_charts_requests_fill_in_what_the_model_leaves_open(resources, requests):
    chart = DEFAULTS.model_copy(update={"requests": {"cpu": "100m", "memory": "1Gi"}})

    assert template_of(model(resources=resources), chart)["spec"]["containers"][0]["resources"]["requests"] == requests


def test_the_list_of_adapters_changes_without_the_workers():
    none, one = (
        template_of(model(engine="vllm", adapters=each), CHART) for each in ([], [{"name": "a", "source": "b"}])
    )

    assert none == one
    assert "--enable-lora" in one["spec"]["initContainers"][0]["args"]


def test_vllm_is_given_weights_from_s3_as_a_folder():
    fetch, server = template_of(model(engine="vllm", model="s3://bucket/big"), CHART)["spec"]["initContainers"]

    assert (fetch["image"], variables(fetch)["MORTISE_MODEL"]) == ("sidecar:1", "s3://bucket/big")
    assert server["args"][0] == variables(fetch)["MORTISE_LINK"]


def test_workers_wait_for_the_prefetch_which_takes_no_gpu_and_runs_once():
    smol = model(**PREFETCH, resources={"limits": {"nvidia.com/gpu": 1}})
    fetching = planned(smol)
    job = fetching.children[JOBS]
    [fetch] = job["spec"]["template"]["spec"]["containers"]
    assert (replicas(fetching), verdict(fetching), fetching.status.outage) == (0, (False, "Prefetching"), "")
    assert (fetch["resources"], fetch["envFrom"]) == ({}, [{"secretRef": {"name": "s3"}}])
    assert MODEL_LABEL not in job["spec"]["template"]["metadata"]["labels"]

    job["status"] = {"succeeded": 1}
    fetched = following(fetching, smol)
    later = following(fetched, smol)

    assert [(replicas(plan), JOBS in plan.children) for plan in (fetched, later)] == [(1, False)] * 2
    assert variables(template_of(smol)["spec"]["containers"][0])["MORTISE_MODEL"] == variables(fetch)["MORTISE_LINK"]


@pytest.mark.parametrize(
    ("code", "outage", "message"), [(3, "Broken", "no such bucket"), (0, "", "a Job is filling the cacheVolume")]
)
def test_only_a_prefetch_that_fails_is_an_outage_with_its_cause(code, outage, message):
    smol = model(**PREFETCH)
    ended = {"name": "fetch", "state": {"terminated": {"exitCode": code, "message": "mortise: no such bucket"}}}
    helper = planned(smol).children[JOBS]["spec"]["template"] | {"status": {"containerStatuses": [ended]}}

    status = planned(smol, helpers=[helper]).status

    assert (status.outage, status.condition("Ready").message) == (outage, message)


def test_a_group_has_the_sidecar_on_its_leader_alone():
    children = planned(model("big", **GROUP), defaults=CHART).children
    group = children[GROUPS]["spec"]["leaderWorkerTemplate"]
    [server], [follower] = (
        group["leaderTemplate"]["spec"]["initContainers"],
        group["workerTemplate"]["spec"]["containers"],
    )

    assert DEPLOYMENTS not in children
    assert children[GROUPS]["metadata"]["name"] != children[SERVICES]["metadata"]["name"]
    assert group["size"] == 2
    assert "--nnodes 2 --node-rank $(LWS_WORKER_INDEX) --master-addr $(LWS_LEADER_ADDRESS)" in " ".join(server["args"])
    assert follower["args"] == [*server["args"], "--headless"]
    assert not {"startupProbe", "livenessProbe", "restartPolicy"} & follower.keys()
    assert by_name(follower["env"])["VLLM_HOST_IP"]["valueFrom"] == {"fieldRef": {"fieldPath": "status.podIP"}}
    selected = children[SERVICES]["spec"]["selector"].items()
    assert [selected <= group[part]["metadata"]["labels"].items() for part in ("leaderTemplate", "workerTemplate")] == [
        True,
        False,
    ]


def test_a_group_reports_a_missing_crd_and_a_follower_that_has_no_room():
    big = model("big", **GROUP)
    no_gpu = {"type": "PodScheduled", "reason": "Unschedulable", "message": "Insufficient nvidia.com/gpu"}
    follower = planned(big).children[GROUPS]["spec"]["leaderWorkerTemplate"]["workerTemplate"] | {
        "status": {"conditions": [no_gpu]}
    }

    missing, unplaced = planned(big, has_group_crd=False), planned(big, [pod(big, ready=False)], helpers=[follower])

    assert (verdict(missing), missing.status.outage, GROUPS in missing.children) == (
        (False, "MissingCRD"),
        "Broken",
        False,
    )
    assert (verdict(unplaced), unplaced.status.outage) == ((False, "NoGpuFree"), "Unplaced")
    assert verdict(planned(big, [pod(big)])) == (True, "Serving")


@pytest.mark.parametrize(
    ("drained", "count", "budget", "safe"),
    [(set(), 1, "minAvailable", True), ({"node"}, 2, "minAvailable", True), (None, 1, "maxUnavailable", False)],
)
def test_a_drain_waits_for_a_successor_only_if_one_can_be_started(drained, count, budget, safe):
    smol = model(rollout={"surgeOnDrain": True})

    plan = planned(smol, [pod(smol)], drained_nodes=drained)
    again = following(plan, smol, [pod(smol)], drained_nodes=drained)

    assert (replicas(plan), replicas(again), plan.status.desired_replicas) == (count, count, 1)
    assert (plan.children[DISRUPTION_BUDGETS]["spec"][budget], verdict(plan, "DrainSafe")[0]) == (1, safe)


def test_a_teams_worker_gets_neither_redis_nor_the_releases_token():
    defaults = CHART.model_copy(update={"team_secret": "theirs"}).for_team()

    built = planned(model(), team="a", defaults=defaults).children[DEPLOYMENTS]["spec"]["template"]["spec"]

    found = variables(built["containers"][0])
    assert (found["MORTISE_NAME"], [name for name in found if "REDIS" in name]) == ("a/smol", [])
    assert by_name(built["volumes"])["service-token"]["secret"] == {"secretName": "theirs"}
