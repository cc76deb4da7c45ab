"""One step of all requests: plan, run the model, sample, deliver. Not thread-safe; `StepLoop` gives it a thread."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mortise_grammar.matchers import Matcher
from mortise_grammar.vocabulary import TokenSet
from mortise_model.budget import checked_budget
from mortise_worker.engine.chunks import PAGE_TOKENS, Chunk
from mortise_worker.engine.habits import HabitCache
from mortise_worker.engine.interfaces import LoadedRunner, QueueingSampler
from mortise_worker.engine.overlap import Overlap
from mortise_worker.engine.pages import PagePool
from mortise_worker.engine.request import GenerationError, Request, Update
from mortise_worker.engine.scheduler import Scheduler, Step
from mortise_worker.engine.sequence import Sequence
from mortise_worker.engine.speculation import with_draft

logger = logging.getLogger(__name__)


class Engine:
    def __init__(self, loaded: LoadedRunner[Any], token_set: TokenSet) -> None:
        self.runner, self.sampler, self.limits = loaded.runner, loaded.sampler, loaded.limits
        # A request that passes `check` must fit the cache by itself, or it would wait for ever.
        self.context_length = min(self.limits.context_length, self.runner.page_count * PAGE_TOKENS)
        self.scheduler = Scheduler(PagePool(self.runner.page_count, self.runner.copy_page), self.limits)
        self.steps_by_size = Counter[int]()
        self.busy_seconds = 0.0
        self._token_set = token_set
        self._habits = HabitCache()
        self._out_of_memory = loaded.out_of_memory
        self._overlap: Overlap[Any] | None = None
        if isinstance(self.sampler, QueueingSampler):
            self._overlap = Overlap(self.runner, self.sampler, self.scheduler, self.limits)

    @property
    def busy(self) -> bool:
        return bool(self.scheduler.running or self.scheduler.waiting or (self._overlap and self._overlap.queued))

    def check(self, request: Request) -> Request:
        """Refuses a request that can never run, and cuts its budget down to what the context leaves."""
        budget = checked_budget(
            request.prompt,
            request.max_tokens,
            generated=request.generated,
            biased=request.sampling.logit_bias,
            context_length=self.context_length,
            vocab_size=self.runner.vocab_size,
        )
        return replace(request, max_tokens=budget)

    def prepare(self, request: Request, matcher: Matcher | None, deliver: Callable[[Update], None]) -> Sequence:
        """Makes the sequence for a request that `check` returned. Like `check`, it may be called from any thread."""
        place = matcher.fsm_state if matcher else None
        habits = self._habits.of(place[0], request.cache_salt) if place else None
        return Sequence(request, self._token_set, matcher, deliver, habits)

    def add(self, sequence: Sequence) -> None:
        if sequence.done:
            sequence.flush()
        else:
            self.scheduler.waiting.append(sequence)

    def step(self) -> None:
        """Runs one step. It raises only when the runner is broken for everyone."""
        began = time.monotonic()
        self.scheduler.retire()
        if not (step := self._overlap.next_step() if self._overlap else self.scheduler.plan()):
            return
        try:
            (self._overlap.run if self._overlap else self._run)(step)
        except Exception as error:
            failure = error.with_traceback(None)
        else:
            self._deliver(step, began)
            return
        # Outside the handler, whose traceback would keep the failed step's tensors alive.
        if self._overlap and self._overlap.abandon():
            # The step after it may have taken the pages of some, and has written what cannot be trusted.
            self._recover([(one, chunk) for one, chunk in step if chunk.pages is one.pages], failure)
            self.scheduler.start_over()
        else:
            self._recover(step, failure)
        self._deliver(step, began)

    def _run(self, step: Step) -> None:
        sampling = [sequence for sequence, chunk in step if chunk.outputs]
        chunks = [part for sequence, chunk in step for part in with_draft(chunk, sequence.draft)]
        logits = self.runner.step(chunks, self.sampler.wanted(sampling))
        self.sampler.extend(logits, sampling)
        self.scheduler.complete(sampling)

    def _recover(self, step: Step, failure: Exception) -> None:
        """Backs off if memory ran out. Otherwise it runs each sequence alone, and ends the one that fails."""
        if isinstance(failure, self._out_of_memory) and len(step) > 1:
            smaller = len(step) // 2
            logger.warning("Out of memory: %d requests are preempted, and go on %d at a time.", len(step), smaller)
            self.scheduler.back_off(smaller)
            return
        logger.warning("A step of %d requests failed, so each is run by itself: %s", len(step), failure)
        for sequence, chunk in step:
            if chunk.outputs and chunk.end < len(sequence.tokens):
                continue  # it had got its token before the failure
            try:
                self._run([(sequence, chunk)])
            except Exception as error:
                sequence.log_failure(error)
                sequence.error = GenerationError(f"the model failed on this request: {error}")
                break
        else:
            return
        # Others may count on pages that it never wrote.
        self.scheduler.start_over()
        # A trivial step raises if the fault is the device's.
        self.sampler.extend(self.runner.step([Chunk([0], 0, [0], outputs=1)]), [])

    def _deliver(self, step: Step, began: float) -> None:
        now = time.monotonic()
        self.steps_by_size[len(step)] += 1
        self.busy_seconds += now - began
        # In this order, whoever hears of the end finds the sequence's room already free.
        self.scheduler.retire()
        for sequence, chunk in step:
            if (timeline := sequence.request.timeline).prefilled is None:
                timeline.admitted = timeline.admitted or began
                timeline.prefilled = now if chunk.outputs else None
            sequence.flush()
