"""A ModelDeployment's status. It is all that the operator remembers across its own restart."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from mortise_common.api.manifest import Manifest
from mortise_common.kubernetes import Object

_MESSAGE_LENGTH = 1000  # an Event's message may not be much longer


class Condition(Manifest):
    type: str
    """What it is about, such as `Ready`."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str
    """Why, in a sentence."""
    observed_generation: int = 0
    """The generation of the spec that it is about."""
    last_transition_time: str = Field(default="", json_schema_extra={"format": "date-time"})
    """When `status` last changed."""

    @classmethod
    def of(cls, type: str, holds: bool, reason: str, message: str) -> Self:
        return cls(type=type, status="True" if holds else "False", reason=reason, message=message[:_MESSAGE_LENGTH])

    @property
    def holds(self) -> bool:
        return self.status == "True"


class Trial(Manifest):
    template: str
    """The pod template that is being tried."""
    since: str
    """When the try began, or when it failed."""
    failed: bool = False
    """Whether the model is back on `verifiedTemplate`, until the next try."""


class CanaryState(Manifest):
    phase: Literal["Progressing", "Promoted", "RolledBack"]
    """How far the canary has come."""
    percent: float
    """The share of its aliases' requests that the gateways give it."""
    since: str
    """When it got that share."""
    spec: str
    """A digest of the spec that was judged. Another spec begins again, unless this one was promoted."""


class AdapterStatus(Manifest):
    name: str
    """The adapter's name."""
    state: Literal["Pending", "Loading", "Loaded", "Failed"]
    """`Pending` means that the model has no ready worker."""
    workers: int = 0
    """The workers that have it."""
    message: str = ""
    """Why it failed."""


class Status(Manifest):
    observed_generation: int = 0
    """The generation of the spec that the operator last acted on."""
    replicas: int = 0
    """Workers that exist, apart from those that are draining."""
    ready_replicas: int = 0
    """Workers that take requests."""
    updated_replicas: int = 0
    """Workers of the current spec."""
    desired_replicas: int = 0
    """Workers that there should be."""
    successors: int = 0
    """More workers than that, which take over from those on nodes that are being drained."""
    scaled_by: str = ""
    """What decides `desiredReplicas`: `replicas`, `autoscaling`, or a HorizontalPodAutoscaler by name."""
    outage: str = ""
    """Set while no worker is ready or on its way, so that gateways hold no requests: `Broken` for a fault, `Unplaced`
    if no node has room, or `Stopped`."""
    selector: str = ""
    """The label selector of the workers."""
    verified_template: str = ""
    """The last pod template to give a ready worker. A model sleeps only once its current one has."""
    trial: Trial | None = None
    """For a model that may sleep, the try of a pod template that has not given a ready worker yet."""
    release: str = ""
    """Identifies the chart's settings, and the operator, that last acted on the model."""
    prefetched: str = ""
    """Where in the `cacheVolume` the prefetch has put the model."""
    canary: CanaryState | None = None
    """The progress of a canary."""
    adapters: list[AdapterStatus] | None = None
    """The state of each adapter."""
    warmup_digest: str = ""
    """Identifies the warm-up that the `Warm` condition reports."""
    conditions: list[Condition] = Field(
        default=[], json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    )
    """`Ready`: the current spec is served. `Available`: requests are answered, if only by old workers.
    `Warm`: every `warmup` entry compiled. `Aliased`: every alias leads to this model.
    `FallbacksFound`: every fallback exists. `Adapted`: every adapter is loaded. `Promoted`: the canary has passed.
    `DrainSafe`: an eviction waits for a successor."""

    @classmethod
    def of(cls, model: Object) -> Self:
        return cls.model_validate(model.get("status", {}), extra="ignore")

    def condition(self, type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type), None)

    def followed_by(self, conditions: Iterable[Condition], generation: int, now: datetime, **fields: object) -> Self:
        """Returns the next status. A condition keeps its transition time for as long as its verdict stands."""
        stamped = []
        for condition in conditions:
            before = self.condition(condition.type)
            since = before.last_transition_time if before and before.status == condition.status else timestamp(now)
            stamped.append(
                condition.model_copy(update={"observed_generation": generation, "last_transition_time": since})
            )
        return self.model_copy(update={"conditions": stamped, "observed_generation": generation, **fields})


def seconds_since(stamp: str, now: datetime) -> float:
    return (now - datetime.fromisoformat(stamp)).total_seconds()


def timestamp(utc: datetime) -> str:
    return utc.strftime("%Y-%m-%dT%H:%M:%SZ")
