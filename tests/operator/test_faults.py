import pytest

from mortise_operator.deciding.faults import diagnose
from tests.operator.support import crashed_pod, model, planned, pod, verdict

SMOL = model()


def unscheduled(message):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return pod(SMOL, phase="Pending", conditions=[condition])


def waiting(reason, message):
    return pod(SMOL, ready=False, containerStatuses=[{"state": {"waiting": {"reason": reason, "message": message}}}])


def evicted(message):
    return pod(SMOL, ready=False, phase="Failed", reason="Evicted", message=message)


@pytest.mark.parametrize(
    ("unready", "reason", "detail"),
    [
        (unscheduled("0/3 nodes are available: 3 Insufficient nvidia.com/gpu."), "NoGpuFree", "0/3 nodes"),
        (unscheduled("1 Insufficient nvidia.com/mig-1g.10gb."), "NoGpuFree", "mig-1g"),
        (unscheduled("1 Insufficient memory."), "Unschedulable", "Insufficient memory"),
        (waiting("ImagePullBackOff", "cannot pull worker:1"), "ImagePullFailed", "worker:1"),
        (waiting("CreateContainerConfigError", 'secret "hub" not found'), "ConfigurationError", '"hub"'),
        (crashed_pod(SMOL, 137, reason="OOMKilled"), "OutOfMemory", "resources.limits.memory"),
        (crashed_pod(SMOL, 3, message="a log line\nmortise: no org/model\nnoise\n"), "ModelNotFound", "no org/model"),
        (crashed_pod(SMOL, 4, message="mortise: the cache needs 9Gi"), "OutOfMemory", "9Gi"),
        (crashed_pod(SMOL, 5, message="mortise: not a causal model"), "UnsupportedModel", "causal"),
        (crashed_pod(SMOL, 1, message="Traceback\nKeyError: 'x'"), "WorkerCrashed", "status 1: KeyError: 'x'"),
        (crashed_pod(SMOL, 139), "WorkerCrashed", "status 139"),
        (evicted("The node was low on resource: ephemeral-storage."), "Evicted", "ephemeral-storage"),
        (evicted("The node was low on resource: memory."), "OutOfMemory", "low on resource"),
    ],
)
def test_the_condition_says_why_a_worker_does_not_come_up(unready, reason, detail):
    plan = planned(SMOL, [unready])

    assert verdict(plan) == (False, reason)
    assert detail in plan.status.condition("Ready").message


def test_a_worker_that_is_only_slow_is_no_fault():
    assert diagnose({}, [waiting("ContainerCreating", ""), pod(SMOL, ready=False)]) is None


def test_an_old_eviction_is_not_held_against_a_spec_that_has_worked():
    plan = planned(SMOL, [evicted("disk"), pod(SMOL, ready=False)], after=planned(SMOL, [pod(SMOL)]))

    assert verdict(plan) == (False, "Starting")


def test_pods_that_the_cluster_refuses_are_reported():
    failure = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}

    assert diagnose({"status": {"conditions": [failure]}}, []) == ("PodsRefused", "exceeded quota")
