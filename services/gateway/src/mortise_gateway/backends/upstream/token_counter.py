"""Counts the tokens of every request to an upstream, and estimates those that the upstream does not report."""

import math
import time

from mortise_gateway.backends.upstream.deltas import Completion, ReportedUsage
from mortise_gateway.core.context import Meter
from mortise_gateway.core.events import Tally
from mortise_gateway.core.request import Request
from mortise_gateway.generation.estimates import RESERVED_TOKENS, tokens_in

# What an upstream is taken to write while we see nothing of it.
_TOKENS_PER_SECOND = 50


class TokenCounter:
    """Counts for one choice, whose requests come one after another."""

    def __init__(self, request: Request, meter: Meter, tally: Tally, *, shows_cached: bool) -> None:
        self._request = request
        self._meter = meter
        self._tally = tally
        self._shows_cached = shows_cached
        self.begin(0)

    def begin(self, prompt_tokens: int) -> None:
        self._prompt = prompt_tokens
        self._usage = ReportedUsage()
        self._bytes = self._pieces = 0
        self._spent = 0, 0
        self._finished = False
        self._heard_at = time.monotonic()

    def add(self, message: Completion) -> None:
        """Charges a stream as it comes, so that a long one holds its key's other requests back."""
        self._usage, self._heard_at = message.usage or self._usage, time.monotonic()
        for piece in message.choices[:1]:
            calls = (call.function.name + call.function.arguments for call in piece.delta.tool_calls)
            size = len("".join([piece.text, piece.reasoning, piece.delta.refusal, *calls]).encode())
            if size:
                self._bytes += size
                self._pieces += 1
            self._finished |= bool(piece.finish_reason)
        self._spend_up_to(self._prompt, self._written)

    def needs_no_more(self) -> None:
        """Notes that the reply has all it is going to use, so that hanging up does not count as abandoning it."""
        self._finished = True

    def end(self, *, hung_up: bool) -> None:
        """Settles the request. If we hung up on it, the upstream has written more than has come here."""
        usage, tally = self._usage, self._tally
        prompt, completion = max(usage.prompt_tokens, 0) or self._prompt, max(usage.completion_tokens, 0)
        if hung_up and not self._finished:
            unseen = math.ceil(_TOKENS_PER_SECOND * (time.monotonic() - self._heard_at))
            likely = max(self._written + unseen, RESERVED_TOKENS)
            completion = max(completion, min(likely, self._request.max_tokens or likely))
        elif not (self._finished and completion):
            completion = max(completion, self._written)
        self._spend_up_to(prompt, completion)
        tally.resent_tokens += prompt
        tally.completion_tokens += completion
        tally.reasoning_tokens += usage.completion_tokens_details.reasoning_tokens
        if self._shows_cached:
            tally.cached_tokens += usage.prompt_tokens_details.cached_tokens
            self._meter.spend(cached=max(usage.prompt_tokens_details.cached_tokens, 0))

    @property
    def _written(self) -> int:
        """Estimates the tokens that have come. Each chunk of a stream is at least one."""
        estimate = max(tokens_in(self._bytes), self._pieces)
        return min(estimate, self._request.max_tokens or estimate)

    def _spend_up_to(self, prompt: int, completion: int) -> None:
        self._meter.spend(prompt=prompt - self._spent[0], completion=completion - self._spent[1])
        self._spent = prompt, completion
