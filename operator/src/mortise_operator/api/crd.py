"""The CustomResourceDefinition, generated from the models of the spec and the status."""

from typing import Any

from pydantic import BaseModel

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.kubernetes import MODEL_DEPLOYMENTS, Object
from mortise_operator.api.status import Status

_NAME_LENGTH = 63  # the name is a label's value on the workers
_NO_OPERATOR = {
    "type": "Ready",
    "status": "Unknown",
    "reason": "NoOperator",
    "message": "no operator has seen it: install Mortise in this namespace, or add the namespace to a release's teams",
    "observedGeneration": 0,
    "lastTransitionTime": "1970-01-01T00:00:00Z",
}
_BEFORE_ANY_OPERATOR = {"description": "What the operator last saw.", "default": {"conditions": [_NO_OPERATOR]}}


def definition() -> Object:
    group, version = MODEL_DEPLOYMENTS.api_version.split("/")
    schema = {
        "type": "object",
        "description": "A model that Mortise serves. Clients send its name as `model`.",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object", "properties": {"name": {"type": "string", "maxLength": _NAME_LENGTH}}},
            "spec": _schema_of(ModelDeploymentSpec, defaults=True) | {"description": "The model and how to run it."},
            "status": _schema_of(Status, defaults=False) | _BEFORE_ANY_OPERATOR,
        },
    }
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    columns = [
        _column("Model", "string", ".spec.model"),
        _column("Ready", "string", _condition("Ready", "status")),
        _column("Reason", "string", _condition("Ready", "reason")),
        _column("Workers", "integer", ".status.readyReplicas"),
        _column("Desired", "integer", ".status.desiredReplicas"),
        _column("Warm", "string", _condition("Warm", "reason")),
        _column("Canary", "number", ".status.canary.percent") | {"priority": 1},
        _column("Age", "date", ".metadata.creationTimestamp"),
        _column("Message", "string", _condition("Ready", "message")) | {"priority": 1},
    ]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{MODEL_DEPLOYMENTS.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {
                "kind": MODEL_DEPLOYMENTS.kind,
                "plural": MODEL_DEPLOYMENTS.plural,
                "singular": MODEL_DEPLOYMENTS.kind.lower(),
                "shortNames": ["md"],
                "categories": ["mortise"],
            },
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}, "scale": scale},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def _column(name: str, type: str, path: str) -> Object:
    return {"name": name, "type": type, "jsonPath": path}


def _condition(type: str, field: str) -> str:
    return f'.status.conditions[?(@.type=="{type}")].{field}'


def _schema_of(model: type[BaseModel], *, defaults: bool) -> Object:
    """Returns the model's JSON Schema in Kubernetes's structural form, which has no references, unions or nulls."""
    root = model.model_json_schema()
    definitions = root.pop("$defs", {})

    def structural(node: Object) -> Object:
        node = dict(node)
        if "anyOf" in node:
            (present,) = (option for option in node.pop("anyOf") if option != {"type": "null"})
            node = present | node
        if "$ref" in node:
            node = definitions[node.pop("$ref").rpartition("/")[2]] | node
        node.pop("title", None)
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if "description" in node:
            node["description"] = " ".join(node["description"].split())
        default: Any = node.pop("default", None)
        if defaults and default not in (None, []):
            node["default"] = {} if isinstance(default, dict) else default  # an object's fields have their own
        if "properties" in node:
            node.pop("additionalProperties", None)  # kubectl refuses unknown fields by itself
            node["properties"] = {name: structural(field) for name, field in node["properties"].items()}
        return node | {key: structural(node[key]) for key in ("items", "additionalProperties") if key in node}

    return structural(root)
