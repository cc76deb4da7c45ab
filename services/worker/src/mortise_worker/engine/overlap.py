"""Queues each step before the one under way has ended, so that a device does not wait for Python.

The queued step takes each sequence's newest token from the device, where it is picked. While that step runs, the host
learns the token, advances the grammar and works out the next mask. Every token is still picked under its own mask.

What follows from a token is thus known a step late. If the grammar forces a run, the queued step's logits for that
sequence go unused, and nothing can be drafted. Where that would cost more than the wait does, no step is queued.
"""

from dataclasses import replace
from typing import Generic

from mortise_worker.engine.interfaces import Limits, Logits, QueueingSampler, Runner
from mortise_worker.engine.scheduler import Scheduler, Step
from mortise_worker.engine.sequence import Sequence
from mortise_worker.engine.speculation import with_draft

# About how much longer a step is if the device waits for the host: for any step, and for each of its sequences.
_WAIT_SHARE = 1 / 16
_WAIT_SHARE_EACH = 1 / 512


class Overlap(Generic[Logits]):
    def __init__(
        self, runner: Runner[Logits], sampler: QueueingSampler[Logits], scheduler: Scheduler, limits: Limits
    ) -> None:
        self._runner, self._sampler, self._scheduler, self._limits = runner, sampler, scheduler, limits
        # The step after the one under way, and its logits unless the runner failed to queue it.
        self.queued: Step = []
        self._logits: Logits | None = None
        # Whose each row of those logits is, or None for a row that has proved useless.
        self._rows: list[Sequence | None] = []

    def next_step(self) -> Step:
        """Returns the queued step with the tokens that have since become known, or else plans one."""
        queued, self.queued = self.queued, []
        step: Step = []
        self._rows = []
        for sequence, chunk in queued:
            goes_on = not sequence.done
            is_sampled = goes_on and chunk.end == len(sequence.tokens)
            if chunk.outputs:
                self._rows.append(sequence if is_sampled else None)
            if chunk.end <= len(sequence.tokens):
                chunk.tokens = sequence.tokens[chunk.start : chunk.end]
                step.append((sequence, chunk if is_sampled else replace(chunk, outputs=0)))
                if goes_on:
                    self._scheduler.pages.fill(sequence, chunk.end)
        if not step:
            self._logits = None
        return step or self._scheduler.plan()

    def run(self, step: Step) -> None:
        """Gives the sequences of `next_step` their tokens, and queues the step after it before it waits for them."""
        sampling = [sequence for sequence, chunk in step if chunk.outputs]
        logits, self._logits = self._logits, None
        if logits is None:
            logits = self._runner.step([part for one, chunk in step for part in with_draft(chunk, one.draft)])
            self._rows = [*sampling]
        finish = self._sampler.begin(logits, self._rows)
        if self._is_worthwhile(step, sampling):
            self._queue_after(sampling)
        finish()
        self._scheduler.complete(sampling)

    def abandon(self) -> bool:
        """Forgets the queued step, and tells whether there was one."""
        queued, self.queued, self._logits = self.queued, [], None
        return bool(queued)

    def _is_worthwhile(self, step: Step, sampling: list[Sequence]) -> bool:
        # Where a sequence goes on depends on how much of its draft is right.
        if any(sequence.draft for sequence in sampling):
            return False
        # One that could have had a draft in this step will probably have one in the next.
        room = self._limits.draft_tokens - len(step)
        if room > 0 and any(sequence.speculate(room, room) for sequence in sampling):
            return False
        steps_lost = sum(sequence.forcing_rate for sequence in sampling)
        return steps_lost <= len(step) * (_WAIT_SHARE + _WAIT_SHARE_EACH * len(step))

    def _queue_after(self, sampling: list[Sequence]) -> None:
        upcoming = {sequence: sequence.upcoming(stand_in=~place) for place, sequence in enumerate(sampling)}
        self.queued = self._scheduler.plan(upcoming)
        try:
            self._logits = self._runner.step([chunk for _, chunk in self.queued]) if self.queued else None
        except Exception:
            # The step is tried again in its turn, when the engine can recover from its failure.
            self._logits = None
