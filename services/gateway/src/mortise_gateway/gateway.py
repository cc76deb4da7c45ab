"""The parts of a running gateway, which all its routes share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from mortise_gateway.background import Background
from mortise_gateway.grammars import Grammars
from mortise_gateway.routing.catalog import Catalog
from mortise_gateway.routing.discovery import Discovery
from mortise_gateway.settings import Settings


@dataclass(frozen=True)
class Gateway:
    catalog: Catalog
    grammars: Grammars
    # Set when the time to drain is over: what is still running ends in an error that the client can see.
    giving_up: asyncio.Event = field(default_factory=asyncio.Event)


@asynccontextmanager
async def open_gateway(settings: Settings, discovery: Discovery) -> AsyncIterator[Gateway]:
    background = Background()
    catalog = Catalog(discovery, settings.hold, background, any_name=settings.any_name)
    grammars = Grammars(settings.compiler_address, background)
    try:
        yield Gateway(catalog, grammars)
    finally:
        catalog.close()
        await background.close()
        await grammars.close()
