"""The one way from a request to its events, for every dialect, streamed or not."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from mortise_gateway.generation.choice import Batch, ChoiceRun
from mortise_gateway.generation.plan import Planner
from mortise_gateway.grammars import Grammars
from mortise_gateway.request import Request
from mortise_gateway.routing.pool import ModelChangedError, Pool


async def generate(request: Request, request_id: str, pool: Pool, grammars: Grammars) -> AsyncGenerator[Batch]:
    """Whatever is wrong with the request is raised before the first event. Closing this cancels every choice.

    Later batches may be empty: they show that a reply which is being held back is still alive.
    """
    with pool.load.counted():
        sent = False
        for last_try in (False, True):
            planner = Planner(await pool.model(), pool.deployment.spec.options, grammars, request)
            plans = [await planner.plan(request, prompt) for prompt in request.prompts]
            runs = [
                ChoiceRun(plan, planner, pool, index, request_id).batches()
                for index, plan in enumerate(plan for plan in plans for _ in range(request.choices_per_prompt))
            ]
            try:
                async with aclosing(runs[0] if len(runs) == 1 else _merge(runs)) as batches:
                    async for batch in batches:
                        if batch or sent:
                            sent = True
                            yield batch
                return
            except ModelChangedError:
                if sent or last_try:
                    raise


async def _merge(runs: Sequence[AsyncGenerator[Batch]]) -> AsyncGenerator[Batch]:
    """No run gets more than one batch ahead of the reader."""
    waiting = {asyncio.ensure_future(anext(run, None)): run for run in runs}
    try:
        while waiting:
            done, _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            merged: Batch = []
            for future in [future for future in waiting if future in done]:
                run = waiting.pop(future)
                if (batch := future.result()) is not None:
                    merged += batch
                    waiting[asyncio.ensure_future(anext(run, None))] = run
            yield merged
    finally:
        for future in waiting:
            future.cancel()
        await asyncio.gather(*waiting, return_exceptions=True)
        for run in runs:
            await run.aclose()
