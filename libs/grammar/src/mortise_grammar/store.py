"""Artifacts in Redis. It is only a cache: when it is gone or full, reads miss and writes are dropped."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from redis.exceptions import RedisError
from redis.exceptions import TimeoutError as RedisTimeoutError

from mortise_common.runtime.redis_client import RedisConnection
from mortise_common.runtime.throttle import Throttle

logger = logging.getLogger(__name__)

_KEEP_SECONDS = 7 * 24 * 3600
_PATIENCE_SECONDS = 1.0


class RedisStore:
    def __init__(self, url: str) -> None:
        self._redis = RedisConnection(url)
        self._waiting: asyncio.Task[None] | None = None
        self._warnings = Throttle()
        # Commands that failed, or were skipped because Redis hangs.
        self.failures = 0

    async def get_text(self, key: str) -> bytes | None:
        return await self._get(f"mortise:text:{key}")

    async def get_index(self, key: str) -> bytes | None:
        return await self._get(f"mortise:index:{key}")

    async def put_text(self, key: str, data: bytes) -> None:
        await self._try("set", f"mortise:text:{key}", data)

    async def put_index(self, key: str, data: bytes) -> None:
        await self._try("set", f"mortise:index:{key}", data)

    async def close(self) -> None:
        if self._waiting:
            self._waiting.cancel()
        await self._redis.close()

    async def _get(self, name: str) -> bytes | None:
        data: bytes | None = await self._try("getex", name)
        return data

    async def _try(self, command: str, *arguments: str | bytes) -> Any:
        """Runs a command that also renews its key's time. Returns None if that fails."""
        if self._waiting and not self._waiting.done():
            self.failures += 1
            return None
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await self._redis.command(command, *arguments, ex=_KEEP_SECONDS)
        except (RedisError, OSError) as error:
            self.failures += 1
            if isinstance(error, TimeoutError | RedisTimeoutError) and (not self._waiting or self._waiting.done()):
                self._waiting = asyncio.create_task(self._wait_for_answer())
            if self._warnings.allows():
                logger.warning("Doing without Redis: %s", str(error) or "it did not answer in time")
            return None

    async def _wait_for_answer(self) -> None:
        """Pings until Redis answers.

        One that hangs is left alone until then, so that it does not slow every request.
        """
        while True:
            with suppress(RedisError, OSError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self._redis.command("ping")
                return
            await asyncio.sleep(_PATIENCE_SECONDS)
