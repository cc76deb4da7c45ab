import random
from collections import Counter
from datetime import timedelta

import pytest

from mortise_operator.acting.reporting import Event, events_between
from mortise_operator.deciding.observed import Peer
from tests.operator.support import NOW, model, planned, verdict

OLD = [Peer("old", 90, promoted=False)]


def canary(**spec):
    return model("new", **{"aliases": ["prod"], "weight": 10, "canary": {"stepPercent": 50}} | spec)


def judged(after, own=None, others=None, seconds=300, of=None, peers=OLD):
    outcomes = {"new": Counter(own or {"valid": 100}), "old": Counter(others or {"valid": 900})}
    now = NOW + timedelta(seconds=seconds)
    return planned(of or canary(), after=after, peers=peers, outcomes=outcomes, now=now)


def state(plan):
    return plan.status.canary.phase, plan.status.canary.percent


@pytest.fixture
def begun():
    return planned(canary(), peers=OLD)


def test_a_good_canary_rises_in_steps_and_stays_promoted(begun):
    half = judged(begun)
    promoted = judged(half, seconds=600)
    changed = judged(promoted, {"failed": 100}, of=canary(model="org/other"), seconds=900)

    assert list(map(state, (begun, half, promoted, changed))) == [
        ("Progressing", 10),
        ("Progressing", 60),
        *[("Promoted", 100)] * 2,
    ]
    assert verdict(promoted, "Promoted") == (True, "Promoted")
    assert list(events_between(begun.status, half.status)) == [Event("Progressing", "from 10% to 60% of the requests")]


@pytest.mark.parametrize(
    "evidence",
    [
        {"seconds": 299},
        {"own": {"valid": 99}},
        {"others": {"valid": 99}},
        {"own": {"valid": 73, "cut": 27}, "others": {"valid": 800, "cut": 200}},
    ],
    ids=["too soon", "few requests", "few for the others", "worse, but perhaps by chance"],
)
def test_a_step_waits_for_its_evidence(begun, evidence):
    assert judged(begun, **evidence).status.canary == begun.status.canary


@pytest.mark.parametrize("outcome", ["failed", "refused", "cut", "regenerated", "overruled"])
def test_a_bad_canary_loses_its_traffic_at_once_and_until_its_spec_changes(begun, outcome):
    bad = judged(begun, {"valid": 70, outcome: 30}, {"valid": 855, outcome: 45}, seconds=1)

    assert state(bad) == state(judged(bad, of=canary(replicas=3))) == ("RolledBack", 0)
    assert bad.status.condition("Promoted").message == f"{outcome}: 30% of its requests, and 5% of the others'"
    assert state(judged(bad, of=canary(revision="mended"))) == ("Progressing", 10)


def test_a_canary_as_good_as_the_others_is_hardly_ever_rolled_back(begun):
    luck, endings = random.Random(0), Counter()
    for _ in range(100):
        own, others, plan = Counter(), Counter(), begun
        while plan.status.canary == begun.status.canary:
            own.update(luck.choices(["valid", "cut"], [4, 1], k=100))
            others.update(luck.choices(["valid", "cut"], [4, 1], k=900))
            plan = judged(begun, own, others)
        endings[plan.status.canary.phase] += 1

    assert endings["RolledBack"] <= 1


@pytest.mark.parametrize(
    ("peers", "percent"), [([Peer("old", 30, False)], 25), ([Peer("old", 10, True)], 10), ([Peer("old", 0, False)], 99)]
)
def test_the_first_share_follows_the_weights(peers, percent):
    assert state(planned(canary(), peers=peers)) == ("Progressing", percent)


def test_a_canary_with_nothing_to_compare_with_says_so():
    plan = planned(canary())

    assert (plan.status.canary, verdict(plan, "Promoted")) == (None, (False, "NoBaseline"))
