"""Reconciles a model on someone else's server. It has no children, and only a gateway can tell whether it works."""

import asyncio
from collections.abc import Callable
from datetime import datetime

from mortise_operator.gateways import NOT_LISTED, Gateways, UpstreamHealth
from mortise_operator.observed import Observed
from mortise_operator.plan import Plan, WarmupOutcome, status_with, warmup_outcome
from mortise_operator.resources import digest
from mortise_operator.status import Condition

# Each question may be a request to a paid API.
_SECONDS_WHILE_READY = 30
_SECONDS_WHILE_FAILING = 5
_SECONDS_WHILE_UNLISTED = 0.5


def plan_upstream(seen: Observed, health: UpstreamHealth | None, warmup: WarmupOutcome | None, now: datetime) -> Plan:
    """Plans an upstream's status. `health` is the latest answer about this generation of the spec."""
    spec, before, generation = seen.spec, seen.status, seen.model["metadata"]["generation"]
    assert spec.upstream
    recorded = before.condition("Ready") if before.observed_generation == generation else None
    if health and health.reason != NOT_LISTED:
        ready = Condition.of("Ready", health.ready, health.reason, health.message)
    else:  # a restart of the operator does not make the verdict flicker
        ready = recorded or Condition.of("Ready", False, "Starting", "no gateway has tried the upstream yet")
    warm = warmup_outcome(spec, digest([spec.model, spec.upstream.to_wire()]), before, warmup)
    available = ready.model_copy(update={"type": "Available"})
    status = status_with(
        seen, [ready, available, warm.condition], now, warmup_digest=warm.digest if warm.settled else ""
    )
    return Plan({}, status, warm_up=warm.digest if ready.holds and not warm.settled else None)


class UpstreamWatch:
    """Polls the health of one generation of a model, in its own task so that a slow upstream holds up no pass."""

    def __init__(self, gateways: Gateways, name: str, generation: int, request_pass: Callable[[], None]) -> None:
        self.generation = generation
        self.health: UpstreamHealth | None = None
        self._task = asyncio.create_task(self._ask_for_ever(gateways, name, request_pass))

    def close(self) -> None:
        self._task.cancel()

    async def _ask_for_ever(self, gateways: Gateways, name: str, request_pass: Callable[[], None]) -> None:
        while True:
            health = await gateways.upstream_health(name, self.generation)
            if health != self.health:
                self.health = health
                request_pass()
            failing = _SECONDS_WHILE_UNLISTED if health.reason == NOT_LISTED else _SECONDS_WHILE_FAILING
            await asyncio.sleep(_SECONDS_WHILE_READY if health.ready else failing)
