from datetime import timedelta

import pytest

from mortise_common.api.names import Claimant, claims
from mortise_operator.acting.reporting import Event, events_between
from mortise_operator.api.status import Condition, Status
from mortise_operator.deciding.plan import WarmupOutcome
from tests.operator.support import NOW, crashed_pod, model, planned, pod, replicas, spec_of, verdict

TO_ZERO = {"minReplicas": 0, "maxReplicas": 4}
COMPILED = Condition.of("Warm", True, "Compiled", "")


def hpa(kind, name):
    return {"metadata": {"name": "hpa"}, "spec": {"scaleTargetRef": {"kind": kind, "name": name}}}


def test_a_model_is_ready_once_all_its_workers_are():
    smol = model(replicas=2)

    assert verdict(planned(smol)) == (False, "Starting")
    assert verdict(planned(smol, [pod(smol), pod(smol, ready=False)])) == (False, "Starting")
    assert verdict(planned(smol, [pod(smol), pod(smol, draining=True)])) == (False, "Starting")
    assert verdict(planned(smol, [pod(smol), pod(smol)])) == (True, "Serving")


def test_old_workers_make_a_model_available_but_not_ready():
    old, new = model(), model(generation=2, model="org/other")

    rolling = planned(new, [pod(old), pod(new, ready=False)])
    broken = planned(new, [pod(old), crashed_pod(new, 3)])

    assert (verdict(rolling), verdict(broken)) == ((False, "RollingOut"), (False, "ModelNotFound"))
    assert verdict(rolling, "Available") == verdict(broken, "Available") == (True, "Serving")
    assert {condition.observed_generation for condition in broken.status.conditions} == {2}


def test_the_fault_of_an_earlier_spec_is_not_held_against_the_current_one():
    old, new = model(model="org/typo"), model()

    assert verdict(planned(new, [crashed_pod(old, 3), pod(new, ready=False)])) == (False, "RollingOut")


def test_a_model_sleeps_only_after_a_worker_of_its_spec_has_been_ready():
    smol = model(autoscaling=TO_ZERO)

    first = planned(smol)
    proved = planned(smol, [pod(smol)], after=first, demand=1)
    asleep = planned(smol, after=proved)
    waking = planned(smol, [pod(smol, ready=False)], after=asleep, demand=1)
    changed = planned(model(autoscaling=TO_ZERO, model="org/other"), after=asleep)

    assert [(replicas(plan), *verdict(plan)) for plan in (first, proved, asleep, waking, changed)] == [
        (1, False, "Starting"),
        (1, True, "Serving"),
        (0, True, "Asleep"),
        (1, True, "Waking"),
        (1, False, "Starting"),
    ]


def test_a_worker_that_autoscaling_cannot_add_is_reported_and_leaves_the_model_ready():
    smol = model(autoscaling={"maxReplicas": 4})

    plan = planned(smol, [pod(smol), crashed_pod(smol, 4)], demand=2)

    assert verdict(plan) == (True, "Serving")
    assert "1 of 2 workers are ready; OutOfMemory" in plan.status.condition("Ready").message


def test_zero_replicas_by_hand_is_not_ready():
    assert verdict(planned(model(replicas=0))) == (False, "Stopped")


@pytest.mark.parametrize("spec", [{}, {"replicas": 2}, {"autoscaling": TO_ZERO}])
def test_an_hpa_on_the_deployment_has_the_last_word(spec):
    plan = planned(model(**spec), running=7, demand=1, pod_autoscalers=[hpa("Deployment", "smol-worker")])

    assert (replicas(plan), plan.status.scaled_by) == (7, "HorizontalPodAutoscaler/hpa")


def test_a_deleted_deployment_comes_back_with_the_hpas_count():
    scalers = [hpa("Deployment", "smol-worker")]
    before = planned(model(), running=7, pod_autoscalers=scalers)

    assert replicas(planned(model(), after=before, pod_autoscalers=scalers)) == 7


def test_an_hpa_on_the_model_is_given_a_count_to_start_from():
    scalers = [hpa("ModelDeployment", "smol")]

    assert planned(model(), running=3, pod_autoscalers=scalers).seed_replicas == 3
    assert planned(model(replicas=5), running=3, pod_autoscalers=scalers).seed_replicas is None
    assert planned(model(), running=3, pod_autoscalers=[hpa("ModelDeployment", "other")]).seed_replicas is None


def test_warming_waits_until_only_workers_of_the_current_spec_take_requests():
    old, new = model(), model(model="org/other", warmup=["{}"])

    assert planned(new, [pod(new, ready=False)]).warm_up is None
    assert planned(new, [pod(old), pod(new)]).warm_up is None
    assert planned(new, [pod(old, draining=True), pod(new)]).warm_up


def test_a_warm_up_keeps_the_model_awake_and_is_remembered_until_what_shapes_it_changes():
    spec = {"autoscaling": TO_ZERO, "warmup": ["{}"]}
    smol = model(**spec)

    cold = planned(smol, [pod(smol)])
    warm = planned(smol, [pod(smol)], after=cold, warmup=WarmupOutcome(cold.warm_up, COMPILED, settled=True))
    restarted = planned(smol, [pod(smol)], after=warm)
    changed = planned(model(toolFormat="hermes", **spec), [pod(smol)], after=warm)

    assert (replicas(cold), verdict(cold, "Warm")) == (1, (False, "Pending"))
    assert (replicas(restarted), verdict(restarted, "Warm"), restarted.warm_up) == (0, (True, "Compiled"), None)
    assert changed.warm_up not in (None, cold.warm_up)


def test_a_name_beats_an_alias_and_an_older_alias_a_newer():
    newer = model("a", created="2030-02-01T00:00:00Z", aliases=["gpt-4o", "own"])
    older = model("b", aliases=["gpt-4o", "a"])

    settled = claims(Claimant(each["metadata"]["name"], "", spec_of(each)) for each in (older, newer))

    assert {name: claim.models for name, claim in settled.items()} == {
        "a": ["a"],
        "b": ["b"],
        "gpt-4o": ["b"],
        "own": ["a"],
    }
    assert planned(newer, claims=settled).status.condition("Aliased").message == "gpt-4o leads to b"


def test_a_status_changes_only_when_something_has_happened():
    smol, later = model(), NOW + timedelta(hours=1)
    starting = planned(smol)

    assert planned(smol, after=starting, now=later).status == starting.status
    failing = planned(smol, [crashed_pod(smol, 3)], after=starting, now=later).status.condition("Ready")
    serving = planned(smol, [pod(smol)], after=starting, now=later).status.condition("Ready")
    assert failing.last_transition_time == "2030-01-01T00:00:00Z"
    assert serving.last_transition_time == "2030-01-01T01:00:00Z"


def test_events_tell_of_changes_and_warn_only_of_faults():
    smol = model(replicas=2)
    starting = planned(model())
    failing = planned(smol, [crashed_pod(smol, 3, message="mortise: no such model")], after=starting)

    assert list(events_between(Status(), starting.status)) == [Event("Starting", "0 of 1 workers are ready")]
    assert list(events_between(starting.status, failing.status)) == [
        Event("Scaled", "from 1 to 2 workers, by replicas"),
        Event("ModelNotFound", "no such model", warning=True),
    ]
    assert list(events_between(failing.status, failing.status)) == []
