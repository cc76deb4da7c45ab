"""Keeps the buckets in Redis, so that all gateways count together.

One task sends all that is due in one round trip, in order, and each answer brings the local buckets up to date. While
Redis is slow or away, requests are judged by those at once, and Redis is told afterwards.
"""

import asyncio
import json
import logging
import time
from typing import NamedTuple
from urllib.parse import quote

from mortise_common.runtime.redis_client import RedisConnection
from mortise_common.runtime.throttle import Throttle
from mortise_gateway.access.buckets import DAILY, Account, Demand, Demands
from mortise_gateway.telemetry.metrics import REDIS_ERRORS

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 0.05
_GIVE_UP_SECONDS = 2
_RETRY_SECONDS = 0.5
_NOTHING = Demand(0, 0)

# The clock is Redis's, as the gateways' may differ. A value has a checksum of itself and its name, as garbage that
# read as a large count would refuse requests. A lost or broken value is replaced by what the caller knows.
_SCRIPT = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local buckets, fits, answer = cjson.decode(ARGV[1]), true, {}
for i, bucket in ipairs(buckets) do
  local stored = redis.pcall('GET', KEYS[i])
  local state, level, at, sum = string.match(type(stored) == 'string' and stored or '', '^((%S+) (%d+)) (%x+)$')
  if state and sum == redis.sha1hex(KEYS[i] .. state) then
    if not bucket.daily then
      level = math.max(0, level - math.max(0, now - at) * bucket.limit / 60000)
    elseif math.floor(now / 86400000) > math.floor(at / 86400000) then
      level = 0
    end
    bucket.used = math.max(0, level + bucket.unsent, bucket.ahead and bucket.used or 0)
  end
  fits = fits and (bucket.needed == 0 or bucket.used + bucket.needed <= bucket.limit)
end
for i, bucket in ipairs(buckets) do
  local used = bucket.used + (fits and bucket.taken or 0)
  local state = string.format('%.6f %.0f', used, now)
  local seconds = string.format('%.0f', bucket.daily and 86400 or 120 + 60 * used / bucket.limit)
  redis.call('SET', KEYS[i], state .. ' ' .. redis.sha1hex(KEYS[i] .. state), 'EX', seconds)
  answer[i] = string.format('%.6f', used)
end
return {fits and 1 or 0, answer}
"""


class _Update(NamedTuple):
    account: Account
    demands: Demands
    # Gets None when Redis gives no verdict in time.
    verdict: asyncio.Future[bool | None] | None = None


class Ledger:
    def __init__(self, url: str) -> None:
        self._redis = RedisConnection(url)
        # Redis answered last time, and soon enough to be waited for.
        self.responsive = False
        self._waiting: list[_Update] = []
        self._changed: set[Account] = set()
        self._due = asyncio.Event()
        self._warnings = Throttle()

    async def take(self, account: Account, demands: Demands) -> bool:
        """Takes the demands if they fit. Redis decides if it answers in time, and otherwise the local buckets do."""
        if self.responsive:
            loop = asyncio.get_running_loop()
            verdict: asyncio.Future[bool | None] = loop.create_future()
            self._waiting.append(_Update(account, demands, verdict))
            self._due.set()
            timer = loop.call_later(PATIENCE_SECONDS, _resolve, verdict, None)
            try:
                if (taken := await verdict) is not None:
                    return taken
            finally:
                timer.cancel()
            self.responsive = False
        self.report(account)
        return account.take(demands)

    def report(self, account: Account) -> None:
        """Queues what was counted locally, to be sent to Redis."""
        self._changed.add(account)
        self._due.set()

    async def run(self) -> None:
        try:
            while True:
                if not await self._round_trip():
                    await asyncio.sleep(_RETRY_SECONDS)
                elif not self.responsive and not self._changed:
                    await asyncio.sleep(PATIENCE_SECONDS)
                elif not self._waiting and not self._changed:
                    self._due.clear()
                    await self._due.wait()
        finally:
            await self._redis.close()

    async def _round_trip(self) -> bool:
        updates = [update for update in self._waiting if update.verdict and not update.verdict.done()]
        updates += [_Update(account, {}) for account in self._changed - {update.account for update in updates}]
        self._waiting, self._changed = [], set()
        began = time.monotonic()
        try:
            async with asyncio.timeout(_GIVE_UP_SECONDS):
                await self._send(updates)
        except Exception as error:  # whatever answers there, and however
            self.responsive = False
            REDIS_ERRORS.inc()
            if self._warnings.allows():
                cause = str(error).rpartition("caused error: ")[2][:200] or "it does not answer"
                log.warning("Counting rate limits in this replica, without Redis: %s", cause)
            for update in updates:
                update.account.ahead_of_redis = True
                self._changed.add(update.account)
            for update in (*updates, *self._waiting):
                _resolve(update.verdict, None)
            return False
        self.responsive = time.monotonic() - began < PATIENCE_SECONDS / 2
        return True

    async def _send(self, updates: list[_Update]) -> None:
        if not updates:
            await self._redis.command("ping")
            return
        pipeline = (await self._redis.client()).pipeline(transaction=False)
        kinds = [list(update.account.buckets) for update in updates]
        for update in updates:
            # The braces keep an account's buckets on one node of a cluster. A name's own braces could break that.
            tag = quote(update.account.name, errors="replace")
            names = [f"mortise:rate:{{{tag}}}:{kind}" for kind in update.account.buckets]
            # Not EVALSHA: a cluster's pipeline does not load a missing script, and a server's asks first at each trip.
            pipeline.execute_command("EVAL", _SCRIPT, len(names), *names, _take_unsent(update))
        for update, its_kinds, (fits, levels) in zip(updates, kinds, await pipeline.execute(), strict=True):
            account = update.account
            for kind, level in zip(its_kinds, levels, strict=True):
                if bucket := account.buckets.get(kind):
                    bucket.set(float(level) + bucket.unsent)
            if not _resolve(update.verdict, bool(fits)) and fits:
                # The request has been judged here since, or has gone.
                for kind, demand in update.demands.items():
                    account.add(kind, -demand.taken)
                    self.report(account)


def _take_unsent(update: _Update) -> str:
    """Returns the script's argument for an update, and marks the account's counts as sent."""
    account, described = update.account, []
    for kind, bucket in account.buckets.items():
        known = {"limit": bucket.limit, "used": bucket.used, "unsent": bucket.unsent, "ahead": account.ahead_of_redis}
        described.append(known | {"daily": kind == DAILY} | update.demands.get(kind, _NOTHING)._asdict())
        bucket.unsent = 0.0
    account.ahead_of_redis = False
    return json.dumps(described)


def _resolve(verdict: asyncio.Future[bool | None] | None, taken: bool | None) -> bool:
    """Gives a verdict, and returns whether the request was still waiting for it."""
    if verdict is None or verdict.done():
        return False
    verdict.set_result(taken)
    return True
