"""Decides what each step runs.

There are no phases: a sequence has tokens that are not computed yet, be they a prompt, one sampled token or a forced
run, and the step's token budget is dealt out oldest first. When pages run out, a young sequence gives its own up
and is computed again later. The oldest is never preempted, and always fits, so every request finishes.

Tenants, which are told apart by their salt, share the batch evenly: the one with the fewest sequences in it is admitted
first, and the one with the most gives way. Each choice of a request is a sequence. Within a tenant, order is kept.
Priority comes before all of that: a sequence gives its tokens, its place and its pages up to one with a higher one.

A small step takes as long as reading the weights does, however few its tokens, so it is filled up with drafts. A larger
one takes only the drafts that are nearly sure to be right.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping

from mortise_common.fairness import holder_of
from mortise_worker.engine.chunks import Chunk
from mortise_worker.engine.interfaces import Limits
from mortise_worker.engine.pages import PagePool
from mortise_worker.engine.sequence import Sequence

Step = list[tuple[Sequence, Chunk]]

# After a backoff, the batch grows again by one sequence for this many steps that go well.
STEPS_TO_GROW = 64


class Scheduler:
    def __init__(self, pages: PagePool, limits: Limits) -> None:
        self.pages = pages
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self.preemptions = 0
        self.max_batch_size = self._full_batch_size = min(limits.sequences, limits.tokens)
        self._max_batch_tokens = limits.tokens
        self._draft_tokens = limits.draft_tokens
        self._draft_ceiling = limits.draft_ceiling or limits.tokens
        self._good_steps = 0
        # The last step had tokens to spare, but no room in the batch or no pages for the next in line.
        self._crowded = False
        self._admissions = 0
        self._last_admitted: dict[str, int] = {}

    def plan(self, upcoming: Mapping[Sequence, list[int]] | None = None) -> Step:
        """Plans the next step. If another is under way, `upcoming` has the tokens that it will give its sequences."""
        preemptions = self.preemptions
        self.pages.begin_step()
        self._make_room()
        if self.waiting:
            self._let_through()
        if self._crowded and self.waiting:
            self._even_out()
        step: Step = []
        # One token is set aside for each running sequence, so that a long prefill stalls no stream.
        budget = self._max_batch_tokens - len(self.running)
        for sequence in self.running:
            if upcoming is not None and sequence.computed == len(sequence.tokens):
                budget = self._schedule_ahead(step, sequence, upcoming.get(sequence, []), budget + 1)
            else:
                budget = self._schedule(step, sequence, budget + 1)
        self._crowded = False
        for sequence in self._in_turn() if budget and self.waiting else ():
            if self.preemptions != preemptions or not self._admit(sequence):
                self._crowded = True
                break
            if not (budget := self._schedule(step, sequence, budget)):
                break
        if self._draft_tokens and upcoming is None:
            self._add_drafts(step, budget)
        return step

    def complete(self, sampled: list[Sequence]) -> None:
        """Notes that a step went well. Drafted tokens that proved right count as computed."""
        for sequence in sampled:
            if sequence.draft and (right := sequence.rightly_drafted()):
                self.pages.fill(sequence, sequence.computed + right)
        self._good_steps += 1
        if self._good_steps % STEPS_TO_GROW == 0 and self.max_batch_size < self._full_batch_size:
            self.max_batch_size += 1

    def back_off(self, batch_size: int) -> None:
        """Starts over with a smaller batch, after a step has run out of memory."""
        self.max_batch_size, self._good_steps = batch_size, 0
        self.start_over()

    def retire(self) -> None:
        """Removes the sequences that have finished, failed or been cancelled."""
        for sequence in self.running:
            if sequence.done:
                self.pages.release(sequence)
        self.running = [sequence for sequence in self.running if not sequence.done]
        self.waiting = deque(sequence for sequence in self.waiting if not sequence.done)

    def start_over(self) -> None:
        """Drops all that the cache holds. Running sequences will be computed again."""
        while self.running:
            self._preempt(self.running[-1])
        self.pages.forget_prefixes()

    def _make_room(self) -> None:
        """Gives each running sequence the pages that its new tokens need, and preempts others if it must."""
        served = 0
        while served < len(self.running):
            if self.pages.grow(self.running[served]):
                served += 1
            else:
                self._preempt(self._most_dispensable(self._shares()))
                served = max(served - 1, 0)  # it may have been one of those served

    def _let_through(self) -> None:
        """Admits the next in line if it outranks a running sequence, and preempts for it if it must.

        A prompt of lower priority that is under way is always preempted, or it would take the step's tokens first. What
        it has computed stays cached.
        """
        if not self.running or max(map(_priority, self.waiting)) <= min(map(_priority, self.running)):
            return
        newcomer = next(self._in_turn())
        lower = [sequence for sequence in self.running if _priority(sequence) < _priority(newcomer)]
        for sequence in lower:
            if sequence.computed < len(sequence.request.prompt):
                self._preempt(sequence)
        while not self._admit(newcomer) and any(_priority(each) < _priority(newcomer) for each in self.running):
            self._preempt(self._most_dispensable(self._shares()))

    def _even_out(self) -> None:
        """Preempts tenants that have more than their share, until the next in line is admitted.

        Otherwise it would wait for as long as the shortest reply of a tenant that has filled the batch.
        """
        newcomer = next(self._in_turn())
        shares = self._shares(_priority(newcomer))
        if max(shares.values(), default=0) <= (fair := shares[_tenant(newcomer)] + 1):
            return
        while not self._admit(newcomer) and max(shares.values()) > fair:
            self._preempt(self._most_dispensable(shares))
            shares = self._shares(_priority(newcomer))

    def _shares(self, most: float = math.inf) -> Counter[str]:
        """Counts each tenant's running sequences, of those whose priority is at most this."""
        return Counter(_tenant(sequence) for sequence in self.running if _priority(sequence) <= most)

    def _most_dispensable(self, shares: Counter[str]) -> Sequence:
        return max(reversed(self.running), key=lambda sequence: (-_priority(sequence), shares[_tenant(sequence)]))

    def _in_turn(self) -> Iterator[Sequence]:
        """Yields the waiting sequences, in the order to admit them. Tenants with equal shares take turns."""
        queues = defaultdict[str, deque[Sequence]](deque)
        for sequence in self.waiting:
            queues[_tenant(sequence)].append(sequence)
        shares = self._shares()
        self._last_admitted = {tenant: self._last_admitted.get(tenant, 0) for tenant in (*queues, *shares)}
        while queues:
            tenant = min(
                queues, key=lambda each: (-_priority(queues[each][0]), shares[each], self._last_admitted[each])
            )
            yield queues[tenant].popleft()
            shares[tenant] += 1
            if not queues[tenant]:
                del queues[tenant]

    def _preempt(self, sequence: Sequence) -> None:
        self.running.remove(sequence)
        self.pages.release(sequence)
        self.waiting.appendleft(sequence)
        self.preemptions += 1

    def _admit(self, sequence: Sequence) -> bool:
        # A page is kept for each running sequence, or the newcomer would soon be preempted, its prefill wasted.
        if len(self.running) >= self.max_batch_size or not self.pages.admit(sequence, spare=len(self.running)):
            return False
        self.waiting.remove(sequence)
        self._admissions += 1
        self._last_admitted[_tenant(sequence)] = self._admissions
        if sequence.cached_tokens is None:
            sequence.cached_tokens = min(sequence.computed, len(sequence.request.prompt))
        self.running.append(sequence)
        return True

    def _add_drafts(self, step: Step, budget: int) -> None:
        # A forced run leaves as much room for guesses as one token does, up to a point: a prefill leaves none.
        is_small = self._max_batch_tokens - budget <= 2 * self._draft_tokens
        room = self._draft_tokens - len(step) if is_small else 0
        if (budget := min(budget, self._draft_ceiling - (self._max_batch_tokens - budget))) <= 0:
            return
        for sequence, chunk in step:
            draft = sequence.speculate(budget, room) if chunk.outputs else []
            count = sum(map(len, draft))
            sequence.draft = draft if self.pages.grow(sequence, count) else []
            if sequence.draft:
                budget, room = budget - count, room - count

    def _schedule(self, step: Step, sequence: Sequence, budget: int) -> int:
        """Adds the sequence's next chunk to the step, and returns what is left of the budget."""
        start, sequence.draft = sequence.computed, []
        end = min(len(sequence.tokens), start + budget)
        outputs, adapter = int(end == len(sequence.tokens)), sequence.request.adapter
        step.append((sequence, Chunk(sequence.tokens[start:end], start, sequence.pages, outputs, adapter)))
        self.pages.fill(sequence, end)
        return budget - (end - start)

    def _schedule_ahead(self, step: Step, sequence: Sequence, tokens: list[int], budget: int) -> int:
        """Adds tokens that the sequence does not have yet, if there is room. They do not count as computed yet."""
        if not 0 < len(tokens) <= budget or not self.pages.grow(sequence, len(tokens)):
            return budget
        step.append((sequence, Chunk(tokens, sequence.computed, sequence.pages, 1, sequence.request.adapter)))
        return budget - len(tokens)


def _priority(sequence: Sequence) -> int:
    return sequence.request.priority


def _tenant(sequence: Sequence) -> str:
    return holder_of(sequence.request.cache_salt)
