"""Generates one choice on an upstream. A refusal leads to a weaker strategy, and invalid output to a complaint."""

import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from mortise_common.errors import ConstraintUnsatisfiedError, ContextLengthError
from mortise_gateway.backends.upstream.candidate import Candidate
from mortise_gateway.backends.upstream.client import RefusedError, UpstreamClient
from mortise_gateway.backends.upstream.numbers import NumberReferee
from mortise_gateway.backends.upstream.parameters import dispensable, ignored_by
from mortise_gateway.backends.upstream.request_builder import RequestBuilder
from mortise_gateway.backends.upstream.strategies import Strategy
from mortise_gateway.backends.upstream.token_counter import TokenCounter
from mortise_gateway.core.background import in_thread_if
from mortise_gateway.core.events import Batch, Call, Content, Tally
from mortise_gateway.core.request import Message, Request, Tooling
from mortise_gateway.core.scanner import LONG_CHARACTERS
from mortise_gateway.generation.attempts import Progress
from mortise_gateway.generation.checks import Checks, InvalidOutputError
from mortise_gateway.generation.overruling.overrule_log import OverruleLog
from mortise_gateway.tool_formats.notations import to_json
from mortise_grammar.constraint import Json

log = logging.getLogger(__name__)


class UpstreamChoice:
    def __init__(self, client: UpstreamClient, builder: RequestBuilder, request: Request, checks: Checks) -> None:
        self.tally = Tally(ignored=ignored_by(builder.planner.provider, request))
        self._client = client
        self._builder = builder
        self._request = request
        self._checks = checks
        self._progress = Progress(builder.choice, self.tally)
        self._overrules = OverruleLog(builder.choice, request.options.on_overrule)
        self._referee = NumberReferee(self._overrules, builder.prompt, self._progress)
        # In a cache that all keys share, the count would tell one key what another has sent.
        own_cache = builder.planner.features.salts or not builder.cache_salt
        self._counter = TokenCounter(request, checks.context.meter, self.tally, shows_cached=own_cache)
        self._strategies: Iterator[Strategy] = iter(())
        # The field and the message of the model's last mistake, and the turns that complain of it.
        self._last_fault: tuple[str | None, str] | None = None
        self._corrections: list[Message] = []
        # What a stream would have sent by now. A buffered reply keeps it, so that the two are the same.
        self._said: Batch = []
        self._said_text: list[str] = []

    async def batches(self) -> AsyncGenerator[Batch]:
        tool_format, strategy = self._builder.planner.tool_format, await self._strongest_strategy()
        while True:
            candidate, held = Candidate(self._request, strategy, tool_format, self._progress.choice), Batch()
            try:
                async with aclosing(self._read(candidate, strategy, held)) as batches:
                    async for batch in batches:
                        yield batch
                held += await candidate.judge(self._checks, self._referee)
            except (RefusedError, ContextLengthError) as refusal:
                if isinstance(refusal, RefusedError) and (plainer := await self._after_refusal(refusal, strategy)):
                    strategy = plainer
                elif self._last_fault:
                    # The client's own request was taken, so a 400 would blame it for what we have added.
                    origin, fault = self._last_fault
                    raise ConstraintUnsatisfiedError(f"{fault}, and asking again failed. {refusal}", origin) from None
                else:
                    raise
            except InvalidOutputError as error:
                self._progress.count_failure(error)
                self._last_fault = error.param, str(error)
                self._corrections = self._complaint(candidate, strategy, error)
            else:
                if not candidate.declined:
                    break
                self.tally.tools_declined = True
                self._request = replace(self._request, tooling=Tooling())
                strategy = await self._strongest_strategy()
        yield self._ending(candidate, strategy, held)

    async def _strongest_strategy(self) -> Strategy:
        self._strategies = self._builder.planner.for_prompt(self._request, self._builder.prompt)
        return await in_thread_if(self._request.large, lambda: next(self._strategies))

    async def _after_refusal(self, refusal: RefusedError, strategy: Strategy) -> Strategy | None:
        """Finds a plainer way to ask: without what the refusal names, by a weaker means, or without all that can go.

        The log has none of the refusal's words, as they may quote the prompt.
        """
        provider = self._builder.planner.provider
        if named := dispensable(provider, self._request, named_in=refusal.complaint):
            self._leave_out(named)
            return strategy
        if weaker := await in_thread_if(self._request.large, lambda: next(self._strategies, None)):
            log.info("the upstream refused %s, so %s is tried", strategy.means, weaker.means)
            return weaker
        if rest := dispensable(provider, self._request):
            self._leave_out(rest)
            return await self._strongest_strategy()
        return None

    def _leave_out(self, fields: list[str]) -> None:
        log.info("the upstream refused a request, so it is sent without %s", ", ".join(fields))
        self._builder = self._builder.without(fields)
        self.tally.ignored = ignored_by(self._builder.planner.provider, self._request)

    async def _read(self, candidate: Candidate, strategy: Strategy, held: Batch) -> AsyncGenerator[Batch]:
        """Makes one request. Free text goes out as it comes, the first time, and all else waits in `held`.

        A choice starts with its first output, so that until then a failure is a status, and may fall back.
        """
        request, failures = self._request, self.tally.regenerations
        is_final = not (request.answer or request.tooling.required or failures)
        live = request.stream and is_final
        write = partial(self._builder.write, request, strategy, self._corrections, failures, stream=live)
        body = await in_thread_if(request.large, write)
        async with aclosing(self._client.generate(self._builder.path, body, self._counter)) as completions:
            async for completion in completions:
                events = Batch()
                for piece in completion.choices[:1]:
                    events = await in_thread_if(len(piece.text) > LONG_CHARACTERS, partial(candidate.add, piece))
                if is_final and request.tooling.callable:
                    self._said_text += (event.text for event in events if isinstance(event, Content))
                if not live:
                    (self._said if is_final else held).extend(events)
                elif events or self._progress.started:
                    yield self._progress.start() + events
                if candidate.stop or candidate.declined:
                    self._counter.needs_no_more()
                    break

    def _complaint(self, candidate: Candidate, strategy: Strategy, fault: InvalidOutputError) -> list[Message]:
        """Words the turns that ask again. Only the last mistake is shown, so that the prompt does not grow."""
        complaint = f"That reply is not valid: {fault.cause}\n"
        answer = self._request.answer
        if answer and isinstance(answer.node, Json) and fault.param == answer.origin and not strategy.wrapped:
            # Its description in words leaves out rules that no mask holds here.
            complaint += f"It must fit this schema: {to_json(answer.node.schema)}\n"
        complaint += "Write it again, corrected, with no apology."
        return [Message("assistant", (candidate.said or "(nothing)",)), Message("user", (complaint,))]

    def _ending(self, candidate: Candidate, strategy: Strategy, events: Batch) -> Batch:
        called = any(isinstance(event, Call) for event in events)
        if self.tally.regenerations and (said := "".join(self._said_text)):
            events = _after(said, events, called=called)
        if self._request.top_logprobs is not None and candidate.said and not candidate.has_logprobs:
            self.tally.ignored += ("logprobs",)
        if strategy.means:
            self.tally.means = strategy.means
            self.tally.tier = strategy.tier
        # An empty list would claim too much: the upstream's own mask may have overruled what is not a number.
        self.tally.overruled = self._overrules.overruled or None
        finished = self._progress.finish(cut=candidate.cut, called=called, stop=candidate.stop)
        return [*self._progress.start(), *self._said, *events, finished]


def _after(said: str, events: Batch, *, called: bool) -> Batch:
    """Joins a later attempt to the text of the first, which cannot be taken back.

    Its own text is dropped if it only leads up to the calls again. Otherwise it says why there is no call.
    """
    texts = [event for event in events if isinstance(event, Content)]
    if called or not texts or "".join(event.text for event in texts).strip() == said.strip():
        return [event for event in events if not isinstance(event, Content)]
    gap = "" if said[-1].isspace() or texts[0].text[:1].isspace() else "\n\n"
    return [replace(event, text=gap + texts[0].text) if event is texts[0] else event for event in events]
