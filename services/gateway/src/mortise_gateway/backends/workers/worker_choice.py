"""Generates one choice on workers: the steps that come before its answer, and then attempts until one is valid."""

import asyncio
import math
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from mortise_common.errors import ConstraintUnsatisfiedError
from mortise_gateway.backends.workers.attempt import Attempt
from mortise_gateway.backends.workers.choice_calls import ChoiceCalls
from mortise_gateway.backends.workers.choice_drafts import draft_choice, options_to_draft
from mortise_gateway.backends.workers.declines import may_doubt_tools, weigh_tools
from mortise_gateway.backends.workers.echo import echo_of
from mortise_gateway.backends.workers.open_value import RewindError, Sent
from mortise_gateway.backends.workers.overruling.cut_numbers import settle_cut_number
from mortise_gateway.backends.workers.overruling.referee import Referee
from mortise_gateway.backends.workers.overruling.splices import Splicer
from mortise_gateway.backends.workers.overruling.watch import DisputeError
from mortise_gateway.backends.workers.plan import Plan, Planner
from mortise_gateway.backends.workers.pool import Pool
from mortise_gateway.backends.workers.reasoning import forestall_thinking, think
from mortise_gateway.backends.workers.steering import BANNED
from mortise_gateway.backends.workers.transcript import Resumption, Step, certain_step, steps_of
from mortise_gateway.core.background import Once
from mortise_gateway.core.events import Batch, Token
from mortise_gateway.core.request import Conversation
from mortise_gateway.generation.overruling.overrule_log import OverruleLog
from mortise_gateway.prompts.thoughts import Thinking
from mortise_grammar.constraint import Json
from mortise_proto.v2 import worker_pb2 as wire

# Replaying a long reply would otherwise stall other requests.
_STEPS_AT_A_TIME = 256


@dataclass(frozen=True)
class PlannedPrompt:
    """A prompt's plan, and the results that are the same for all of its choices."""

    plan: Plan
    echo: Once[tuple[Token, ...]] = field(default_factory=Once)
    declines_tools: Once[bool] = field(default_factory=Once)


