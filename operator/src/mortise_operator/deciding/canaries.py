"""Judges a canary beside the other versions of its aliases, and moves its share of their requests."""

import math
from collections import Counter
from datetime import datetime
from typing import Literal, NamedTuple

from mortise_common.api.canary import Canary
from mortise_operator.api.resources import digest
from mortise_operator.api.status import CanaryState, Condition, seconds_since, timestamp
from mortise_operator.deciding.observed import Observed

# The counts are looked at again and again, so an excess must be well beyond chance before it ends a canary.
_STANDARD_ERRORS = 3
# A change to these only scales the model, so its canary does not begin again.
_NOT_JUDGED = ("replicas", "autoscaling", "rollout")


class Progress(NamedTuple):
    state: CanaryState | None
    condition: Condition | None


class _Excess(NamedTuple):
    """A bad outcome that the canary has more often than its threshold allows."""

    outcome: str
    own: float
    others: float
    beyond_chance: bool


def advance(seen: Observed, now: datetime) -> Progress:
    """Returns the canary's next state, and the `Promoted` condition."""
    if not (settings := seen.spec.canary):
        return Progress(None, None)
    fields = seen.spec.model_dump(mode="json", exclude=set(_NOT_JUDGED), exclude_defaults=True)
    state, judged = seen.status.canary, digest(fields)
    if state and (state.phase == "Promoted" or (state.phase == "RolledBack" and state.spec == judged)):
        return Progress(state, seen.status.condition("Promoted"))
    if not seen.peers:
        return Progress(
            None, Condition.of("Promoted", False, "NoBaseline", "no other model with a weight shares an alias")
        )

    def moved(phase: Literal["Progressing", "Promoted", "RolledBack"], percent: float, message: str = "") -> Progress:
        state = CanaryState(phase=phase, percent=round(percent, 2), since=timestamp(now), spec=judged)
        message = message or f"it has {state.percent:g}% of the requests"
        return Progress(state, Condition.of("Promoted", phase == "Promoted", phase, message))

    if not state or state.spec != judged:
        return moved("Progressing", _first_percent(seen))
    own = seen.outcomes.get(seen.qualified_name, Counter())
    others = sum((seen.outcomes.get(peer.name, Counter()) for peer in seen.peers), Counter[str]())
    if min(own.total(), others.total()) >= settings.min_requests:
        excesses = _excesses(own, others, settings)
        if proven := [each for each in excesses if each.beyond_chance]:
            findings = (
                f"{each.outcome}: {each.own:.0%} of its requests, and {each.others:.0%} of the others'"
                for each in proven
            )
            return moved("RolledBack", 0, "; ".join(findings))
        if not excesses and seconds_since(state.since, now) >= settings.step_seconds:
            percent = min(100, state.percent + settings.step_percent)
            return moved("Promoted" if percent == 100 else "Progressing", percent)
    return Progress(state, seen.status.condition("Promoted"))


def _first_percent(seen: Observed) -> float:
    """Returns the weight's part of all weights. A promoted canary has outgrown its own, so then they count as 100."""
    weight = seen.spec.weight or 0
    total = 100 if any(peer.promoted for peer in seen.peers) else weight + sum(peer.weight for peer in seen.peers)
    # The others need some requests, or there would be nothing to compare with.
    return min(100 * weight / (total or 1), 99)


def _excesses(own: Counter[str], others: Counter[str], settings: Canary) -> list[_Excess]:
    excesses = []
    for outcome, points in settings.thresholds.model_dump().items():
        mine, theirs = own[outcome] / own.total(), others[outcome] / others.total()
        pooled = (own[outcome] + others[outcome]) / (own.total() + others.total())
        error = math.sqrt(pooled * (1 - pooled) * (1 / own.total() + 1 / others.total()))
        if round(100 * (mine - theirs), 6) > points:
            excesses.append(_Excess(outcome, mine, theirs, mine - theirs > _STANDARD_ERRORS * error))
    return excesses
