import pytest

from mortise_common.api.options import Options
from mortise_common.api.spec import ModelDeployment, ModelDeploymentSpec, worker_environment


def manifest(**spec):
    return {
        "apiVersion": "mortise.dev/v1alpha1",
        "kind": "ModelDeployment",
        "metadata": {"name": "smol", "labels": {"team": "a"}},
        "spec": {"model": "org/model", **spec},
    }


def test_a_manifest_is_camel_case_and_python_is_snake_case():
    read = ModelDeployment.from_manifest(manifest(toolFormat="hermes", options={"extraKeys": True}))

    assert read.metadata.name == "smol"
    assert read.spec == ModelDeploymentSpec(model="org/model", tool_format="hermes", options={"extra_keys": True})
    assert isinstance(read.spec.options, Options)
    assert ModelDeployment.from_manifest(read.to_wire()) == read


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"tool_format": "hermes"}, "spec.tool_format"),
        ({"toolFormat": "unheard-of"}, "spec.toolFormat"),
        ({"engine": "other"}, "spec.engine"),
        ({"options": {"extraKeys": "yes"}}, "spec.options.extraKeys"),
        ({"kvCacheSize": "4 GB"}, "spec.kvCacheSize"),
        ({"warmup": [{"response_format": {}}]}, "spec.warmup.0"),
        ({"warmup": ["not JSON"]}, "spec.warmup.0"),
        ({"engine": "upstream", "upstream": {"url": "http://vllm:PORT/v1"}}, "spec.upstream.url"),
        ({"replicas": 2, "autoscaling": {"maxReplicas": 2}}, "replicas or autoscaling"),
        ({"autoscaling": {"minReplicas": 3, "maxReplicas": 2}}, "minReplicas must not exceed"),
    ],
)
def test_a_mistake_is_named(spec, complaint):
    with pytest.raises(ValueError, match=complaint):
        ModelDeployment.from_manifest(manifest(**spec))


def test_fields_of_a_newer_crd_are_skipped_when_read_from_a_cluster():
    newer = manifest(future=1, options={"future": True}, rollout={"future": 1}) | {"status": {"replicas": 1}}

    assert ModelDeployment.from_cluster(newer).spec == ModelDeploymentSpec(model="org/model")


def test_the_worker_is_told_only_what_the_spec_settles():
    spec = ModelDeploymentSpec(model="org/model", kv_cache_size="1Gi", context_length=4096)

    assert worker_environment(spec) == {
        "MORTISE_MODEL": "org/model",
        "MORTISE_DTYPE": "auto",
        "MORTISE_CONTEXT_LENGTH": "4096",
        "MORTISE_KV_CACHE_SIZE": "1Gi",
        "MORTISE_DRAIN_SECONDS": "120",
    }
