"""Keeps asking the gateways whether they can use a model on someone else's server."""

import asyncio
from collections.abc import Callable

from mortise_operator.api.status import Condition
from mortise_operator.deciding.upstreams import NOT_LISTED
from mortise_operator.observing.gateways import Gateways

# Each question may be a request to a paid API.
_SECONDS_WHILE_READY = 30
_SECONDS_WHILE_FAILING = 5
_SECONDS_WHILE_UNLISTED = 0.5


class UpstreamWatch:
    """Polls the health of one generation of a model, in its own task so that a slow upstream holds up no pass."""

    def __init__(self, gateways: Gateways, name: str, generation: int, request_pass: Callable[[], None]) -> None:
        self.generation = generation
        self.health: Condition | None = None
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
            await asyncio.sleep(_SECONDS_WHILE_READY if health.holds else failing)
