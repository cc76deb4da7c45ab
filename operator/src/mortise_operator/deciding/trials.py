"""Decides which pod template a model runs: the current one, or for now the last that gave a ready worker.

A rollout keeps a running model's old workers until new ones are ready. A sleeping model has none to keep, so it is
woken to try a new template, and goes back to the last good one if that fails.
"""

import json
from dataclasses import dataclass
from datetime import datetime

from mortise_common.kubernetes import Object
from mortise_operator.api.status import Condition, Trial, seconds_since, timestamp
from mortise_operator.building.workers import WORKLOADS, Template
from mortise_operator.deciding.conditions import UNPLACED, Fleet
from mortise_operator.deciding.observed import Observed

# On the workload, for as long as the current template has not worked.
LAST_GOOD_ANNOTATION = "mortise.dev/last-good-template"
RETRY_SECONDS = 600

# A new pod may lack room for a moment, as while its volume is bound.
_PLACING_SECONDS = 60
_STAND_IN = "the last template that worked is used meanwhile"


@dataclass(frozen=True)
class Choice:
    template: Template
    trial: Trial | None = None
    # The `Ready` condition, if something keeps the model from the current template.
    obstacle: Condition | None = None


def last_good(seen: Observed) -> Template | None:
    """Finds the template that the status calls verified, in the workload or in its annotation."""
    if not seen.status.verified_template:
        return None
    for kind, field in WORKLOADS.items():
        if workload := seen.children.get(kind):
            kept = workload.get("metadata", {}).get("annotations", {}).get(LAST_GOOD_ANNOTATION)
            for body in (json.loads(kept) if kept else None, workload["spec"].get(field)):
                if body and Template(body).version == seen.status.verified_template:
                    return Template(body)
    return None


def choose(seen: Observed, current: Template, good: Template, demand: int, now: datetime) -> Choice:
    """Chooses for a model whose `current` template has not worked yet, and whose earlier one is `good`."""
    if not seen.gateways_follow:
        return Choice(good, seen.status.trial, _waiting("the gateways are to be replaced first"))
    if not (seen.spec.autoscaling and seen.spec.autoscaling.min_replicas == 0):
        return Choice(current)

    trial = seen.status.trial if seen.status.trial and seen.status.trial.template == current.version else None
    may_begin = seen.may_try or demand > 0
    if trial and trial.failed and not (may_begin and seconds_since(trial.since, now) >= RETRY_SECONDS):
        return Choice(good, trial, seen.status.condition("Ready"))
    if not (trial or may_begin):
        return Choice(good, None, _waiting("other sleeping models are trying the new template first"))
    if not trial or trial.failed:
        trial = Trial(template=current.version, since=timestamp(now))

    # Pods that were evicted in an earlier try linger, and must not fail this one.
    pods = [pod for pod in seen.pods if pod["status"].get("phase") != "Failed" or _created(pod) >= trial.since]
    fleet = Fleet.of(seen.workload, pods, seen.helpers, current.version, verified=False)
    if fleet.updated_ready:
        return Choice(current)
    patience = max(_PLACING_SECONDS, seen.spec.hold_seconds or 0)
    if not fleet.fault or (fleet.fault.reason in UNPLACED and seconds_since(trial.since, now) < patience):
        return Choice(current, trial)
    failure = Condition.of("Ready", False, fleet.fault.reason, f"{_STAND_IN}: {fleet.fault.message}")
    return Choice(good, Trial(template=current.version, since=timestamp(now), failed=True), failure)


def _waiting(cause: str) -> Condition:
    return Condition.of("Ready", False, "Queued", f"{cause}, and {_STAND_IN}")


def _created(pod: Object) -> str:
    return str(pod["metadata"]["creationTimestamp"])
