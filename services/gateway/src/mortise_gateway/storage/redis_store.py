"""The store of responses that all gateways share. `store.lua` does each operation in one step."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Sequence
from importlib.resources import files
from itertools import chain
from typing import Any

from mortise_common.errors import UnavailableError
from mortise_common.runtime.redis_client import RedisConnection
from mortise_common.runtime.throttle import Throttle
from mortise_gateway.storage.store import Entry, Store, size_of
from mortise_gateway.telemetry.metrics import REDIS_ERRORS

log = logging.getLogger(__name__)

# The braces keep all keys on one node of a cluster, as the script needs.
_PREFIX = "mortise:{responses}:v1:"
_PATIENCE_SECONDS = 2
# After a failure, replies go out unstored for this long, so that they do not all wait for a Redis that is frozen.
_BACKOFF_SECONDS = 2


class RedisStore(Store):
    def __init__(self, url: str, seconds: int, size: int) -> None:
        super().__init__(seconds, size)
        self._redis = RedisConnection(url)
        self._script = files(__package__).joinpath("store.lua").read_text("utf-8")
        self._backoff_until = 0.0
        self._warnings = Throttle()

    async def put(self, owner: str, name: str, entry: Entry) -> bool:
        if time.monotonic() < self._backoff_until:
            return False
        try:
            return bool(await self._run("put", owner, self.size, name, size_of(entry), *chain(*entry.items())))
        except UnavailableError:
            return False

    async def get(self, owner: str, names: Sequence[str], part: str) -> list[bytes | None]:
        return list(await self._run("get", owner, part, *names))

    async def delete(self, owner: str, name: str) -> bool:
        return bool(await self._run("delete", owner, name))

    async def close(self) -> None:
        await self._redis.close()

    async def _run(self, operation: str, owner: str, *arguments: Any) -> Any:
        digest = hashlib.sha256(owner.encode()).hexdigest()[:32]
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                script = (await self._redis.client()).register_script(self._script)
                return await script([_PREFIX], [operation, digest, self.seconds, *arguments])
        except Exception as error:  # whatever answers there, and however
            self._backoff_until = time.monotonic() + _BACKOFF_SECONDS
            REDIS_ERRORS.inc()
            if self._warnings.allows():
                log.warning("Responses cannot be stored or read, as Redis fails: %s", type(error).__name__)
            raise UnavailableError("The stored responses cannot be reached. Try again.") from None
