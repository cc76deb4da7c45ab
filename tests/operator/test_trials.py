"""A new pod template for a model that sleeps, and the operator's readiness during an upgrade."""

from datetime import timedelta

import pytest

from mortise_operator.api.resources import DEPLOYMENTS
from mortise_operator.api.status import Status
from mortise_operator.control.upgrade_gate import UpgradeGate
from mortise_operator.deciding.trials import RETRY_SECONDS
from tests.operator.support import DEFAULTS, NOW, following, model, planned, pod, replicas, verdict

SLEEPY = model(autoscaling={"minReplicas": 0, "maxReplicas": 4})
UPGRADED = DEFAULTS.model_copy(update={"image": "worker:2"})
NO_IMAGE = {"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull", "message": "no worker:2"}}}]}
NO_ROOM = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": "full"}]}


def image(plan):
    return plan.children[DEPLOYMENTS]["spec"]["template"]["spec"]["containers"][0]["image"]


def summary(plan):
    return image(plan), replicas(plan), verdict(plan)[1], verdict(plan, "Available")[0]


def upgraded(plan, pods=(), seconds=0, **options):
    return following(plan, SLEEPY, pods, defaults=UPGRADED, now=NOW + timedelta(seconds=seconds), **options)


@pytest.fixture
def asleep():
    return following(planned(SLEEPY, [pod(SLEEPY)]), SLEEPY)


def test_a_good_template_is_tried_in_its_turn_and_the_model_sleeps_again(asleep):
    queued = upgraded(asleep, may_try=False)
    trying = upgraded(queued)
    still_trying = upgraded(trying, may_try=False)
    proved = upgraded(still_trying, [pod(SLEEPY, defaults=UPGRADED)])

    assert [summary(plan) for plan in (queued, trying, still_trying, proved)] == [
        ("worker:1", 0, "Queued", True),
        ("worker:2", 1, "Starting", False),
        ("worker:2", 1, "Starting", False),
        ("worker:2", 0, "Asleep", True),
    ]
    assert proved.status.trial is None
    assert "annotations" not in proved.children[DEPLOYMENTS]["metadata"]


def test_a_bad_template_leaves_the_model_on_the_last_good_one_until_the_next_try(asleep):
    failed = upgraded(upgraded(asleep), [pod(SLEEPY, ready=False, defaults=UPGRADED, **NO_IMAGE)])
    woken = upgraded(failed, [pod(SLEEPY)], demand=1, seconds=RETRY_SECONDS - 1)
    again = upgraded(failed, seconds=RETRY_SECONDS)
    rolled_back = following(failed, SLEEPY)

    assert [summary(plan) for plan in (failed, woken, again, rolled_back)] == [
        ("worker:1", 0, "ImagePullFailed", True),
        ("worker:1", 1, "ImagePullFailed", True),
        ("worker:2", 1, "Starting", False),
        ("worker:1", 0, "Asleep", True),
    ]
    assert failed.status.outage == ""
    assert "no worker:2" in woken.status.condition("Ready").message


def test_a_lack_of_room_fails_a_try_only_when_it_lasts(asleep):
    pending = [pod(SLEEPY, ready=False, defaults=UPGRADED, **NO_ROOM)]

    assert [image(upgraded(upgraded(asleep), pending, seconds)) for seconds in (5, 61)] == ["worker:2", "worker:1"]


def test_a_request_does_not_wait_for_the_models_turn(asleep):
    assert summary(upgraded(asleep, may_try=False, demand=1))[:2] == ("worker:2", 1)


def test_workers_stay_as_they_are_while_a_gateway_of_another_protocol_needs_them():
    serving = planned(smol := model(), [pod(smol)])

    held = following(serving, smol, [pod(smol)], defaults=UPGRADED, gateways_follow=False)
    rolling = following(held, smol, [pod(smol)], defaults=UPGRADED)

    assert [summary(plan) for plan in (held, rolling)] == [
        ("worker:1", 1, "Queued", True),
        ("worker:2", 1, "RollingOut", True),
    ]


def test_the_operator_is_ready_once_what_worked_works_under_its_release(asleep):
    def of(plan, release):
        return plan.status.model_copy(update={"release": release})

    gate, trying = UpgradeGate("new"), upgraded(asleep)
    others = {"failing before": of(planned(model()), "old"), "unseen": Status()}
    proved = upgraded(trying, [pod(SLEEPY, defaults=UPGRADED)])

    opened = []
    for status in (of(asleep, "old"), of(trying, "new"), of(proved, "new"), of(trying, "new")):
        gate.look_at(others | {"sleepy": status})
        opened.append(gate.opened.is_set())

    assert opened == [False, False, True, True]
