"""A model on someone else's server. It has no children, and only a gateway can tell whether it works."""

import asyncio
from collections.abc import Callable
from datetime import datetime

from mortise_operator import conditions
from mortise_operator.gateways import NOT_LISTED, Gateways, Reach
from mortise_operator.plan import Observed, Plan, Warmth, warmth_of
from mortise_operator.status import Condition, Status
from mortise_operator.workers import digest

# Each question may be a request to a paid API.
_SECONDS_WHILE_READY = 30
_SECONDS_WHILE_FAILING = 5
_SECONDS_WHILE_UNLISTED = 0.5


def plan_upstream(seen: Observed, reach: Reach | None, warmth: Warmth | None, now: datetime) -> Plan:
    """`reach` is the latest answer about this generation of the spec."""
    spec, before, generation = seen.spec, Status.of(seen.model), seen.model["metadata"]["generation"]
    assert spec.upstream
    recorded = before.condition("Ready") if before.observed_generation == generation else None
    if reach and reach.reason != NOT_LISTED:
        ready = Condition.of("Ready", reach.ready, reach.reason, reach.message)
    else:  # a restart of the operator does not make the verdict flicker
        ready = recorded or Condition.of("Ready", False, "Starting", "no gateway has tried the upstream yet")
    warm = warmth_of(spec, digest([spec.model, spec.upstream.to_wire()]), before, warmth)
    verdicts = [ready, ready.model_copy(update={"type": "Available"}), warm.condition]
    if spec.aliases:
        verdicts.append(conditions.aliased(seen.name, spec, seen.name_owners))
    status = Status(conditions=before.conditions).followed_by(
        verdicts, generation, now, warmup_digest=warm.digest if warm.settled else ""
    )
    return Plan({}, status, warm_up=warm.digest if ready.holds and not warm.settled else None)


class UpstreamWatch:
    """Keeps asking about one generation of a model, apart from the reconciling, which a slow upstream would hold up."""

    def __init__(self, gateways: Gateways, name: str, generation: int, poke: Callable[[], None]) -> None:
        self.generation = generation
        self.reach: Reach | None = None
        self._task = asyncio.create_task(self._ask_for_ever(gateways, name, poke))

    def close(self) -> None:
        self._task.cancel()

    async def _ask_for_ever(self, gateways: Gateways, name: str, poke: Callable[[], None]) -> None:
        while True:
            reach = await gateways.reach(name, self.generation)
            if reach != self.reach:
                self.reach = reach
                poke()
            failing = _SECONDS_WHILE_UNLISTED if reach.reason == NOT_LISTED else _SECONDS_WHILE_FAILING
            await asyncio.sleep(_SECONDS_WHILE_READY if reach.ready else failing)
