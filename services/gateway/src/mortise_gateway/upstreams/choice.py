"""Generates one choice on an upstream: weaker tactics while it refuses, and complaints while its output is invalid."""

import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from dataclasses import replace

from mortise_common.errors import ConstraintUnsatisfiedError
from mortise_gateway import limits
from mortise_gateway.events import Batch, Call, Content, Finished, FinishReason, Started, Tally
from mortise_gateway.request import Message, Request, Tooling
from mortise_gateway.upstreams.attempt import Attempt, InvalidOutputError
from mortise_gateway.upstreams.bodies import Bodies
from mortise_gateway.upstreams.client import RefusedError, UpstreamClient
from mortise_gateway.upstreams.deltas import Usage
from mortise_gateway.upstreams.tactics import Tactic
from mortise_gateway.validators import Validators

log = logging.getLogger(__name__)


class UpstreamChoice:
    def __init__(
        self,
        client: UpstreamClient,
        bodies: Bodies,
        tactics_for: Callable[[Request], Iterator[Tactic]],
        validators: Validators,
    ) -> None:
        self._client = client
        self._bodies = bodies
        self._tactics_for = tactics_for
        self._validators = validators
        self._index = bodies.choice
        self._tally = Tally()
        self._started = False
        self._text_sent = False

    async def batches(self) -> AsyncGenerator[Batch]:
        tactics = self._tactics_for(self._bodies.request)
        tactic, corrections = next(tactics), list[Message]()
        while True:
            attempt, held = Attempt(self._bodies.request, tactic, self._bodies.form, self._index), Batch()
            try:
                async with aclosing(self._read(attempt, tactic, corrections, held)) as batches:
                    async for batch in batches:
                        yield batch
                held += await attempt.judge(self._validators)
            except RefusedError:
                if not (weaker := next(tactics, None)):
                    raise
                # Without its words, which may quote the prompt.
                log.info("the upstream refused %s, so %s is tried", tactic.means, weaker.means)
                tactic = weaker
            except InvalidOutputError as error:
                corrections = self._corrections(attempt, error)
            else:
                if not attempt.declined:
                    break
                self._bodies = replace(self._bodies, request=replace(self._bodies.request, tooling=Tooling()))
                tactic = next(tactics := self._tactics_for(self._bodies.request))
        yield self._release(self._ending(attempt, tactic, held))

    async def _read(
        self, attempt: Attempt, tactic: Tactic, corrections: list[Message], held: Batch
    ) -> AsyncGenerator[Batch]:
        """Free text goes out as it comes, the first time. All else waits in `held`, as it may be asked for again."""
        request, tries = self._bodies.request, self._tally.regenerations
        live = request.stream and not (request.answer or request.tooling.required or tries)
        body = self._bodies.write(tactic, corrections, tries, stream=live)
        usage = Usage()
        async with aclosing(self._client.generate(self._bodies.path, body)) as messages:
            async for message in messages:
                usage = message.usage or usage
                events = [event for piece in message.choices[:1] for event in attempt.add(piece)]
                if not live:
                    held += events
                elif events or self._started:
                    yield self._release(events)
                if attempt.stop or attempt.declined:
                    break
        self._count(usage)

    def _corrections(self, attempt: Attempt, error: InvalidOutputError) -> list[Message]:
        """Only the last mistake is shown, so that the prompt does not grow with each."""
        self._tally.regenerations += 1
        if self._tally.regenerations == limits.ATTEMPTS_AT_A_VALUE:
            message = f"{error} (after {limits.ATTEMPTS_AT_A_VALUE} attempts)"
            raise ConstraintUnsatisfiedError(message, error.param) from error
        complaint = f"That reply is not valid: {error.cause}\nWrite it again, corrected, with no apology."
        return [Message("assistant", attempt.said or "(nothing)"), Message("user", complaint)]

    def _ending(self, attempt: Attempt, tactic: Tactic, events: Batch) -> Batch:
        called = any(isinstance(event, Call) for event in events)
        if called and self._text_sent and self._tally.regenerations:
            events = [event for event in events if not isinstance(event, Content)]  # it has been said once
        if tactic.means:
            self._tally.means = tactic.means
            self._tally.tier = "upstream" if tactic.means == "enforcement" else "validated"
        reason: FinishReason = "length" if attempt.cut else "tool_calls" if called else "stop"
        return [*events, Finished(self._index, reason, self._tally, attempt.stop)]

    def _release(self, events: Batch) -> Batch:
        """A reply starts with its first output, so that until then a failure is a status, and may fall back."""
        opening: Batch = [] if self._started else [Started(self._index)]
        self._started = True
        self._text_sent |= any(isinstance(event, Content) for event in events)
        return opening + events

    def _count(self, usage: Usage) -> None:
        self._bodies.request.spend(usage.prompt_tokens + usage.completion_tokens)
        tally = self._tally
        tally.resent_tokens += usage.prompt_tokens
        tally.cached_tokens += usage.prompt_tokens_details.cached_tokens
        tally.completion_tokens += usage.completion_tokens
        tally.reasoning_tokens += usage.completion_tokens_details.reasoning_tokens
