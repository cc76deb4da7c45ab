"""Decides what each step runs.

There are no phases: a sequence has tokens that are not computed yet, be they a prompt, one sampled token or a forced
run, and the step's token budget is dealt out oldest first. When pages run out, the youngest sequence gives its own up
and is computed again later. The oldest is never preempted, and always fits, so every request finishes.

A small step takes as long as reading the weights does, however few its tokens, so it is filled up with drafts.
"""

from collections import deque

from mortise_worker.engine.pages import PagePool
from mortise_worker.engine.sequence import Sequence
from mortise_worker.runners.base import Chunk

Step = list[tuple[Sequence, Chunk]]


class Scheduler:
    def __init__(self, pages: PagePool, max_batch_size: int, max_batch_tokens: int, draft_tokens: int) -> None:
        self.pages = pages
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self.preemptions = 0
        self.max_batch_size = min(max_batch_size, max_batch_tokens)
        self._max_batch_tokens = max_batch_tokens
        self._draft_tokens = draft_tokens

    def plan(self) -> Step:
        preemptions = self.preemptions
        self.pages.begin_step()
        self._make_room()
        step: Step = []
        # One token is set aside for each running sequence, so that a long prefill stalls no stream.
        budget = self._max_batch_tokens - len(self.running)
        for sequence in self.running:
            budget = self._schedule(step, sequence, budget + 1)
        while budget and self.preemptions == preemptions and self._admit():
            budget = self._schedule(step, self.running[-1], budget)
        # A forced run leaves as much room as one token does, up to a point: a prefill leaves none.
        if self._max_batch_tokens - budget <= 2 * self._draft_tokens:
            self._add_drafts(step, min(budget, self._draft_tokens - len(step)))
        return step

    def retire(self) -> None:
        """Frees the places of sequences that have finished, failed or been cancelled."""
        for sequence in self.running:
            if sequence.done:
                self.pages.release(sequence)
        self.running = [sequence for sequence in self.running if not sequence.done]
        self.waiting = deque(sequence for sequence in self.waiting if not sequence.done)

    def start_over(self) -> None:
        """Drops all that the cache holds. Running sequences will be computed again."""
        while self.running:
            self._preempt()
        self.pages.forget_prefixes()

    def _make_room(self) -> None:
        served = 0
        while served < len(self.running):
            if self.pages.grow(self.running[served]):
                served += 1
            else:
                self._preempt()

    def _preempt(self) -> None:
        youngest = self.running.pop()
        self.pages.release(youngest)
        self.waiting.appendleft(youngest)
        self.preemptions += 1

    def _admit(self) -> bool:
        if not self.waiting or len(self.running) >= self.max_batch_size:
            return False
        # A page is kept for each running sequence, or the newcomer would soon be preempted, its prefill wasted.
        if not self.pages.admit(self.waiting[0], spare=len(self.running)):
            return False
        sequence = self.waiting.popleft()
        if sequence.cached_tokens is None:
            sequence.cached_tokens = min(sequence.computed, len(sequence.request.prompt))
        self.running.append(sequence)
        return True

    def _add_drafts(self, step: Step, room: int) -> None:
        for place, (sequence, chunk) in enumerate(step):
            draft = sequence.draft(room) if room > 0 and chunk.outputs else []
            if draft and self.pages.grow(sequence, len(draft)):
                step[place] = sequence, Chunk(chunk.tokens + draft, chunk.start, sequence.pages, 1 + len(draft))
                room -= len(draft)

    def _schedule(self, step: Step, sequence: Sequence, budget: int) -> int:
        """Adds the sequence's next chunk to the step, and returns what is left of the budget."""
        start = sequence.computed
        end = min(len(sequence.tokens), start + budget)
        step.append(
            (sequence, Chunk(sequence.tokens[start:end], start, sequence.pages, int(end == len(sequence.tokens))))
        )
        self.pages.fill(sequence, end)
        return budget - (end - start)
