"""Keeps a backend for each model, and finds it by any of its names."""

import asyncio
import logging
from collections.abc import Callable, Set
from typing import NamedTuple

from mortise_common.api.names import claims, fallback_names
from mortise_common.errors import InvalidRequestError, MortiseError, UnavailableError, UnknownModelError
from mortise_gateway.backends.backend import Backend
from mortise_gateway.backends.broken import BrokenBackend
from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.catalog.discovery import Discovery, FixedDiscovery
from mortise_gateway.catalog.splits import in_turn, main_version
from mortise_gateway.core.request import Prompt

log = logging.getLogger(__name__)


class Candidates(NamedTuple):
    """The backends to try for a request, in order."""

    backends: list[Backend]
    # The first was drawn from several versions that share the name.
    split: bool


class Catalog:
    def __init__(
        self, discovery: Discovery, backend_for: Callable[[Deployment], Backend], *, any_name: bool = False
    ) -> None:
        """Makes an empty catalog. With `any_name`, there is one model, and every name means it."""
        self.backends: dict[str, Backend] = {}
        # By the name of a model, an alias or an adapter. Only a shared alias has more than one.
        self.by_name: dict[str, list[Backend]] = {}
        self._listed = False
        self._discovery = discovery
        self._backend_for = backend_for
        self._any_name = any_name

    async def follow(self) -> None:
        await self._discovery.follow(self._update)

    @property
    def serving(self) -> dict[str, Backend]:
        """The backends of the models and of their adapters, by the name that their replies have."""
        return {backend.deployment.name: backend for versions in self.by_name.values() for backend in versions}

    @property
    def ready(self) -> bool:
        """Whether the gateway can serve. In a cluster it waits for no model, as one may sleep or be broken."""
        if isinstance(self._discovery, FixedDiscovery):
            return self._listed and not any(backend.starting for backend in self.serving.values())
        return self._listed

    async def wait_until_ready(self) -> None:
        while not self.ready:  # noqa: ASYNC110 - readiness is spread over the backends, and this is only for start-up
            await asyncio.sleep(0.02)

    def usable(self, allowed: Set[str] | None) -> dict[str, list[Backend]]:
        """Returns the allowed versions of each name. To allow one name of a model is to allow the model."""
        if allowed is None:
            return self.by_name
        teams = tuple(pattern.removesuffix("*") for pattern in allowed if pattern.endswith("/*"))
        names = (name for name in self.by_name if name in allowed or name.startswith(teams))
        backends = {backend for name in names for backend in self.by_name[name]}
        usable = {name: [each for each in versions if each in backends] for name, versions in self.by_name.items()}
        return {name: versions for name, versions in usable.items() if versions}

    def resolve(self, name: str | None, allowed: Set[str] | None = None) -> Backend:
        """Finds the backend of a name. Of several versions, it is the one with the largest share."""
        return main_version(self._versions(name, self.usable(allowed), restricted=allowed is not None))

    def candidates(self, name: str | None, prompt: Prompt, allowed: Set[str] | None) -> Candidates:
        """Lists the versions of a name, and then the first one's fallbacks. Their own fallbacks are not followed."""
        usable = self.usable(allowed)
        versions = self._versions(name, usable, restricted=allowed is not None)
        split = len(versions) > 1
        backends = in_turn(versions, prompt) if split else versions
        if (first := backends[0].deployment).spec.fallbacks:
            others = (usable[each] for each in fallback_names(first.claimant, self.by_name) if each in usable)
            backends = list(dict.fromkeys([*backends, *map(main_version, others)]))
        return Candidates(backends, split)

    def close(self) -> None:
        self._update([])

    def _versions(self, name: str | None, usable: dict[str, list[Backend]], *, restricted: bool) -> list[Backend]:
        """Finds the backends that share a name. A model that is not `usable` is treated as one that does not exist."""
        if not self._listed:
            raise UnavailableError("The gateway is starting, and has not listed its models yet.")
        if name in usable:
            return usable[name]
        # A name that the key may not use must not be answered by another adapter, or by the bare model.
        if name is None or (self._any_name and name not in self.by_name):
            backends = {backend for versions in usable.values() for backend in versions}
            models = backends.intersection(self.backends.values())
            if len(models or backends) == 1:
                return list(models or backends)
        names = ", ".join(sorted(usable))
        if restricted:
            known = f"This key may use: {names}." if names else "This key may use no model that is deployed."
        else:
            known = f"The models are: {names}." if names else "No model is deployed."
        if name is None:
            raise InvalidRequestError(f"model: is required. {known}", "model")
        scope = " for this key" if restricted else ""
        raise UnknownModelError(f"There is no model {name[:256]!r}{scope}. {known}", "model")

    def _update(self, deployments: list[Deployment]) -> None:
        backends = {}
        for deployment in deployments:
            name = deployment.name
            kept = name in self.backends and self.backends[name].update(deployment)
            backends[name] = self.backends.pop(name) if kept else self._made_for(deployment)
        for removed in self.backends.values():
            removed.close()
        self.backends, self.by_name, self._listed = backends, {}, True
        adapters = {name: backend.adapters for name, backend in backends.items()}
        for name, claim in claims(deployment.claimant for deployment in deployments).items():
            # A model whose backend could not be made has no adapters, and answers for them with its fault.
            self.by_name[name] = [adapters[model].get(claim.adapter or "", backends[model]) for model in claim.models]

    def _made_for(self, deployment: Deployment) -> Backend:
        """Makes the backend. An error here would end every gateway, and again at each restart, so none gets out."""
        try:
            return self._backend_for(deployment)
        except Exception as error:
            foreseen = isinstance(error, MortiseError)
            log.error("%s cannot be served: %s", deployment.name, error, exc_info=not foreseen)
            return BrokenBackend(deployment, str(error) if foreseen else "the gateway's log has the cause.")
