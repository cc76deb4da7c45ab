"""The parts of a pod's spec that a ModelDeployment passes on, typed so that `kubectl apply` refuses a mistake."""

from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, WithJsonSchema

from mortise_common.api.manifest import QUANTITY, Manifest, ObjectName, Quantity, Text, cel

GPU = "nvidia.com/gpu"

Weight = Annotated[int, Field(ge=1, le=100)]

_ANY_OBJECT = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_WHOLE = TypeAdapter(Quantity).json_schema()
_NUMBER_OR_TEXT = {"x-kubernetes-preserve-unknown-fields": True, "pattern": QUANTITY, "minimum": 0}
# A CRD's schema has no type for both 0.5 and "500m", and its rules see only fields that have a type.
_Amounts = Annotated[
    dict[str, Quantity | float],
    WithJsonSchema(
        {
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": True,
            "properties": {
                "cpu": _NUMBER_OR_TEXT | {"description": "Cores, such as 2, 0.5 or 500m."},
                "memory": _WHOLE | {"description": "Bytes, such as 4Gi."},
                GPU: _WHOLE | {"description": "NVIDIA GPUs."},
            },
        }
    ),
]


def _memory(part: str) -> str:
    # The API server cannot bound the cost of string(…).
    return "(type({0}) == int ? quantity('0').add(int({0})) : quantity({0}))".format(f"self.{part}.memory")


class ResourceClaim(Manifest):
    name: Text
    """An entry of `resourceClaims` in the `podTemplate`."""
    request: Text | None = None
    """One request of that claim. By default, all."""


class Resources(Manifest):
    model_config = cel(
        (
            "!(self.?requests.memory.hasValue() && self.?limits.memory.hasValue())"
            f" || !{_memory('requests')}.isGreaterThan({_memory('limits')})",
            "the memory request must not exceed its limit",
        )
    )

    requests: _Amounts | None = None
    """What the scheduler reserves for each worker, such as `cpu` and `memory`."""
    limits: _Amounts | None = None
    """The most that each worker may use. `nvidia.com/gpu` here selects the CUDA image."""
    claims: list[ResourceClaim] | None = Field(default=None, max_length=32)
    """Devices from dynamic resource allocation. They select the CUDA image too."""


class PodMetadata(Manifest):
    labels: dict[str, str] | None = None
    """More labels. Those by which Mortise finds its pods cannot be changed."""
    annotations: dict[str, str] | None = None
    """The pods' annotations."""


class PodTemplate(Manifest):
    metadata: PodMetadata | None = None
    """The pods' labels and annotations."""
    spec: Annotated[dict[str, Any], WithJsonSchema(_ANY_OBJECT)] | None = None
    """Any part of a pod's spec. Lists such as `volumes` and `containers` are merged by name, and the container named
    `worker` is the one that runs the model."""


class KeySelector(Manifest):
    name: ObjectName
    """The object's name, in the ModelDeployment's namespace."""
    key: Text
    """The key whose value is used."""
    optional: bool | None = None
    """Start the worker even if the object or the key is missing."""


class FieldSelector(Manifest):
    field_path: Text
    """The field, such as `spec.nodeName`."""


class VariableSource(Manifest):
    model_config = cel(
        (
            "[has(self.secretKeyRef), has(self.configMapKeyRef), has(self.fieldRef)].exists_one(given, given)",
            "set exactly one of secretKeyRef, configMapKeyRef and fieldRef",
        )
    )

    secret_key_ref: KeySelector | None = None
    """A key of a Secret."""
    config_map_key_ref: KeySelector | None = None
    """A key of a ConfigMap."""
    field_ref: FieldSelector | None = None
    """A field of the pod."""


class Variable(Manifest):
    model_config = cel(
        ("!(has(self.value) && has(self.valueFrom))", "set value or valueFrom, not both"),
        ("self.name != 'MORTISE_LISTEN'", "MORTISE_LISTEN is set by the operator"),
    )

    name: str = Field(max_length=253, pattern=r"^[-._a-zA-Z][-._a-zA-Z0-9]*$")
    """The variable's name."""
    value: str | None = None
    """Its value."""
    value_from: VariableSource | None = None
    """Where to read its value."""


class Toleration(Manifest):
    model_config = cel(
        ("self.operator != 'Exists' || self.?value.orValue('') == ''", "the operator Exists takes no value"),
        ("self.operator == 'Exists' || self.?key.orValue('') != ''", "without a key, the operator must be Exists"),
        (
            "!has(self.tolerationSeconds) || self.?effect.orValue('') == 'NoExecute'",
            "tolerationSeconds needs the effect NoExecute",
        ),
    )

    key: str | None = None
    """The taint's key. Without one, every taint matches."""
    operator: Literal["Equal", "Exists"] = "Equal"
    """Whether the taint's value must equal `value`, or may be anything."""
    value: str | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. Without one, every effect matches."""
    toleration_seconds: int | None = None
    """How long a worker stays on a node after it gets a NoExecute taint."""


class Requirement(Manifest):
    key: Text
    """The label or field."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    """How its value relates to `values`. Gt and Lt are for nodes only."""
    values: list[str] | None = None
    """The values to compare with."""


class NodeTerm(Manifest):
    match_expressions: list[Requirement] | None = None
    """Requirements on the node's labels."""
    match_fields: list[Requirement] | None = None
    """Requirements on the node's fields."""


class NodeSelector(Manifest):
    node_selector_terms: list[NodeTerm] = Field(min_length=1)
    """A node must match one of these."""


class PreferredNodeTerm(Manifest):
    weight: Weight
    """How much the preference counts, from 1 to 100."""
    preference: NodeTerm
    """The nodes to prefer."""


class NodeAffinity(Manifest):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    """The nodes that a worker may run on."""
    preferred_during_scheduling_ignored_during_execution: list[PreferredNodeTerm] | None = None
    """The nodes that a worker should run on."""


class LabelSelector(Manifest):
    match_labels: dict[str, str] | None = None
    """Labels that must all be present."""
    match_expressions: list[Requirement] | None = None
    """Requirements that must all hold."""


class PodTerm(Manifest):
    topology_key: Text
    """The node label that says which nodes count as one place, such as `kubernetes.io/hostname`."""
    label_selector: LabelSelector | None = None
    """The pods that the term is about."""
    namespaces: list[str] | None = None
    """Their namespaces. By default, the worker's own."""
    namespace_selector: LabelSelector | None = None
    """More namespaces, by label."""
    match_label_keys: list[str] | None = None
    """Labels whose values those pods must share with the worker."""
    mismatch_label_keys: list[str] | None = None
    """Labels whose values those pods must not share with the worker."""


class PreferredPodTerm(Manifest):
    weight: Weight
    """How much the preference counts, from 1 to 100."""
    pod_affinity_term: PodTerm
    """The pods and the place."""


class PodAffinity(Manifest):
    required_during_scheduling_ignored_during_execution: list[PodTerm] | None = None
    """Terms that must all hold."""
    preferred_during_scheduling_ignored_during_execution: list[PreferredPodTerm] | None = None
    """Terms that should hold."""


class Affinity(Manifest):
    node_affinity: NodeAffinity | None = None
    """Which nodes to run on."""
    pod_affinity: PodAffinity | None = None
    """Which pods to run near."""
    pod_anti_affinity: PodAffinity | None = None
    """Which pods to keep away from."""
