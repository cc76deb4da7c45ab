"""Makes a model's children match the plan.

A child is replaced whole. A patch, server-side apply included, would leave what someone has added to it.
The replacement names the version that was read, so it cannot undo an HPA's newer count.
"""

from typing import Literal

from mortise_common.errors import MortiseError
from mortise_common.kubernetes import (
    MODEL_DEPLOYMENTS,
    MODEL_LABEL,
    KubernetesClient,
    KubernetesError,
    NotFoundError,
    Object,
    Resource,
)
from mortise_operator.api.resources import JOBS
from mortise_operator.deciding.trials import LAST_GOOD_ANNOTATION

_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


class ChildRefusedError(MortiseError):
    """A child cannot be written until a person changes something."""


class Children:
    """Writes children, and remembers what the API server made of each, so its defaults are not mistaken for edits."""

    def __init__(self, client: KubernetesClient) -> None:
        self._client = client
        self._written: dict[Resource, tuple[Object, object]] = {}

    async def ensure(
        self, resource: Resource, desired: Object, live: Object | None
    ) -> Literal["Created", "Restored"] | None:
        """Writes a child unless `live`, as listed, is right. Returns what happened, if that deserves an Event."""
        last_desired, last_result = self._written.get(resource, (None, None))
        if resource == JOBS and live:
            if live["metadata"]["name"] == desired["metadata"]["name"]:
                return None  # it cannot be changed, and its name has a digest of it
            await self.remove(resource, live)
            live = None
        if live and desired == last_desired and _essence(live) == last_result:
            return None
        try:
            live = live or await self._find_unlabelled(resource, desired)
            if live:
                result = await self._client.replace(resource, _replacement(desired, live, last_desired))
            else:
                result = await self._client.create(resource, desired)
        except KubernetesError as error:
            if error.status in (400, 403, 422):
                raise ChildRefusedError(str(error)) from error
            raise
        self._written[resource] = desired, _essence(result)
        if desired != last_desired:
            return None if live else "Created"
        was_tampered_with = not live or _essence(live) != _essence(result)
        return "Restored" if was_tampered_with else None

    async def remove(self, resource: Resource, live: Object) -> None:
        self._written.pop(resource, None)
        await self._client.delete(resource, live["metadata"]["name"])

    async def _find_unlabelled(self, resource: Resource, desired: Object) -> Object | None:
        """Finds a child that the listing missed because its labels were edited. Someone else's object is refused."""
        name = desired["metadata"]["name"]
        try:
            found = await self._client.get(resource, name)
        except NotFoundError:
            return None
        model = desired["metadata"]["labels"][MODEL_LABEL]
        owners = {(owner["kind"], owner["name"]) for owner in found["metadata"].get("ownerReferences", [])}
        if (MODEL_DEPLOYMENTS.kind, model) not in owners:
            raise ChildRefusedError(f"a {resource.kind} named {name} exists and does not belong to this model")
        return found


def _essence(child: Object) -> object:
    """Returns the parts of a child that the operator puts right when someone edits them."""
    return child["spec"], child["metadata"].get("labels"), child["metadata"].get("ownerReferences")


def _replacement(desired: Object, live: Object, last_desired: Object | None) -> Object:
    """Returns the desired child, with others' labels and annotations and the mark of `kubectl rollout restart`."""
    metadata = {key: live["metadata"][key] for key in ("resourceVersion", "finalizers") if key in live["metadata"]}
    metadata |= desired["metadata"]
    ours = {LAST_GOOD_ANNOTATION, *(last_desired["metadata"]["labels"] if last_desired else ())}
    for marks in ("labels", "annotations"):
        others = {name: value for name, value in live["metadata"].get(marks, {}).items() if name not in ours}
        metadata[marks] = others | desired["metadata"].get(marks, {})
    spec = desired["spec"]
    pod_annotations = live["spec"].get("template", {}).get("metadata", {}).get("annotations", {})
    if restarted := pod_annotations.get(_RESTARTED_AT):
        marked = dict(spec["template"]["metadata"])
        marked["annotations"] = marked.get("annotations", {}) | {_RESTARTED_AT: restarted}
        spec = spec | {"template": spec["template"] | {"metadata": marked}}
    return desired | {"metadata": metadata, "spec": spec}
