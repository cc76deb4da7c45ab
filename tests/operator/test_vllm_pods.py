import pytest

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_operator.building import vllm
from tests.operator.support import DEFAULTS, model, planned, pod, spec_of, template_of, verdict

GPUS = {"limits": {"nvidia.com/gpu": 4}}
TOKEN = {"name": "service-token", "mountPath": "/etc/token"}
CHART = DEFAULTS.model_copy(
    update={
        "vllm_image": "vllm:1",
        "sidecar_image": "sidecar:1",
        "sidecar_resources": {"requests": {"cpu": 1}},
        "env": [{"name": name, "value": "x"} for name in ("REDIS_PASSWORD", "MORTISE_REDIS_URL", "HF_ENDPOINT")],
        "volumes": [{"name": "service-token", "secret": {"secretName": "token"}}],
        "volume_mounts": [TOKEN],
    }
)


def containers(**spec):
    pod = template_of(model("big", engine="vllm", **spec), CHART)["spec"]
    [server], [sidecar] = pod["initContainers"], pod["containers"]
    mounted = {mount["name"] for container in (server, sidecar) for mount in container["volumeMounts"]}
    assert mounted == {volume["name"] for volume in pod["volumes"]}
    return server, sidecar


def variables(container):
    return {variable["name"]: variable.get("value") for variable in container["env"]}


def test_vllm_gets_the_gpus_and_the_specs_settings():
    settings = {"tensorParallelSize": 2, "pipelineParallelSize": 2, "quantization": "awq", "args": ["--seed", "$(X)"]}
    server, sidecar = containers(vllm=settings, resources=GPUS, revision="v2", contextLength=512, kvCacheSize="2Gi")

    assert (server["image"], server["resources"]) == ("vllm:1", GPUS)
    assert (sidecar["image"], sidecar["resources"]) == ("sidecar:1", CHART.sidecar_resources)
    assert server["args"][0] == "org/model"
    assert server["args"][-2:] == ["--seed", "$$(X)"]
    assert dict(zip(server["args"][1:-3:2], server["args"][2:-3:2], strict=True)) == {
        "--host": "127.0.0.1",
        "--port": "8000",
        "--structured-outputs-config": '{"backend": "guidance"}',
        "--tokenizer-mode": "hf",
        "--revision": "v2",
        "--tokenizer-revision": "v2",
        "--dtype": "auto",
        "--scheduling-policy": "priority",
        "--max-model-len": "512",
        "--kv-cache-memory-bytes": str(2**31),
        "--tensor-parallel-size": "2",
        "--pipeline-parallel-size": "2",
        "--quantization": "awq",
    }


@pytest.mark.parametrize(
    ("name", "args", "added"),
    [
        ("mistralai/Devstral-Small-2505", [], True),
        ("/models/ministral-3", ["--seed", "1"], True),
        ("mistralai/Devstral-Small-2505", ["--load_format=mistral"], False),
        ("org/central-7b", [], False),
    ],
)
def test_a_mistral_model_is_loaded_in_hugging_faces_format(name, args, added):
    words = vllm.arguments(ModelDeploymentSpec(model=name, engine="vllm", vllm={"args": args}), "vllm")
    assert ("--config-format hf --load-format hf" in " ".join(words)) == added


@pytest.mark.parametrize(
    ("image", "recent"),
    [("vllm:v0.32.0", True), ("host:5000/vllm:1.0-cpu", True), ("vllm:v0.9.2", False), ("vllm:latest", False)],
)
def test_a_vllm_that_is_known_to_have_the_flags_takes_images_and_fetches_none(image, recent):
    words = vllm.arguments(ModelDeploymentSpec(model="org/model", engine="vllm"), image)
    assert ("--enable-scale-out --allowed-media-domains none.invalid" in " ".join(words)) == recent


def test_the_sidecar_is_probed_and_drained_as_a_worker_is_and_vllm_outlives_it():
    server, sidecar = containers()
    [worker] = template_of(model())["spec"]["containers"]

    for key in ("ports", "startupProbe", "readinessProbe", "livenessProbe", "lifecycle"):
        assert sidecar[key] == worker[key]
    assert variables(sidecar)["MORTISE_VLLM_URL"] == "http://127.0.0.1:8000"
    assert server["restartPolicy"] == "Always"
    assert "ports" not in server


def test_both_containers_get_the_hubs_settings_and_neither_the_redis_password():
    for container in containers(hubTokenSecret={"name": "hub"}, env=[{"name": "VLLM_API_KEY", "value": "k"}]):
        assert variables(container).keys() >= {"HF_ENDPOINT", "HF_TOKEN", "HF_HOME", "VLLM_API_KEY"}
        assert [name for name in variables(container) if "REDIS" in name] == []


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"vllm": {}}, "needs engine: vllm"),
        ({"engine": "vllm", "vllm": {"args": ["--host=0.0.0.0"]}}, "may not set"),
        ({"engine": "vllm", "vllm": {"args": ["--structured_outputs_config.backend", "auto"]}}, "may not set"),
    ],
)
def test_a_mistake_is_refused(spec, complaint):
    with pytest.raises(ValueError, match=complaint):
        spec_of(model(**spec))


@pytest.mark.parametrize(
    ("log", "reason", "said"),
    [
        ("(EngineCore) ValueError: No available memory for the cache blocks.", "OutOfMemory", "No available memory"),
        ("usage: vllm\nvllm: error: unrecognized arguments: --sead", "WorkerCrashed", "--sead"),
    ],
)
def test_the_status_says_why_vllm_did_not_start(log, reason, said):
    broken = model(engine="vllm")
    ending = {"exitCode": 1, "message": f"{log}\nRuntimeError: It failed. See root cause above.\nleaked semaphores"}
    server = {"name": "vllm", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": ending}}

    result = planned(broken, [pod(broken, ready=False, initContainerStatuses=[server])])
    assert verdict(result) == (False, reason)
    assert said in result.status.condition("Ready").message

    recovered = pod(broken, ready=False, initContainerStatuses=[server | {"started": True}])
    assert verdict(planned(broken, [recovered])) == (False, "Starting")


def test_only_the_sidecar_gets_the_services_credentials_and_the_models_name():
    server, sidecar = containers()

    assert TOKEN in sidecar["volumeMounts"]
    assert TOKEN not in server["volumeMounts"]
    assert (variables(sidecar)["MORTISE_NAME"], variables(sidecar)["MORTISE_METRICS_PORT"]) == ("big", "9464")
