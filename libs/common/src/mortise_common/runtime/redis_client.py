"""The connection to Redis or Valkey, which may be one server or a cluster."""

import re
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisClusterException, ResponseError

from mortise_common.errors import StartupError


class RedisConnection:
    """Connects at its first use, and finds out then whether the URL is that of a cluster's node."""

    def __init__(self, url: str) -> None:
        self._url = re.sub("^valkey", "redis", url)
        try:
            self._client: Any = Redis.from_url(self._url, retry=_once_more())
        except ValueError as error:
            raise StartupError(f"the Redis URL cannot be used: {error}") from None
        self._kind_is_known = False

    async def client(self) -> Any:
        """Returns the client for the server's kind. All keys of one command need the same hash tag."""
        if not self._kind_is_known:
            server = self._client
            is_cluster = await _is_cluster(server)
            if not self._kind_is_known:  # another caller may have found out meanwhile
                self._kind_is_known = True
                if is_cluster:
                    self._client = RedisCluster.from_url(self._url, retry=_once_more(), require_full_coverage=False)
                    await server.aclose()
        return self._client

    async def command(self, name: str, *arguments: Any, **options: Any) -> Any:
        """Calls a method of the client. Whatever its kind, a failure is a RedisError or an OSError."""
        try:
            return await getattr(await self.client(), name)(*arguments, **options)
        except RedisClusterException as error:
            raise RedisConnectionError(str(error)) from error

    async def close(self) -> None:
        await self._client.aclose()


async def _is_cluster(server: Redis) -> bool:
    try:
        return bool((await server.info("cluster")).get("cluster_enabled"))
    except ResponseError:  # an ACL or a proxy may refuse INFO
        return False


def _once_more() -> Retry:
    """Returns a policy of one retry, which replaces a connection that a restart of Redis has closed."""
    return Retry(NoBackoff(), 1, (RedisConnectionError,))
