"""Leaky buckets, which hold what a key has used of its limits as this replica knows it.

A bucket holds a minute's allowance and drains evenly, so there is no window at whose edge twice the limit gets through.
It may overflow, when a reply turns out longer than was reserved: the key then waits until the debt has drained.
A daily budget does not drain, and is emptied at midnight UTC.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

DAILY = "daily-tokens"
_DAY_SECONDS = 86_400


class Demand(NamedTuple):
    """The room that a request needs in a bucket to be admitted, and what it then takes, which may be more."""

    needed: int
    taken: int


Demands = Mapping[str, Demand]


@dataclass
class Bucket:
    limit: int
    # Counted here, and not sent to Redis yet.
    unsent: float = 0.0
    _level: float = 0.0
    _at: float = 0.0

    @property
    def used(self) -> float:
        return max(0.0, self._level - (time.monotonic() - self._at) * self.limit / 60)

    def set(self, used: float) -> None:
        self._level, self._at = max(0.0, used), time.monotonic()

    def add(self, amount: float) -> None:
        self.set(self.used + amount)
        self.unsent += amount

    def seconds_until_room(self, needed: int) -> float:
        return max(0.0, self.used + needed - self.limit) * 60 / self.limit


class DailyBucket(Bucket):
    @property
    def used(self) -> float:
        return self._level if self._at // _DAY_SECONDS >= time.time() // _DAY_SECONDS else 0.0

    def set(self, used: float) -> None:
        self._level, self._at = max(0.0, used), time.time()

    def seconds_until_room(self, needed: int) -> float:
        return _DAY_SECONDS - time.time() % _DAY_SECONDS if self.used + needed > self.limit else 0.0


@dataclass(eq=False)
class Account:
    """The buckets of the keys that have one name."""

    name: str
    buckets: dict[str, Bucket] = field(default_factory=dict)
    # Redis has missed some of what was counted here.
    ahead_of_redis: bool = False

    def set_limits(self, rates: Mapping[str, int]) -> None:
        self.buckets = {
            kind: self.buckets.get(kind) or (DailyBucket if kind == DAILY else Bucket)(limit)
            for kind, limit in rates.items()
        }
        for kind, bucket in self.buckets.items():
            bucket.limit = rates[kind]

    def take(self, demands: Demands) -> bool:
        """Takes from every bucket or from none, so that a refused request costs nothing."""
        if any(self.waits(demands).values()):
            return False
        for kind, demand in demands.items():
            self.add(kind, demand.taken)
        return True

    def add(self, kind: str, amount: float) -> None:
        if bucket := self.buckets.get(kind):
            bucket.add(amount)

    def waits(self, demands: Demands) -> dict[str, float]:
        return {
            kind: each.seconds_until_room(demands[kind].needed)
            for kind, each in self.buckets.items()
            if kind in demands
        }

    def headers(self) -> dict[str, str]:
        """Returns OpenAI's rate limit headers. The reset is the time until the whole allowance is back."""
        headers = {}
        for kind, bucket in self.buckets.items():
            headers[f"x-ratelimit-limit-{kind}"] = str(bucket.limit)
            headers[f"x-ratelimit-remaining-{kind}"] = str(max(0, math.floor(bucket.limit - bucket.used)))
            headers[f"x-ratelimit-reset-{kind}"] = duration(bucket.seconds_until_room(bucket.limit))
        return headers


def duration(seconds: float) -> str:
    """Formats a duration as Go does: 20ms, 1.5s, 6m0s."""
    milliseconds = math.ceil(seconds * 1000)
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    minutes, rest = divmod(milliseconds, 60_000)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60}m{rest / 1000:g}s"
    return f"{minutes}m{rest / 1000:g}s" if minutes else f"{rest / 1000:g}s"