class WorkerChoice:
    def __init__(self, prompt: PlannedPrompt, planner: Planner, pool: Pool, index: int) -> None:
        self._shared = prompt
        self._model = planner.model
        self._calls = ChoiceCalls(prompt.plan, planner, pool, index)
        self._tally = self._calls.tally
        self._overrules = OverruleLog(index, prompt.plan.request.options.on_overrule)
        self._referee = Referee(self._overrules, self._calls)

    async def batches(self) -> AsyncGenerator[Batch]:
        """Yields the events of each worker message together, so that they can be sent together.

        Most requests need none of the steps before the loop, and go through the loop once.
        """
        calls = self._calls
        if self._plan.request.echo:
            yield calls.start(echo=await self._shared.echo.get(lambda: echo_of(calls)))
        if (style := self._model.thought_style) and self._plan.thinking is not Thinking.NEVER:
            run = forestall_thinking if self._plan.thinking is Thinking.UNWANTED else think
            async with aclosing(run(calls, style)) as batches:
                async for batch in batches:
                    yield batch
        calls.lead += self._plan.header
        if may_doubt_tools(self._plan):
            yield await weigh_tools(calls, self._shared.declines_tools)
        resumption, sent = Resumption(), None
        if options := options_to_draft(self._plan):
            started, resumption = await draft_choice(calls, options)
            yield started

        while True:
            attempt = await self._replay(resumption.kept, sent)
            try:
                async with aclosing(self._write(attempt, resumption)) as batches:
                    async for batch in batches:
                        yield batch
            except (RewindError, DisputeError) as interruption:
                yield attempt.take_events()  # such as the calls before an invalid one
                resumption, sent = await self._resume(attempt, interruption), attempt.sent
            except ConstraintUnsatisfiedError as error:
                # A worker that cannot follow a grammar does not know which field it came from.
                error.param = error.param or attempt.origin
                raise
            else:
                if not attempt.dead_end:
                    break
                yield attempt.take_events()
                resumption, sent = Resumption(), None
                await self._start_over(attempt)
            self._tally.completion_tokens += len(attempt.transcript.steps) - len(resumption.kept)
        yield await self._ending(attempt)

    @property
    def _plan(self) -> Plan:
        return self._calls.plan

    async def _replay(self, kept: Sequence[Step], sent: Sent | None) -> Attempt:
        """Begins an attempt with the steps that are kept of the last one."""
        attempt = Attempt(self._plan, self._model, self._calls.index, self._overrules, sent)
        for count, step in enumerate(kept, 1):
            await attempt.add(step._replace(refusal=None))
            if count % _STEPS_AT_A_TIME == 0:
                await asyncio.sleep(0)
        attempt.take_events()  # the client has had these
        return attempt

    async def _write(self, attempt: Attempt, resumption: Resumption) -> AsyncGenerator[Batch]:
        """Has the workers write until the attempt ends, meets a stop string or comes to a dead end."""
        for token in resumption.spliced:
            await attempt.add(certain_step(token, self._plan.request.top_logprobs))
        cut, steering, transcript = True, self._plan.steering, attempt.transcript
        begun = len(transcript.steps)
        for end, bans in steering.stretches(begun, self._calls.budget, resumption.avoid):
            async with self._calls.generate(self._request(attempt, end, bans)) as responses:
                async for response in responses:
                    if started := self._calls.account_for(response):
                        yield started
                    for step in steps_of(response):
                        tried = resumption.avoid if len(transcript.steps) == begun else ()
                        if step.token not in tried and steering.ends_a_bad_word(transcript, step):
                            self._tally.completion_tokens += 1  # the token that is dropped
                            raise RewindError(Resumption(transcript.steps, avoid=[*tried, step.token]))
                        await attempt.add(step)
                        if attempt.stop is not None or attempt.dead_end:
                            return
                    if response.HasField("finish"):
                        cut = response.finish.reason == wire.FINISH_REASON_LENGTH
                        self._tally.closed_early = response.finish.closed_early
                    else:
                        yield attempt.take_events()
            if not cut:
                break
        await attempt.end(cut=cut)

    def _request(self, attempt: Attempt, max_tokens: int, bans: Mapping[int, float]) -> wire.GenerateRequest:
        """Builds the request that goes on from the attempt's tokens, under the plan's grammar."""
        plan, answer = self._plan, self._plan.request.answer
        request = self._calls.request(max_tokens, plan.request.top_logprobs)
        request.generated_tokens.extend(step.token for step in attempt.transcript.steps)
        request.sampling.logit_bias.update(bans)
        if isinstance(plan.prompt, Conversation) and not (answer and answer.tagged):
            # A model that was cut short in its thinking would carry on, and close the block again in the answer.
            banned = self._model.banned_tokens(with_tools=bool(plan.expectation.tools))
            request.sampling.logit_bias.update(dict.fromkeys(banned, BANNED))
        if plan.artifact:
            grammar, compiled = request.grammar, plan.artifact.compiled
            grammar.text.CopyFrom(compiled.grammar_text)
            grammar.key, grammar.indexed = compiled.key, compiled.indexed
            grammar.close_on_budget = plan.closes and max_tokens == self._calls.budget
            grammar.watch = plan.holds_json
        return request

    async def _resume(self, attempt: Attempt, interruption: RewindError | DisputeError) -> Resumption:
        """Decides how the reply goes on after an attempt that was stopped, or raises if it cannot."""
        if isinstance(interruption, DisputeError):
            assert self._plan.artifact
            grammar, budget = self._plan.artifact.compiled.grammar_text, self._calls.budget
            sent = attempt.sent.end if attempt.sent else 0
            splicer = Splicer(interruption, attempt.transcript, self._model.vocabulary, grammar, sent, budget)
            return await self._referee.settle(splicer)
        if interruption.fault:
            position = len(interruption.resumption.kept)
            self._calls.progress.count_failure(interruption.fault, position)
            self._overrules.forget_from(position)
        return interruption.resumption

    async def _start_over(self, attempt: Attempt) -> None:
        """Changes the plan after an attempt that came to a dead end."""
        self._overrules.clear()
        if attempt.dead_end == "repeated":
            self._calls.switch_to(await self._calls.planner.with_nudge(self._plan))
        else:
            await self._calls.decline_tools()

    async def _ending(self, attempt: Attempt) -> Batch:
        """Completes the tally from the attempt that stands, and returns the choice's last events."""
        request, tally, steps = self._plan.request, self._tally, attempt.transcript.steps
        if request.answer and not isinstance(request.answer.node, Json) and not (attempt.calls or attempt.cut):
            await settle_cut_number(attempt.transcript, request.answer.origin, self._overrules, self._calls)
        was_constrained = self._plan.artifact and (request.answer or attempt.calls)
        if self._calls.watched or self._overrules.overruled or not was_constrained:
            tally.overruled = self._overrules.overruled
        tally.completion_tokens += len(steps)
        tally.short_of_context = len(steps) + self._calls.thought_tokens < (request.max_tokens or math.inf)
        tally.forced_tokens = sum(step.forced for step in steps)
        finished = self._calls.progress.finish(cut=attempt.cut, called=attempt.calls > 0, stop=attempt.stop or None)
        return [*attempt.take_events(), finished]
