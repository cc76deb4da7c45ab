"""Runs the engine on a thread of its own, and streams its replies to asyncio."""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace

from mortise_common.errors import OverloadedError, UnavailableError
from mortise_grammar.matchers import Matcher
from mortise_worker.engine.core import Engine
from mortise_worker.engine.request import Request, Update
from mortise_worker.engine.sequence import Sequence

logger = logging.getLogger(__name__)

MAX_REQUESTS = 2048

# Given the reply's budget in tokens.
MatcherSource = Callable[[int], Awaitable[Matcher]]


class StepLoop:
    """Is created, used and closed on one event loop."""

    def __init__(self, engine: Engine, max_requests: int = MAX_REQUESTS) -> None:
        self.engine = engine
        self.dead = asyncio.Event()
        self._max_requests = max_requests
        self._loop = asyncio.get_running_loop()
        self._inbox: queue.SimpleQueue[Sequence | None] = queue.SimpleQueue()
        self._replies: set[asyncio.Queue[Update]] = set()
        self._step_began: float | None = None
        self._thread = threading.Thread(target=self._run, name="step-loop", daemon=True)
        self._thread.start()

    @property
    def step_seconds(self) -> float:
        """How long the step that is under way has taken so far."""
        began = self._step_began
        return 0.0 if began is None else time.monotonic() - began

    async def generate(self, request: Request, grammar: MatcherSource | None = None) -> AsyncGenerator[Update]:
        """Each update holds all tokens since the one before. Closing the generator cancels the request."""
        request = self.engine.check(request)
        if self.dead.is_set():
            raise UnavailableError("the worker has failed")
        if len(self._replies) >= self._max_requests:
            raise OverloadedError(f"the worker's queue is full, with {self._max_requests} requests")
        updates: asyncio.Queue[Update] = asyncio.Queue()

        def deliver(update: Update) -> None:
            self._loop.call_soon_threadsafe(updates.put_nowait, update)

        self._replies.add(updates)
        sequence = None
        try:
            if grammar:
                matcher = await grammar(request.max_tokens)
                sequence = await asyncio.to_thread(self.engine.prepare, request, matcher, deliver)
            else:
                sequence = self.engine.prepare(request, None, deliver)
            self._inbox.put(sequence)
            while True:
                yield (update := await _merge_waiting(updates))
                if update.finish:
                    return
        finally:
            self._replies.remove(updates)
            if sequence:
                sequence.cancelled = True

    def abandon(self) -> None:
        """Gives the engine up for dead, and tells every request to go elsewhere."""
        self.dead.set()
        for updates in self._replies:
            updates.put_nowait(Update([], error=UnavailableError("the worker has failed")))

    async def aclose(self) -> None:
        self._inbox.put(None)
        await asyncio.to_thread(self._thread.join)

    def _run(self) -> None:
        try:
            while self._receive():
                self._step_began = time.monotonic()
                self.engine.step()
                self._step_began = None
        except BaseException:
            logger.exception("The step loop has failed.")
            self._loop.call_soon_threadsafe(self.abandon)

    def _receive(self) -> bool:
        """Takes in new sequences, and waits for one if there is nothing to do. False once the loop is closed."""
        while not (self.engine.busy and self._inbox.empty()):
            if (sequence := self._inbox.get()) is None:
                return False
            self.engine.add(sequence)
        return True


async def _merge_waiting(updates: asyncio.Queue[Update]) -> Update:
    waiting = [await updates.get()]
    while not updates.empty() and not (waiting[-1].finish or waiting[-1].error):
        waiting.append(updates.get_nowait())
    if waiting[-1].error:
        raise waiting[-1].error
    return replace(waiting[-1], tokens=[token for update in waiting for token in update.tokens])
