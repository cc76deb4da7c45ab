"""Generates one choice: the thinking, then attempts until one is valid."""

import asyncio
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from mortise_common.errors import ConstraintUnsatisfiedError
from mortise_gateway.backends.workers.attempt import Attempt, RewindError, Sent
from mortise_gateway.backends.workers.choice_calls import ChoiceCalls
from mortise_gateway.backends.workers.choice_drafts import DRAFT_TOKENS, option_in, request_for
from mortise_gateway.backends.workers.declines import leans_to_decline
from mortise_gateway.backends.workers.echo import echo_of
from mortise_gateway.backends.workers.overruling.cut_numbers import settle_cut_number
from mortise_gateway.backends.workers.overruling.referee import Referee, Witness
from mortise_gateway.backends.workers.overruling.splices import Splicer
from mortise_gateway.backends.workers.overruling.watch import DisputeError
from mortise_gateway.backends.workers.plan import Plan, Planner
from mortise_gateway.backends.workers.pool import Pool
from mortise_gateway.backends.workers.reasoning import Thought, thinking_budget
from mortise_gateway.backends.workers.steering import BANNED
from mortise_gateway.backends.workers.transcript import Resumption, Step, Transcript, certain_step, steps_of
from mortise_gateway.core.background import in_thread_if
from mortise_gateway.core.events import Batch, Reasoning, Token
from mortise_gateway.core.request import Conversation
from mortise_gateway.generation.overruling.overrule_log import OverruleLog
from mortise_gateway.prompts.thoughts import Thinking, ThoughtStyle
from mortise_grammar.constraint import Json
from mortise_proto.v2 import worker_pb2 as wire

_FIRST_TOKENS = 4
# Replaying a long reply would otherwise stall other requests.
_STEPS_AT_A_TIME = 256


_Result = TypeVar("_Result")


class Once(Generic[_Result]):
    """Lets the first choice that needs a result compute it, while the others wait."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._result: _Result | None = None

    async def get(self, compute: Callable[[], Awaitable[_Result]]) -> _Result:
        async with self._lock:
            if self._result is None:
                self._result = await compute()
            return self._result


@dataclass(frozen=True)
class PlannedPrompt:
    """A prompt's plan, and the results that are the same for all of its choices."""

    plan: Plan
    echo: Once[tuple[Token, ...]] = field(default_factory=Once)
    declines_tools: Once[bool] = field(default_factory=Once)


