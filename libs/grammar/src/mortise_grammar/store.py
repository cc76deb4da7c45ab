"""Artifacts in Redis. It is only a cache: when it is gone or full, reads miss and writes are dropped."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError, ResponseError

from mortise_common.errors import StartupError

logger = logging.getLogger(__name__)

_KEEP_SECONDS = 7 * 24 * 3600
_PATIENCE_SECONDS = 1.0
# After a failure Redis is left alone for this long, so that one which hangs does not slow every request.
_REST_SECONDS = 2.0


class RedisStore:
    def __init__(self, url: str) -> None:
        try:
            # The one retry replaces a connection that a restart of Redis has closed.
            self._redis = Redis.from_url(url, retry=Retry(NoBackoff(), 1, (RedisConnectionError,)))
        except ValueError as error:
            raise StartupError(f"the Redis URL cannot be used: {error}") from None
        self._rests_until = 0.0
        self._trouble = ""

    async def get_text(self, key: str) -> bytes | None:
        return await self._get(f"mortise:text:{key}")

    async def get_index(self, key: str) -> bytes | None:
        return await self._get(f"mortise:index:{key}")

    async def put_text(self, key: str, data: bytes) -> bool:
        return await self._put(f"mortise:text:{key}", data)

    async def put_index(self, key: str, data: bytes) -> bool:
        return await self._put(f"mortise:index:{key}", data)

    async def close(self) -> None:
        await self._redis.aclose()

    async def _get(self, name: str) -> bytes | None:
        data: bytes | None = await self._try(lambda: self._redis.getex(name, ex=_KEEP_SECONDS))
        return data

    async def _put(self, name: str, data: bytes) -> bool:
        return bool(await self._try(lambda: self._redis.set(name, data, ex=_KEEP_SECONDS)))

    async def _try(self, command: Callable[[], Awaitable[Any]]) -> Any:
        if time.monotonic() < self._rests_until:
            return None
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await command()
        except (RedisError, OSError) as error:
            if not isinstance(error, ResponseError):
                self._rests_until = time.monotonic() + _REST_SECONDS
            trouble = str(error) or "it did not answer in time"
            logger.log(
                logging.DEBUG if trouble == self._trouble else logging.WARNING, "Doing without Redis: %s", trouble
            )
            self._trouble = trouble
            return None
