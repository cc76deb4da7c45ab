"""All models, by name and by alias."""

import asyncio

from mortise_common.errors import InvalidRequestError, UnavailableError, UnknownModelError
from mortise_gateway.background import Background
from mortise_gateway.routing.discovery import Deployment, Discovery, FixedDiscovery
from mortise_gateway.routing.pool import Hold, Pool


class Catalog:
    def __init__(self, discovery: Discovery, hold: Hold, background: Background, *, any_name: bool = False) -> None:
        """With `any_name`, there is one model, and every name means it."""
        self.pools: dict[str, Pool] = {}
        self.by_name: dict[str, Pool] = {}
        self.listed = False
        self._discovery = discovery
        self._hold = hold
        self._background = background
        self._any_name = any_name

    async def follow(self) -> None:
        await self._discovery.follow(self._update)

    @property
    def ready(self) -> bool:
        """In a cluster a model may sleep, and one that is broken must not take the others' gateways with it."""
        if isinstance(self._discovery, FixedDiscovery):
            return self.listed and all(pool.has_workers for pool in self.pools.values())
        return self.listed

    async def wait_until_ready(self) -> None:
        while not self.ready:  # noqa: ASYNC110 - readiness is spread over the pools, and this is only for start-up
            await asyncio.sleep(0.02)

    def resolve(self, name: str | None) -> Pool:
        if not self.listed:
            raise UnavailableError("The gateway is starting, and has not listed its models yet.")
        if name in self.by_name:
            return self.by_name[name]
        if len(self.pools) == 1 and (self._any_name or name is None):
            return next(iter(self.pools.values()))
        known = f"The models are: {', '.join(sorted(self.by_name))}." if self.by_name else "No model is deployed."
        if name is None:
            raise InvalidRequestError(f"model: is required. {known}", "model")
        raise UnknownModelError(f"There is no model {name[:256]!r}. {known}", "model")

    def close(self) -> None:
        self._update([])

    def _update(self, deployments: list[Deployment]) -> None:
        pools = {}
        for deployment in deployments:
            if pool := self.pools.pop(deployment.name, None):
                pool.update(deployment)
            pools[deployment.name] = pool or Pool(deployment, self._hold, self._discovery.wake, self._background)
        for removed in self.pools.values():
            removed.close()
        self.pools, self.by_name, self.listed = pools, dict(pools), True
        for pool in pools.values():
            for alias in pool.deployment.spec.aliases:
                self.by_name.setdefault(alias, pool)
