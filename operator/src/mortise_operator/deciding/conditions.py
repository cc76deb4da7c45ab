"""Works out the conditions in a ModelDeployment's status from what its pods are doing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.kubernetes import Object
from mortise_operator.api.resources import TEMPLATE_LABEL
from mortise_operator.api.status import Condition
from mortise_operator.deciding.faults import Fault, condition_of, diagnose, eviction, is_coming_up

UNPLACED = ("NoGpuFree", "Unschedulable")


@dataclass(frozen=True)
class Fleet:
    """A model's workers, apart from those that are draining or have ended."""

    total: int
    ready: int
    updated: int
    updated_ready: int
    fault: Fault | None
    # Some worker is ready or loading.
    coming_up: bool
    # Some pod is being removed, which will make room for another.
    draining: bool

    @classmethod
    def of(
        cls,
        workload: Object | None,
        pods: Sequence[Object],
        helpers: Sequence[Object],
        template: str,
        *,
        verified: bool,
    ) -> Self:
        current = [pod for pod in pods if pod["metadata"]["labels"].get(TEMPLATE_LABEL) == template]
        living, updated = list(filter(is_living, pods)), list(filter(is_living, current))
        unready = [pod for pod in updated if not _is_ready(pod)]
        ready = sum(map(_is_ready, living))
        updated_ready = len(updated) - len(unready)
        # A leader only waits while one of its followers cannot start. A prefetch's pod has no template label.
        followers = [pod for pod in helpers if pod["metadata"]["labels"].get(TEMPLATE_LABEL) == template]
        stuck_follower = diagnose(None, [pod for pod in followers if is_living(pod) and not _is_ready(pod)])
        fault = diagnose(workload, unready) or stuck_follower
        # Evicted pods linger, and say nothing about a spec that has worked.
        if not (fault or verified or updated_ready):
            fault = eviction(current)
        coming_up = bool(ready) or (any(map(is_coming_up, living)) and not stuck_follower)
        draining = any("deletionTimestamp" in pod["metadata"] for pod in pods)
        return cls(len(living), ready, len(updated), updated_ready, fault, coming_up, draining)


def ready(spec: ModelDeploymentSpec, fleet: Fleet, desired: int, *, verified: bool) -> Condition:
    """Says whether the current spec is served. Workers that autoscaling has just asked for do not count against it."""
    progress = f"{fleet.updated_ready} of {desired} workers are ready"
    if desired == 0:
        if spec.autoscaling:
            return Condition.of("Ready", True, "Asleep", "no workers run; the next request starts one")
        return Condition.of("Ready", False, "Stopped", "the replica count is 0")
    required = min(desired, max(1, spec.autoscaling.min_replicas)) if spec.autoscaling else desired
    outdated = fleet.total - fleet.updated
    if fleet.updated_ready >= required and not outdated:
        shortfall = f"; {': '.join(fleet.fault)}" if fleet.fault else ""
        return Condition.of("Ready", True, "Serving", progress + shortfall)
    if fleet.fault:
        return Condition.of("Ready", False, *fleet.fault)
    if outdated:
        return Condition.of("Ready", False, "RollingOut", f"{progress}, and {outdated} of an earlier spec remain")
    if verified and spec.autoscaling and spec.autoscaling.min_replicas == 0:
        return Condition.of("Ready", True, "Waking", "a worker is loading; requests wait for it")
    return Condition.of("Ready", False, "Starting", progress)


def available(fleet: Fleet, readiness: Condition) -> Condition:
    if fleet.ready:
        return Condition.of("Available", True, "Serving", f"{fleet.ready} of {fleet.total} workers take requests")
    return Condition.of("Available", readiness.holds, readiness.reason, readiness.message)


def outage(fleet: Fleet, availability: Condition, scaled_by: str) -> str:
    """Says why requests should not wait for a worker, or nothing while one is ready or on its way."""
    reason = availability.reason
    if availability.holds or fleet.coming_up or reason in ("Starting", "RollingOut", "Prefetching"):
        return ""
    if reason == "Stopped":
        # An HPA may scale from zero on the requests that wait.
        return "Stopped" if scaled_by == "replicas" else ""
    if fleet.draining and reason in (*UNPLACED, "PodsRefused"):
        return ""
    return "Unplaced" if reason in UNPLACED else "Broken"


def is_living(pod: Object) -> bool:
    return "deletionTimestamp" not in pod["metadata"] and pod["status"].get("phase") not in ("Failed", "Succeeded")


def _is_ready(pod: Object) -> bool:
    return condition_of(pod, "Ready").get("status") == "True"
