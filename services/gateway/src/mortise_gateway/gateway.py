"""The parts of a running gateway, which all its routes share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from mortise_common.errors import StartupError
from mortise_gateway.access.capacity import Capacity
from mortise_gateway.access.keys import Keyring
from mortise_gateway.access.ledger import Ledger
from mortise_gateway.access.rates import RateLimiter
from mortise_gateway.backends.backend import Backend
from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.backends.upstream.upstream_backend import UpstreamBackend
from mortise_gateway.backends.workers.compiler_client import CompilerClient
from mortise_gateway.backends.workers.pool import Pool
from mortise_gateway.backends.workers.waiting_room import Hold
from mortise_gateway.backends.workers.workers_backend import WorkersBackend
from mortise_gateway.catalog.catalog import Catalog
from mortise_gateway.catalog.discovery import Discovery
from mortise_gateway.core.background import Background
from mortise_gateway.generation.validator_cache import ValidatorCache
from mortise_gateway.settings import Settings
from mortise_gateway.storage.redis_store import RedisStore
from mortise_gateway.storage.store import MemoryStore, Store


@dataclass(frozen=True)
class Gateway:
    catalog: Catalog
    keyring: Keyring
    rates: RateLimiter
    capacity: Capacity
    store: Store | None


@asynccontextmanager
async def open_gateway(settings: Settings, discovery: Discovery) -> AsyncIterator[Gateway]:
    keyring = Keyring(settings.api_key, settings.api_keys_file)
    ledger = Ledger(settings.redis_url) if settings.redis_url and settings.api_keys_file else None
    store = _store_for(settings)
    background = Background()
    validators = ValidatorCache()
    compiler = CompilerClient(settings.compiler_address, validators, background)
    hold = Hold(settings.hold_seconds, settings.hold_requests)

    def backend_for(deployment: Deployment) -> Backend:
        """Makes a model's backend. This is the one place that chooses between the kinds."""
        if upstream := deployment.spec.upstream:
            if deployment.team and upstream.api_key_variable:
                raise StartupError("the gateway's variables are not a team's to use, so set apiKeySecret.")
            return UpstreamBackend(deployment, partial(discovery.secret, team=deployment.team), validators, background)
        return WorkersBackend(Pool(deployment, hold, discovery.wake, background), compiler)

    catalog = Catalog(discovery, backend_for, any_name=settings.any_name)
    if ledger:
        background.start(ledger.run())
    try:
        yield Gateway(catalog, keyring, RateLimiter(ledger), Capacity(settings.max_in_flight), store)
    finally:
        catalog.close()
        await background.close()
        await compiler.close()
        validators.close()
        if store:
            await store.close()


def _store_for(settings: Settings) -> Store | None:
    if not settings.store_seconds:
        return None
    bounds = settings.store_seconds, settings.store_size
    return RedisStore(settings.redis_url, *bounds) if settings.redis_url else MemoryStore(*bounds)