class WorkerChoice:
    """Yields the events of each worker message together, so that they can be sent together."""

    def __init__(self, prompt: PlannedPrompt, planner: Planner, pool: Pool, index: int) -> None:
        self._shared = prompt
        self._planner = planner
        self._model = planner.model
        self._index = index
        self._calls = ChoiceCalls(prompt.plan, planner, pool, index)
        self._tally = self._calls.tally
        self._thought: list[int] = []
        self._overrules = OverruleLog(index, prompt.plan.request.options.on_overrule)
        self._witness = Witness(self._calls.write_freely, self._remind, prompt.plan.prompt.texts)
        self._referee = Referee(self._overrules, self._witness)

    async def batches(self) -> AsyncGenerator[Batch]:
        if self._plan.request.echo:
            yield self._calls.start(echo=await self._shared.echo.get(self._echo))

        if (style := self._model.thought_style) and self._plan.thinking is not Thinking.NEVER:
            think = self._forestall if self._plan.thinking is Thinking.UNWANTED else self._think
            async with aclosing(think(style)) as batches:
                async for batch in batches:
                    yield batch
        self._calls.lead += self._thought + self._plan.header

        if self._may_doubt_tools():
            yield await self._weigh_tools()

        resumption, sent = Resumption(), None
        if options := self._options_to_draft():
            started, resumption = await self._draft(options)
            yield started
        while True:
            attempt = await self._attempt_from(resumption.kept, sent)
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

        answer = self._plan.request.answer
        if answer and not isinstance(answer.node, Json) and not (attempt.calls or attempt.cut):
            await settle_cut_number(attempt.transcript, answer.origin, self._overrules, self._witness)
        yield self._ending(attempt)

    @property
    def _plan(self) -> Plan:
        return self._calls.plan

    @property
    def _budget(self) -> int:
        return self._plan.max_tokens - len(self._thought)

    async def _resume(self, attempt: Attempt, interruption: RewindError | DisputeError) -> Resumption:
        """Decides how the reply goes on after an attempt that was stopped, or raises if it cannot."""
        if isinstance(interruption, DisputeError):
            assert self._plan.artifact
            grammar, sent = self._plan.artifact.compiled.grammar_text, attempt.sent.end if attempt.sent else 0
            splicer = Splicer(interruption, attempt.transcript, self._model.vocabulary, grammar, sent, self._budget)
            return await self._referee.settle(interruption, splicer)
        if interruption.fault:
            position = len(interruption.resumption.kept)
            self._calls.progress.count_failure(interruption.fault, position)
            self._overrules.forget_from(position)
        return interruption.resumption

    async def _start_over(self, attempt: Attempt) -> None:
        """Changes the plan after an attempt that came to a dead end."""
        self._overrules.clear()
        if attempt.dead_end == "repeated":
            self._calls.switch_to(await self._planner.plan_nudge(self._plan))
        else:
            await self._decline_tools()

    def _ending(self, attempt: Attempt) -> Batch:
        was_constrained = self._plan.artifact and (self._plan.request.answer or attempt.calls)
        if self._calls.watched or self._overrules.overruled or not was_constrained:
            self._tally.overruled = self._overrules.overruled
        self._tally.completion_tokens += len(attempt.transcript.steps)
        self._tally.short_of_context = len(attempt.transcript.steps) + len(self._thought) < (
            self._plan.request.max_tokens or math.inf
        )
        self._tally.forced_tokens = sum(step.forced for step in attempt.transcript.steps)
        finished = self._calls.progress.finish(cut=attempt.cut, called=attempt.calls > 0, stop=attempt.stop or None)
        return [*attempt.take_events(), finished]

    async def _echo(self) -> tuple[Token, ...]:
        request = self._calls.request(1, self._plan.request.top_logprobs)
        return await echo_of(request, self._model.vocabulary.token_bytes, self._calls.whole_reply)

    async def _think(self, style: ThoughtStyle) -> AsyncGenerator[Batch]:
        thought = Thought(self._model, style, self._plan.thinking)
        shortest_answer = self._plan.artifact.compiled.shortest_reply_tokens if self._plan.artifact else 0
        allowed = min(thinking_budget(self._plan.request, self._budget), self._budget - shortest_answer)
        if (budget := allowed - len(thought.ending)) > 0:
            async with self._calls.generate(self._calls.request(budget)) as responses:
                async for response in responses:
                    text = "".join(thought.add(step) for step in steps_of(response) if not thought.done)
                    text = text.replace(self._plan.joiner, "")
                    yield [*self._calls.account_for(response), *([Reasoning(self._index, text)] if text else [])]
                    if thought.done:
                        break
        self._thought = thought.tokens()
        self._tally.completion_tokens = self._tally.reasoning_tokens = min(len(self._thought), self._plan.max_tokens)

    async def _forestall(self, style: ThoughtStyle) -> AsyncGenerator[Batch]:
        """Gives the model an empty thought, but only if it would begin one."""
        thought = Thought(self._model, style, self._plan.thinking)
        async with self._calls.generate(self._calls.request(len(self._model.empty_thought))) as responses:
            async for response in responses:
                for step in steps_of(response):
                    thought.add(step)
                yield self._calls.account_for(response)
                if thought.opened or thought.done:
                    break
        if thought.opened:
            self._calls.lead += self._model.empty_thought

    def _may_doubt_tools(self) -> bool:
        """Says whether to weigh the tools. After a tool's result, a model's doubt says nothing of them."""
        tooling, prompt = self._plan.request.tooling, self._plan.prompt
        can_be_weighed = bool(self._model.tool_format.decline_threshold and tooling.callable)
        is_asked = isinstance(prompt, Conversation) and prompt.messages[-1].role == "user"
        return can_be_weighed and is_asked and not tooling.required

    async def _weigh_tools(self) -> Batch:
        """Declines the tools if the model is likely enough to. A small one leans to a call even where none fits."""
        events = Batch()

        async def leans() -> bool:
            first = await self._calls.whole_reply(self._calls.request(1, _FIRST_TOKENS))
            events.extend(event for response in first for event in self._calls.account_for(response))
            odds = [each for response in first for each in response.logprobs]
            return bool(odds) and await leans_to_decline(self._model, odds[0], self._calls.write_freely)

        # After thinking, each choice has a prompt of its own.
        if await (leans() if self._thought else self._shared.declines_tools.get(leans)):
            await self._decline_tools()
        return events

    def _options_to_draft(self) -> list[str]:
        """Returns the options of a choice, if the model is to answer freely first. A client's biases rule that out."""
        request = self._plan.request
        is_steered = self._plan.steering.biases or request.bad_words or request.tooling.callable
        begins_a_turn = isinstance(self._plan.prompt, Conversation) and not request.continue_final_message
        if not (request.answer and request.options.draft_choice and begins_a_turn) or is_steered:
            return []
        return options if len(options := request.answer.options) > 1 else []

    async def _draft(self, options: list[str]) -> tuple[Batch, Resumption]:
        """Has the model answer freely. The reply is then the option that it gave, or else it is asked for one."""
        responses = await self._calls.whole_reply(self._calls.request(DRAFT_TOKENS))
        started = [event for response in responses for event in self._calls.account_for(response)]
        tokens = [token for response in responses for token in response.tokens]
        self._tally.completion_tokens += len(tokens)
        draft, whole = Transcript(self._model).spell(tokens), responses[-1].finish.reason == wire.FINISH_REASON_STOP
        request = self._plan.request
        option = await in_thread_if(request.large, lambda: option_in(draft, options, whole=whole))
        # Logprobs are to show the odds between the options, which one that we write would hide.
        if option is not None and request.top_logprobs is None:
            spliced = self._model.vocabulary.encode(self._plan.expectation.before_answer + option)
            if len(spliced) < self._budget and Transcript(self._model).spell(spliced).endswith(option):
                return started, Resumption(spliced=spliced)
        if draft.strip() and draft not in options:
            written = len(self._thought) + DRAFT_TOKENS
            if plan := await self._planner.plan_follow_up(self._plan, draft.strip(), request_for(options), written):
                self._calls.switch_to(plan)
        return started, Resumption()

    async def _decline_tools(self) -> None:
        self._tally.tools_declined = True
        self._calls.switch_to(await self._planner.plan_answer(self._plan))

    async def _attempt_from(self, kept: Sequence[Step], sent: Sent | None) -> Attempt:
        """Begins an attempt by replaying the steps that are kept."""
        attempt = Attempt(self._plan, self._model, self._index, self._overrules, sent)
        for count, step in enumerate(kept, 1):
            await attempt.add(step._replace(refusal=None))
            if count % _STEPS_AT_A_TIME == 0:
                await asyncio.sleep(0)
        attempt.take_events()  # the client has had these
        return attempt

    async def _remind(self, note: str, written: int) -> bool:
        if plan := await self._planner.plan_reminder(self._plan, note, len(self._thought) + written):
            self._calls.switch_to(plan)
        return plan is not None

    async def _write(self, attempt: Attempt, resumption: Resumption) -> AsyncGenerator[Batch]:
        """Has the workers write until the attempt ends, meets a stop string or comes to a dead end."""
        for token in resumption.spliced:
            await attempt.add(certain_step(token, self._plan.request.top_logprobs))
        cut, steering, transcript = True, self._plan.steering, attempt.transcript
        begun = len(transcript.steps)
        for end, bans in steering.stretches(begun, self._budget, resumption.avoid):
            async with self._calls.generate(self._attempt_request(attempt, end, bans)) as responses:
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

    def _attempt_request(self, attempt: Attempt, max_tokens: int, bans: Mapping[int, float]) -> wire.GenerateRequest:
        request = self._calls.request(max_tokens, self._plan.request.top_logprobs)
        request.sampling.logit_bias.update(bans)
        answer = self._plan.request.answer
        if isinstance(self._plan.prompt, Conversation) and not (answer and answer.tagged):
            # A model that was cut short in its thinking would carry on, and close the block again in the answer.
            banned = self._model.banned_tokens(with_tools=bool(self._plan.expectation.tools))
            request.sampling.logit_bias.update(dict.fromkeys(banned, BANNED))
        request.generated_tokens.extend(step.token for step in attempt.transcript.steps)
        if artifact := self._plan.artifact:
            compiled = artifact.compiled
            request.grammar.CopyFrom(
                wire.Grammar(
                    key=compiled.key,
                    text=compiled.grammar_text,
                    indexed=compiled.indexed,
                    close_on_budget=self._plan.closes and max_tokens == self._budget,
                    watch=self._plan.holds_json,
                )
            )
        return request
