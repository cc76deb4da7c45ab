"""Reads from a Deployment and its pods why workers are not coming up."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from mortise_common.errors import ModelNotFoundError, NotEnoughMemoryError, UnsupportedModelError
from mortise_common.kubernetes import Object

_BY_EXIT_STATUS = {
    ModelNotFoundError.exit_status: "ModelNotFound",
    NotEnoughMemoryError.exit_status: "OutOfMemory",
    UnsupportedModelError.exit_status: "UnsupportedModel",
}
_BY_WAITING_REASON = {
    "ErrImagePull": "ImagePullFailed",
    "ImagePullBackOff": "ImagePullFailed",
    "ErrImageNeverPull": "ImagePullFailed",
    "InvalidImageName": "ImagePullFailed",
    "CreateContainerConfigError": "ConfigurationError",
    "CreateContainerError": "ConfigurationError",
}
_EXITS = ("WorkerCrashed", "OutOfMemory")
_NO_GPU = re.compile(r"Insufficient \S+/(gpu|mig-)")
_PYTHON_ERROR = re.compile(r"\w*(?:Error|error): .*")
_NO_MEMORY = re.compile(r"out of memory|KV cache memory|No available memory|Free memory on device")


class Fault(NamedTuple):
    reason: str
    message: str


def diagnose(deployment: Object | None, unready_pods: Iterable[Object]) -> Fault | None:
    """Returns why workers are not ready, or None while they are only being scheduled or are loading."""
    if fault := next(filter(None, map(_pod_fault, unready_pods)), None):
        return fault
    failure = condition_of(deployment or {}, "ReplicaFailure")
    return Fault("PodsRefused", failure.get("message", "")) if failure.get("status") == "True" else None


def is_coming_up(pod: Object) -> bool:
    """Whether a pod is loading with no fault so far, or restarts after a run in which it was ready."""
    if not (fault := _pod_fault(pod)):
        return True
    unready_since = condition_of(pod, "Ready").get("lastTransitionTime", "")
    containers = [*_unfinished_init(pod), *pod["status"].get("containerStatuses", [])]
    starts = [ending.get("startedAt") for ending in map(_last_exit, containers) if ending]
    # A pod that was never ready has been unready since before its first start.
    return fault.reason in _EXITS and all(start and start < unready_since for start in starts)


def eviction(pods: Iterable[Object]) -> Fault | None:
    """Returns the fault of the latest pod that its node evicted or refused, as when a download fills the disk."""
    ended = [pod for pod in pods if pod["status"].get("phase") == "Failed" and pod["status"].get("reason")]
    if not ended:
        return None
    status = max(ended, key=lambda pod: pod["metadata"]["creationTimestamp"])["status"]
    message = status.get("message", status["reason"]).strip()
    return Fault("OutOfMemory" if "low on resource: memory" in message else "Evicted", message)


def has_finished(pod: Object) -> bool:
    """Whether a Job's pod has done its work. Its containers show that before its phase does."""
    return any(map(_has_succeeded, pod["status"].get("containerStatuses", [])))


def condition_of(item: Object, type: str) -> Object:
    return next((entry for entry in item.get("status", {}).get("conditions", []) if entry["type"] == type), {})


def _pod_fault(pod: Object) -> Fault | None:
    scheduling = condition_of(pod, "PodScheduled")
    if scheduling.get("reason") == "Unschedulable":
        message = scheduling.get("message", "")
        return Fault("NoGpuFree" if _NO_GPU.search(message) else "Unschedulable", message)
    # vLLM is an init container that keeps running. Once it has started, its last exit explains nothing.
    starting = [container for container in _unfinished_init(pod) if not container.get("started")]
    for container in [*starting, *pod["status"].get("containerStatuses", [])]:
        waiting = container.get("state", {}).get("waiting", {})
        if reason := _BY_WAITING_REASON.get(waiting.get("reason")):
            return Fault(reason, waiting.get("message", waiting["reason"]))
        # The last exit stands while the next attempt loads, or the reason would flicker with each restart.
        if ending := _last_exit(container):
            name = container.get("name")
            return _vllm_fault(ending) if name == "vllm" else _exit_fault(ending, name)
    return None


def _unfinished_init(pod: Object) -> list[Object]:
    return [each for each in pod["status"].get("initContainerStatuses", []) if not _has_succeeded(each)]


def _has_succeeded(container: Object) -> bool:
    return bool(container.get("state", {}).get("terminated", {}).get("exitCode") == 0)


def _last_exit(container: Object) -> Object:
    endings = (container.get(state, {}).get("terminated") for state in ("state", "lastState"))
    return next(filter(None, endings), {})


def _vllm_fault(ending: Object) -> Fault:
    """Reads vLLM's fault from its log. Its exit status says nothing, and its last error may point to an earlier one."""
    if ending.get("reason") == "OOMKilled":
        return _exit_fault(ending)
    log = ending.get("message", "").strip()
    errors = [error for error in _PYTHON_ERROR.findall(log) if "See root cause above" not in error]
    message = ": ".join([f"vLLM exited with status {ending['exitCode']}", *(errors or log.splitlines())[-1:]])
    return Fault("OutOfMemory" if _NO_MEMORY.search(message) else "WorkerCrashed", message)


def _exit_fault(ending: Object, container: str | None = None) -> Fault:
    who = "the worker" if container in (None, "worker", "sidecar") else f"the container {container}"
    if ending.get("reason") == "OOMKilled":
        return Fault("OutOfMemory", f"{who} was killed for its memory: raise resources.limits.memory")
    lines = ending.get("message", "").strip().splitlines()
    ours = [line.removeprefix("mortise: ") for line in lines if line.startswith("mortise: ")]
    last_words = (ours or lines)[-1:]
    if reason := _BY_EXIT_STATUS.get(ending["exitCode"]):
        return Fault(reason, "".join(last_words))
    return Fault("WorkerCrashed", ": ".join([f"{who} exited with status {ending['exitCode']}", *last_words]))
