"""Lays a `podTemplate` over a pod, much as `kubectl patch` would."""

from typing import Any

from mortise_common.errors import MortiseError
from mortise_common.kubernetes import Object

# The lists whose items are matched by a field. Any other list is replaced whole.
_MATCHED_BY = {
    "env": "name",
    "imagePullSecrets": "name",
    "resourceClaims": "name",
    "volumeMounts": "mountPath",
    "volumes": "name",
}
_CONTAINER_LISTS = ("containers", "initContainers")
# Only some pods have each of these, and one overlay serves for all.
_OUR_CONTAINERS = ("worker", "vllm", "sidecar", "fetch")


class OverlayError(MortiseError):
    """A `podTemplate` has a shape that cannot be merged."""


def overlaid(template: Object, overlay: Object, engine: str) -> Object:
    """Merges an overlay into a pod's template. Its container `worker` is the one named `engine` in this pod."""
    changes = overlay.get("spec") or {}
    pod = _merged(template["spec"], {field: each for field, each in changes.items() if field not in _CONTAINER_LISTS})
    containers = pod["containers"] = list(pod["containers"])
    init_containers = pod["initContainers"] = list(pod.get("initContainers", []))
    added_inits = 0
    for kind in _CONTAINER_LISTS:
        for change in _items(changes, kind):
            name = engine if change.get("name") == "worker" else change.get("name")
            if holder := next((each for each in (containers, init_containers) if name in _names(each)), None):
                place = _names(holder).index(name)
                holder[place] = _merged(holder[place], change | {"name": name})
            elif name in _OUR_CONTAINERS:
                continue
            elif kind == "containers":
                containers.append(change)
            else:
                init_containers.insert(added_inits, change)  # before ours, as it may prepare what they read
                added_inits += 1
    if not init_containers:
        del pod["initContainers"]
    return {"metadata": _merged(template["metadata"], overlay.get("metadata") or {}), "spec": pod}


def _merged(base: Object, changes: Object) -> Object:
    merged = dict(base)
    for field, change in changes.items():
        if change is None:
            merged.pop(field, None)
        elif field in _MATCHED_BY and not isinstance(change, str):  # a label may be named `env`
            # An item is replaced whole, as a volume or a variable can have only one source.
            items = [*base.get(field, []), *_items(changes, field)]
            merged[field] = list({str(item.get(_MATCHED_BY[field])): item for item in items}.values())
        elif isinstance(change, dict) and isinstance(base.get(field), dict):
            merged[field] = _merged(base[field], change)
        else:
            merged[field] = change
    return merged


def _names(containers: list[Object]) -> list[object]:
    return [container.get("name") for container in containers]


def _items(parent: Object, field: str) -> list[Object]:
    items: Any = parent.get(field) or []
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise OverlayError(f"podTemplate: {field} must be a list of objects")
    return items
