import re

import pytest

from mortise_cli.commands.worker import worker
from mortise_common.api.spec import worker_environment
from mortise_operator.api.resources import DEPLOYMENTS
from mortise_operator.building.workers import child_name
from tests.operator.support import DEFAULTS, model, planned, spec_of, template_of


def container(**spec):
    return template_of(model(**spec))["spec"]["containers"][0]


def environment(**spec):
    return {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in container(**spec)["env"]}


@pytest.mark.parametrize("name", ["a", "7b", "llama-3.1", "a" * 56, "a" * 57, "1." * 31 + "1", f"a{'-' * 61}a"])
def test_any_model_name_gives_a_name_that_a_service_may_have(name):
    assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", child_name(name))


def test_names_that_differ_give_children_that_differ():
    names = ["llama-3.1", "llama-3-1", "llama.3-1", "7b", "m7b", "a" * 62 + "b", "a" * 62 + "c"]

    assert len(set(map(child_name, names))) == len(names)


def test_every_child_is_owned_by_its_model_and_has_no_finalizer():
    for child in planned(model()).children.values():
        assert [(owner["uid"], owner["controller"]) for owner in child["metadata"]["ownerReferences"]] == [
            ("uid-smol", True)
        ]
        assert "finalizers" not in child["metadata"]


@pytest.mark.parametrize(
    ("spec", "image"),
    [
        ({}, "worker:1"),
        ({"resources": {"limits": {"nvidia.com/gpu": 1}}}, "worker-cuda:1"),
        ({"resources": {"limits": {"nvidia.com/mig-1g.10gb": "1"}}}, "worker-cuda:1"),
        ({"resources": {"limits": {"nvidia.com/gpu": 0}}}, "worker:1"),
        ({"resources": {"limits": {"nvidia.com/gpu": 1}}, "image": "own:2"}, "own:2"),
    ],
)
def test_a_gpu_selects_the_cuda_image(spec, image):
    assert container(**spec)["image"] == image


@pytest.mark.parametrize(("surge", "unavailable"), [(0, 1), (1, 0), (3, 0)])
def test_a_worker_gives_way_early_only_under_zero_surge(surge, unavailable):
    strategy = planned(model(rollout={"maxSurge": surge})).children[DEPLOYMENTS]["spec"]["strategy"]

    assert strategy["rollingUpdate"] == {"maxSurge": surge, "maxUnavailable": unavailable}


@pytest.mark.parametrize(
    "change",
    [
        {"aliases": ["gpt-4o"]},
        {"toolFormat": "hermes"},
        {"chatTemplate": "{{ messages }}"},
        {"warmup": ["{}"]},
        {"options": {"extraKeys": True}},
        {"replicas": 3},
        {"aliases": ["prod"], "weight": 1, "canary": {}},
        {"rollout": {"maxSurge": 0}},
    ],
)
def test_what_the_workers_do_not_read_does_not_replace_them(change):
    assert template_of(model(**change)) == template_of(model())


def test_the_worker_reads_every_variable_that_the_spec_sets():
    sizes = dict.fromkeys(("contextLength", "maxBatchSize", "maxBatchTokens", "kvCacheSize", "threads"), 8)

    assert worker_environment(spec_of(model(revision="v1", adapters=[], **sizes))).keys() <= {
        flag.envvar for flag in worker.params
    }


def test_the_environment_has_the_hub_token_and_the_authors_overrides():
    found = environment(hubTokenSecret={"name": "hub"}, env=[{"name": "HF_HOME", "value": "/elsewhere"}])

    assert found["HF_TOKEN"] == {"secretKeyRef": {"name": "hub", "key": "token"}}
    assert found["HF_HOME"] == "/elsewhere"


def test_a_models_name_cannot_read_another_variable():
    assert environment(model="$(REDIS_PASSWORD)")["MORTISE_MODEL"] == "$$(REDIS_PASSWORD)"


def test_volumes_and_placement_reach_the_pod():
    placement = {
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}},
        "runtimeClassName": "nvidia",
    }
    volumes = {"modelVolume": {"claimName": "weights", "subPath": "llm"}, "cacheVolume": {"claimName": "hub"}}

    pod = template_of(model(**placement, **volumes))["spec"]

    assert {key: pod[key] for key in placement} == placement
    claims = {volume["name"]: volume.get("persistentVolumeClaim", {}).get("claimName") for volume in pod["volumes"]}
    assert {
        mount["mountPath"]: (claims[mount["name"]], mount.get("subPath"), mount["readOnly"])
        for mount in pod["containers"][0]["volumeMounts"]
    } == {"/tmp": (None, None, False), "/cache": ("hub", None, False), "/models": ("weights", "llm", True)}


def test_a_worker_has_hours_to_load_and_all_of_its_drain_time_to_stop():
    pod = template_of(model(drainSeconds=600))["spec"]
    startup, before_stop = pod["containers"][0]["startupProbe"], pod["containers"][0]["lifecycle"]["preStop"]

    assert startup["periodSeconds"] * startup["failureThreshold"] >= 6 * 3600
    assert pod["terminationGracePeriodSeconds"] > before_stop["sleep"]["seconds"] + 600


def test_under_tls_a_worker_is_probed_on_its_metrics_port():
    with_tls = DEFAULTS.model_copy(update={"tls": True})

    [worker] = template_of(model(), with_tls)["spec"]["containers"]

    assert {"name": "metrics", "containerPort": 9464} in worker["ports"]
    assert [worker[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness")] == [
        {"port": 9464, "path": path} for path in ("/ready", "/ready", "/health")
    ]
