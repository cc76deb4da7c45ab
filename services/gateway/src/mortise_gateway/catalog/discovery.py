"""Where the gateway learns of models and their workers."""

from collections.abc import Callable, Sequence
from typing import Protocol

from mortise_gateway.backends.deployment import Deployment


class Discovery(Protocol):
    async def follow(self, publish: Callable[[list[Deployment]], None]) -> None:
        """Publishes all deployments, oldest first, at the start and after each change."""

    async def wake(self, name: str) -> None:
        """Asks for a worker. Called again and again while requests wait for one."""

    async def secret(self, name: str, key: str, team: str = "") -> str:
        """Reads one key of a team's Secret, or raises a LookupError that says why it cannot."""


class FixedDiscovery:
    """Lists workers that someone else starts, at addresses that do not change."""

    def __init__(self, deployments: Sequence[Deployment]) -> None:
        self._deployments = list(deployments)

    async def follow(self, publish: Callable[[list[Deployment]], None]) -> None:
        publish(self._deployments)

    async def wake(self, name: str) -> None:
        pass

    async def secret(self, name: str, key: str, team: str = "") -> str:
        raise LookupError("there are no Secrets outside a cluster, so set apiKeyVariable")
