"""Holds keys to their requests and tokens a minute, and to their tokens a day.

A request reserves its tokens as it comes in, so that many at once cannot each pass the same check. The reservation
grows with a reply that outruns it, and is corrected to the true count at the end, whichever way the request ends.
"""

import math

from mortise_common.errors import RateLimitError
from mortise_gateway.access.buckets import DAILY, Account, Demand, Demands, duration
from mortise_gateway.access.keys import TOKEN_KINDS, Key
from mortise_gateway.access.ledger import Ledger
from mortise_gateway.generation.estimates import RESERVED_TOKENS

_UNITS = {"requests": "requests per min (RPM)", "tokens": "tokens per min (TPM)", DAILY: "tokens per day (TPD)"}


class RateLimiter:
    def __init__(self, ledger: Ledger | None) -> None:
        self._ledger = ledger
        self._accounts: dict[str, Account] = {}

    def reservation(self, key: Key) -> "Reservation":
        account = self._accounts.setdefault(key.name, Account(key.name))
        account.set_limits(key.rates)
        return Reservation(account, self._ledger)


class Reservation:
    """What one request has taken from its key's account."""

    def __init__(self, account: Account, ledger: Ledger | None) -> None:
        self.account = account
        self._ledger = ledger
        self._prompt_tokens = self._reserved = self._spent = 0
        self._step = RESERVED_TOKENS

    async def reserve(self, prompt: int | None = None, choices: int = 0, max_tokens: int | None = None) -> None:
        """Takes the request's share, where `prompt` estimates its tokens. Without that, it takes no tokens.

        A large `max_tokens` counts as none. Agents send tens of thousands as a matter of course, and use a few hundred.
        """
        demands = {"requests": Demand(1, 1)}
        if prompt is not None:
            self._prompt_tokens, self._step = prompt, choices * RESERVED_TOKENS
            budget = max_tokens if max_tokens and max_tokens <= RESERVED_TOKENS else None
            needed = prompt + choices * (budget or 1)
            for kind, bucket in self.account.buckets.items():
                if kind in TOKEN_KINDS and needed > bucket.limit:
                    raise RateLimitError(
                        f"Request too large for the key {self.account.name!r} on {_UNITS[kind]}: Limit {bucket.limit}, "
                        f"Requested {needed}. Shorten the prompt, or lower max_tokens or n.",
                        "tokens",
                    )
            demands |= dict.fromkeys(TOKEN_KINDS, Demand(needed, needed if budget else prompt + self._step))
        taken = await self._ledger.take(self.account, demands) if self._ledger else self.account.take(demands)
        if not taken:
            raise self._refusal(demands)
        self._reserved = demands["tokens"].taken if "tokens" in demands else 0

    def spend(self, tokens: int) -> None:
        self._spent += tokens
        if self._spent > self._reserved:
            self._adjust_to(self._spent + self._step)

    def settle(self, *, refused: bool) -> None:
        """Settles the count. A prompt that no backend has counted is estimated, as when a client left in a prefill."""
        self._adjust_to(self._spent or (0 if refused else self._prompt_tokens))

    def _adjust_to(self, tokens: int) -> None:
        more, self._reserved = tokens - self._reserved, tokens
        if more:
            for kind in TOKEN_KINDS:
                self.account.add(kind, more)
            if self._ledger:
                self._ledger.report(self.account)

    def _refusal(self, demands: Demands) -> RateLimitError:
        waits = self.account.waits(demands)
        kind = max(waits, key=waits.__getitem__)
        bucket, seconds = self.account.buckets[kind], max(waits[kind], 0.001)
        return RateLimitError(
            f"Rate limit reached for the key {self.account.name!r} on {_UNITS[kind]}: Limit {bucket.limit}, "
            f"Used {math.ceil(bucket.used)}, Requested {demands[kind].needed}. "
            f"Please try again in {duration(seconds)}.",
            "tokens" if kind == DAILY else kind,
            seconds,
        )
