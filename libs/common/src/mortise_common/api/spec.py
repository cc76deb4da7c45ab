"""The ModelDeployment. This one definition serves the CRD, the operator, the gateway and `mortise serve --config`.

The CRD is generated from it by `scripts/crd.py`. A check in Python must never refuse what the CRD accepts.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from mortise_common.api.adapter import Adapter
from mortise_common.api.canary import Canary
from mortise_common.api.manifest import Count, Manifest, Name, ObjectName, Positive, Size, Text, cel
from mortise_common.api.options import Options
from mortise_common.api.pod_settings import GPU, Affinity, PodTemplate, Resources, Toleration, Variable
from mortise_common.api.sampling import SamplingDefaults
from mortise_common.api.tool_format import CustomToolFormat
from mortise_common.api.vllm import Vllm

ToolFormatName = Literal[
    "auto",
    "hermes",
    "smollm2",
    "mistral",
    "mistral-args",
    "llama3",
    "pythonic",
    "glm4",
    "qwen3-coder",
    "deepseek",
    "deepseek-r1",
    "granite",
    "harmony",
    "lfm2",
    "olmo3",
    "react",
    "default",
    "generic",
]

ProviderName = Literal["openai", "mistral", "vllm", "llamacpp", "tgi", "generic"]

_JsonObjectText = Annotated[str, StringConstraints(pattern=r"^\s*\{[\s\S]*\}\s*$")]

_BASE_URL = r"^https?://([^\s/@?#:\[\]]+|\[[0-9A-Fa-f:.]+\])(:[1-9][0-9]{0,4})?(/[^\s?#]*)?$"

_BOUNDS_IN_ORDER = "minReplicas must not exceed maxReplicas"
_ONE_REPLICA_COUNT = "set replicas or autoscaling, not both"
_ONE_KEY = "set apiKeySecret or apiKeyVariable, not both"
_UPSTREAM_WITH_ENGINE = "engine: upstream and the upstream field go together"
_VLLM_WITH_ENGINE = "the vllm field needs engine: vllm"
_NO_UPSTREAM_SCALING = "an upstream has no workers, so it takes no autoscaling"
_CANARY_NEEDS = "a canary needs a weight and an alias"
_ADAPTERS_NEED_WORKERS = "an upstream takes no adapters: give each of its adapters a ModelDeployment"
_ADAPTERS_DIFFER = "adapters must have different names"
_OWN_QUANTIZATION = "quantization is for engine: mortise without adapters. vLLM has vllm.quantization"

_LIST_BY_NAME: dict[str, Any] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
# By its key, as the escaped name that CEL has for this field is not found in `oldSelf`.
_GPUS = f"int(dyn(self)[?'resources'][?'limits'][?'{GPU}'].orValue(dyn(0)))"
_NODES = "self.?vllm.?nodes.orValue(1)"
_PARALLELISM = "self.vllm.tensorParallelSize * self.vllm.pipelineParallelSize"


class ModelOptions(Options):
    """`Options` under the camelCase names that a manifest uses."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class Autoscaling(Manifest):
    model_config = cel(("self.minReplicas <= self.maxReplicas", _BOUNDS_IN_ORDER))

    min_replicas: Count = 1
    """The fewest workers. With 0, an idle model sleeps, and the gateway holds requests while it wakes."""
    max_replicas: Positive
    """The most workers."""
    target_in_flight: Positive = 16
    """Requests in flight for each worker. Above it, workers are added."""
    scale_down_delay_seconds: Count = 300
    """How long the load must stay low before a worker is removed."""

    @model_validator(mode="after")
    def _bounds_in_order(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError(_BOUNDS_IN_ORDER)
        return self


class Rollout(Manifest):
    max_surge: Count = 1
    """Extra workers during a rollout. With 0, for full GPUs, workers are replaced in place, one at a time."""
    surge_on_drain: bool | None = None
    """When a worker's node is drained, start its successor first, and allow the eviction once that is ready."""


class TokenSecret(Manifest):
    name: ObjectName
    """The Secret's name, in the ModelDeployment's namespace."""
    key: Text = "token"
    """The key that holds the token."""


class ClaimedVolume(Manifest):
    model_config = cel(
        (
            "!has(self.subPath) || !self.subPath.matches('^/|(^|/)[.][.](/|$)')",
            "subPath must be a relative path without '..'",
        )
    )

    claim_name: ObjectName
    """A PersistentVolumeClaim in the ModelDeployment's namespace."""
    sub_path: str | None = Field(default=None, max_length=1024)
    """A folder of the volume to mount instead of its root."""


class KeySecret(TokenSecret):
    key: Text = "api-key"
    """The key that holds the API key."""


class Upstream(Manifest):
    model_config = cel(("!(has(self.apiKeySecret) && has(self.apiKeyVariable))", _ONE_KEY))

    url: str = Field(pattern=_BASE_URL, max_length=2048)
    """The base URL, such as `https://api.openai.com/v1`, with no user, password or query."""
    provider: ProviderName = "generic"
    """What the server is, which says what it can enforce. `generic` assumes nothing."""
    api_key_secret: KeySecret | None = None
    """A Secret with the upstream's API key."""
    api_key_variable: str | None = Field(default=None, pattern=r"^[A-Z][A-Z0-9_]*_KEY$", max_length=253)
    """Or a variable of the gateway's that holds it. Its name ends in `_KEY`."""
    images: bool | None = None
    """Whether the model reads images. By default the gateway finds out, with two small requests."""
    timeout_seconds: Positive = 600
    """How long the upstream may stay silent."""
    retries: Annotated[int, Field(ge=0, le=10)] = 3
    """How often a request is sent again after a 429, a 5xx or a lost connection."""

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        if self.api_key_secret and self.api_key_variable:
            raise ValueError(_ONE_KEY)
        return self


class ModelDeploymentSpec(Manifest):
    model_config = cel(
        ("!(has(self.replicas) && has(self.autoscaling))", _ONE_REPLICA_COUNT),
        ("(self.engine == 'upstream') == has(self.upstream)", _UPSTREAM_WITH_ENGINE),
        ("!has(self.vllm) || self.engine == 'vllm'", _VLLM_WITH_ENGINE),
        ("!(has(self.upstream) && has(self.autoscaling))", _NO_UPSTREAM_SCALING),
        ("!has(self.canary) || has(self.weight) && size(self.?aliases.orValue([])) > 0", _CANARY_NEEDS),
        ("!(has(self.upstream) && has(self.adapters))", _ADAPTERS_NEED_WORKERS),
        ("!has(self.quantization) || self.engine == 'mortise' && !has(self.adapters)", _OWN_QUANTIZATION),
        (
            "!self.?prefetch.orValue(false) || has(self.cacheVolume) && !has(self.upstream)"
            " && !self.model.startsWith('oci://') && !self.model.startsWith('/')",
            "prefetch needs a cacheVolume, and a model on the hub or in S3",
        ),
        (
            f"!self.?rollout.?surgeOnDrain.orValue(false) || {_NODES} == 1",
            "rollout.surgeOnDrain does not work with vllm.nodes",
        ),
        unless_stored=[
            (
                f"self.engine != 'mortise' || {_GPUS} <= 1",
                "our worker uses one GPU: ask for one, or split the model with engine: vllm",
            ),
            (
                f"!has(self.vllm) || {_GPUS} == 0 || {_GPUS} * {_NODES} >= {_PARALLELISM}",
                "too few GPUs: their limit times vllm.nodes must reach tensorParallelSize times pipelineParallelSize",
            ),
        ],
    )

    model: Text
    """A Hugging Face Hub id, an s3:// URL, an oci:// image, or a folder, such as one under /models."""
    revision: Text | None = None
    """The hub branch, tag or commit. By default, `main`."""
    engine: Literal["mortise", "vllm", "upstream"] = "mortise"
    """What runs the model: our worker, vLLM in our pods, or someone else's server, where `model` is its name."""
    vllm: Vllm | None = None
    """Settings for `engine: vllm`."""
    upstream: Upstream | None = None
    """The server, for `engine: upstream`."""
    fallbacks: list[Name] = Field(default=[], max_length=8)
    """Other models to try, in order, when this one is overloaded or cannot be reached."""
    hold_seconds: Count | None = None
    """How long a request may wait for a worker, instead of the gateway's own limit. With it, a request also waits
    for a node to be added, and before it goes to a fallback."""
    aliases: list[Name] = Field(default=[], max_length=64)
    """More names that clients may send as `model`. Of two models with the same alias, the older gets it."""
    weight: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    """Models that have the same alias and each have a weight share its requests in that proportion."""
    canary: Canary | None = None
    """Raise this model's share of its aliases in steps while it does as well as the others, and else take it away."""
    adapters: list[Adapter] | None = Field(default=None, max_length=256, json_schema_extra=_LIST_BY_NAME)
    """LoRA adapters. The list changes with no restart, and may be empty. To add or remove the field replaces the
    workers."""

    tool_format: ToolFormatName = "auto"
    """How the model writes tool calls. `auto` learns it from the chat template."""
    custom_tool_format: CustomToolFormat | None = None
    """A tool format that has no name, to use instead of `toolFormat`."""
    chat_template: Text | None = None
    """A Jinja chat template to use instead of the model's own."""
    tool_prompt_template: Text | None = None
    """A Jinja template for the prompt that describes the tools, to use instead of the tool format's own."""
    options: ModelOptions = ModelOptions()
    """Defaults for the `mortise` field of a request."""
    sampling: SamplingDefaults | None = None
    """Defaults for what a request leaves unset. They override generation_config.json, and an upstream's own."""
    warmup: list[_JsonObjectText] = Field(default=[], max_length=256)
    """Bodies for `POST /v1/grammars`, compiled once a worker is ready. Each is JSON in a string, to keep key order."""

    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The type of the weights. `auto` takes the best that the device has."""
    quantization: Literal["int8", "int4"] | None = None
    """Turn the weights into integers as our worker loads them on a CPU. By default they stay exact."""
    context_length: Positive | None = None
    """The most tokens in a prompt and its reply together. By default, the model's own limit."""
    max_batch_size: Positive | None = None
    """The most sequences that a worker runs at once."""
    max_batch_tokens: Positive | None = None
    """The most tokens in one step of a worker."""
    kv_cache_size: Size | None = None
    """Memory for each worker's KV cache, such as `4Gi`."""
    threads: Positive | None = None
    """CPU threads for each worker."""

    replicas: Count | None = None
    """A fixed number of workers, which `kubectl scale` or an HPA may change. Without it or `autoscaling`, one."""
    autoscaling: Autoscaling | None = None
    """Scale on requests in flight. Excludes `replicas`."""
    rollout: Rollout = Rollout()
    """How workers are replaced when the spec changes."""
    drain_seconds: Count = 120
    """How long a worker that is being removed may take to finish its requests."""

    hub_token_secret: TokenSecret | None = None
    """A Secret with a Hugging Face token, for gated and private models."""
    storage_secret: ObjectName | None = None
    """A Secret whose entries are the AWS_… variables with which s3:// URLs are read."""
    model_volume: ClaimedVolume | None = None
    """A volume with model folders, mounted read-only at /models."""
    cache_volume: ClaimedVolume | None = None
    """A volume that keeps downloads. Without one, each new worker downloads the model."""
    prefetch: bool | None = None
    """Fill the `cacheVolume` with a Job before any worker starts. Workers then never ask the hub or S3."""
    image: str | None = Field(default=None, pattern=r"^\S+$")
    """The worker's image. By default, the chart's CPU image, or its CUDA image if `resources` asks for a GPU.
    With `engine: vllm` this is the sidecar's."""
    resources: Resources | None = None
    """Compute resources for each worker."""
    env: list[Variable] = Field(default=[], max_length=128)
    """More environment variables for the workers. They override those that the operator sets."""
    node_selector: dict[str, str] | None = None
    """Labels that a worker's node must have."""
    tolerations: list[Toleration] | None = Field(default=None, max_length=64)
    """Taints that the workers tolerate."""
    affinity: Affinity | None = None
    """Rules for placing the workers."""
    runtime_class_name: ObjectName | None = None
    """The workers' RuntimeClass, such as `nvidia`."""
    pod_template: PodTemplate | None = None
    """Laid over the workers' pods, after the chart's `worker.podTemplate`."""

    @property
    def nodes(self) -> int:
        return (self.vllm and self.vllm.nodes) or 1

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if (self.engine == "upstream") != (self.upstream is not None):
            raise ValueError(_UPSTREAM_WITH_ENGINE)
        if self.vllm and self.engine != "vllm":
            raise ValueError(_VLLM_WITH_ENGINE)
        if self.upstream and self.autoscaling:
            raise ValueError(_NO_UPSTREAM_SCALING)
        if self.upstream and self.adapters is not None:
            raise ValueError(_ADAPTERS_NEED_WORKERS)
        if self.quantization and (self.engine != "mortise" or self.adapters is not None):
            raise ValueError(_OWN_QUANTIZATION)
        if self.canary and (self.weight is None or not self.aliases):
            raise ValueError(_CANARY_NEEDS)
        if self.adapters and len({adapter.name for adapter in self.adapters}) < len(self.adapters):
            raise ValueError(_ADAPTERS_DIFFER)
        if self.replicas is not None and self.autoscaling is not None:
            raise ValueError(_ONE_REPLICA_COUNT)
        return self


class Metadata(Manifest):
    model_config = ConfigDict(extra="ignore")

    name: Text
    """The name that clients send as `model`."""


class ModelDeployment(Manifest):
    api_version: Literal["mortise.dev/v1alpha1"] = "mortise.dev/v1alpha1"
    kind: Literal["ModelDeployment"] = "ModelDeployment"
    metadata: Metadata
    spec: ModelDeploymentSpec
    status: Any = Field(default=None, exclude=True)  # so that the output of `kubectl get -o yaml` can be read

    @classmethod
    def from_manifest(cls, document: object) -> Self:
        """Reads what a person wrote. Raises a ValueError whose one line names each field at fault."""
        return cls._read(document, extra=None)

    @classmethod
    def from_cluster(cls, document: Mapping[str, Any]) -> Self:
        """Reads a stored object. Unknown fields are skipped, as during an upgrade the CRD is newer than its readers."""
        return cls._read(document, extra="ignore")

    @classmethod
    def _read(cls, document: object, extra: Literal["ignore"] | None) -> Self:
        try:
            return cls.model_validate(document, by_alias=True, by_name=False, extra=extra)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc'])) or 'manifest'}: {fault['msg']}" for fault in error.errors())
            raise ValueError("; ".join(faults)) from None


def worker_environment(spec: ModelDeploymentSpec) -> dict[str, str]:
    """Returns the variables that make a worker or a sidecar serve this spec. An unset field gets no variable."""
    values = {
        "MORTISE_MODEL": spec.model,
        "MORTISE_REVISION": spec.revision,
        "MORTISE_DTYPE": spec.dtype,
        "MORTISE_QUANTIZATION": spec.quantization,
        "MORTISE_RUNNER": None if spec.adapters is None else "reference",  # no other takes adapters
        "MORTISE_CONTEXT_LENGTH": spec.context_length,
        "MORTISE_MAX_BATCH_SIZE": spec.max_batch_size,
        "MORTISE_MAX_BATCH_TOKENS": spec.max_batch_tokens,
        "MORTISE_KV_CACHE_SIZE": spec.kv_cache_size,
        "MORTISE_THREADS": spec.threads,
        "MORTISE_DRAIN_SECONDS": spec.drain_seconds,
    }
    return {name: str(value) for name, value in values.items() if value is not None}
