"""A key's tokens for a day."""

from types import SimpleNamespace

import pytest

from mortise_common.errors import RateLimitError
from mortise_gateway.access import buckets
from mortise_gateway.access.buckets import DAILY
from mortise_gateway.access.keys import Key, Keyring
from mortise_gateway.access.rates import RateLimiter

NOON = 20_000 * 86_400 + 12 * 3600
KEY = Key("batch", rates={DAILY: 1000})


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=NOON)
    monkeypatch.setattr(buckets, "time", SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now))
    return clock


async def use(limiter, tokens):
    reservation = limiter.reservation(KEY)
    await reservation.reserve(10, 1, 10)
    reservation.spend(tokens)
    reservation.settle(refused=False)
    return reservation.account.headers()


async def test_a_budget_that_is_spent_comes_back_at_midnight_and_no_sooner(clock):
    limiter = RateLimiter(None)

    assert await use(limiter, 400) == {
        "x-ratelimit-limit-daily-tokens": "1000",
        "x-ratelimit-remaining-daily-tokens": "600",
        "x-ratelimit-reset-daily-tokens": "12h0m0s",
    }
    await use(limiter, 700)
    clock.now += 11 * 3600
    with pytest.raises(RateLimitError, match=r"tokens per day .* Used 1100, .* in 1h0m0s") as refusal:
        await use(limiter, 1)
    assert (refusal.value.kind, refusal.value.retry_after) == ("tokens", 3600)
    clock.now += 3600
    assert (await use(limiter, 50))["x-ratelimit-remaining-daily-tokens"] == "950"


def test_the_charts_settings_are_joined_to_the_keys_of_a_secret(tmp_path, caplog):
    (tmp_path / "named-keys.yaml").write_text('{"batch": {"tokensPerDay": 5000000, "priority": -1}, "revoked": {}}')
    (tmp_path / "key-batch").write_text("sk-batch\n")

    key = Keyring(None, tmp_path).identify({b"x-api-key": b"sk-batch"})

    assert (key.name, key.rates, key.priority) == ("batch", {DAILY: 5_000_000}, -1)
    assert "revoked is not in force" in caplog.text
