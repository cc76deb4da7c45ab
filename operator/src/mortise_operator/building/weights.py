"""How a model's weights get into its pods, when the engine does not download them itself."""

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_operator.api.resources import digest

CACHE = "/cache"
# Where an image's weights are copied to. By KServe's convention for such images, it has them in /models.
FROM_IMAGE = "/weights"
COPY_FROM_IMAGE = ["cp", "-RL", "/models/.", FROM_IMAGE]


def image_of(spec: ModelDeploymentSpec) -> str | None:
    return spec.model.removeprefix("oci://") if spec.model.startswith("oci://") else None


def fetched_to(spec: ModelDeploymentSpec) -> str | None:
    """Returns the link that `mortise fetch` makes before the engine starts, or None if it does not run."""
    if spec.prefetch:
        volume = spec.cache_volume.to_wire() if spec.cache_volume else None
        return f"{CACHE}/models/{digest([spec.model, spec.revision, volume])}"
    # vLLM reads S3 only with packages that its image may lack.
    return "/tmp/model" if spec.engine == "vllm" and spec.model.startswith("s3://") else None


def location(spec: ModelDeploymentSpec) -> str:
    """Returns what the engine is given as its model."""
    return FROM_IMAGE if image_of(spec) else fetched_to(spec) or spec.model
