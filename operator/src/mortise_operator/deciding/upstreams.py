"""Plans for a model on someone else's server. It has no children, and only a gateway can tell whether it works."""

from datetime import datetime

from mortise_operator.api.resources import digest
from mortise_operator.api.status import Condition
from mortise_operator.deciding.observed import Observed
from mortise_operator.deciding.plan import Plan, WarmupOutcome, status_with, warmup_outcome

# The reason given while the gateway has not seen this generation of the spec.
NOT_LISTED = "NotListed"


def plan_upstream(seen: Observed, health: Condition | None, warmup: WarmupOutcome | None, now: datetime) -> Plan:
    """Plans an upstream's status. `health` is a gateway's latest `Ready` for this generation of the spec."""
    spec, before = seen.spec, seen.status
    assert spec.upstream
    recorded = before.condition("Ready") if before.observed_generation == seen.generation else None
    if health and health.reason != NOT_LISTED:
        ready = health
    else:  # a restart of the operator does not make the verdict flicker
        ready = recorded or Condition.of("Ready", False, "Starting", "no gateway has tried the upstream yet")
    warm = warmup_outcome(spec, digest([spec.model, spec.upstream.to_wire()]), before, warmup)
    available = ready.model_copy(update={"type": "Available"})
    status = status_with(
        seen, [ready, available, warm.condition], now, warmup_digest=warm.digest if warm.settled else ""
    )
    return Plan({}, status, warm_up=warm.digest if ready.holds and not warm.settled else None)
