"""The parts of a running gateway, which all its routes share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from mortise_gateway.backends.backend import Backend
from mortise_gateway.backends.workers import WorkersBackend
from mortise_gateway.background import Background
from mortise_gateway.grammars import Grammars
from mortise_gateway.routing.catalog import Catalog
from mortise_gateway.routing.discovery import Deployment, Discovery
from mortise_gateway.routing.pool import Pool
from mortise_gateway.settings import Settings
from mortise_gateway.upstreams.backend import UpstreamBackend


@dataclass(frozen=True)
class Gateway:
    catalog: Catalog
    # Set when the time to drain is over: what is still running ends in an error that the client can see.
    giving_up: asyncio.Event = field(default_factory=asyncio.Event)


@asynccontextmanager
async def open_gateway(settings: Settings, discovery: Discovery) -> AsyncIterator[Gateway]:
    background = Background()
    grammars = Grammars(settings.compiler_address, background)

    def backend_for(deployment: Deployment) -> Backend:
        if deployment.spec.upstream:
            return UpstreamBackend(deployment, discovery.secret, background)
        return WorkersBackend(Pool(deployment, settings.hold, discovery.wake, background), grammars)

    catalog = Catalog(discovery, backend_for, any_name=settings.any_name)
    try:
        yield Gateway(catalog)
    finally:
        catalog.close()
        await background.close()
        await grammars.close()
