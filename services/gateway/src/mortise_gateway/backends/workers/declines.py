"""Tells from a reply's first token whether the model doubts that any tool fits."""

import math
from collections.abc import Sequence
from contextlib import aclosing

from mortise_gateway.backends.workers.choice_calls import ChoiceCalls
from mortise_gateway.backends.workers.plan import Plan
from mortise_gateway.backends.workers.transcript import Transcript
from mortise_gateway.core.background import Once
from mortise_gateway.core.events import Batch
from mortise_gateway.core.request import Conversation
from mortise_proto.v2.worker_pb2 import TokenLogprobs

_FIRST_TOKENS = 4


def may_doubt_tools(plan: Plan) -> bool:
    """Says whether to weigh the tools. After a tool's result, a model's doubt says nothing of them."""
    tooling = plan.request.tooling
    can_be_weighed = bool(plan.expectation.tool_format.decline_threshold and tooling.callable)
    is_asked = isinstance(plan.prompt, Conversation) and plan.prompt.messages[-1].role == "user"
    return can_be_weighed and is_asked and not tooling.required


async def weigh_tools(calls: ChoiceCalls, shared: Once[bool]) -> Batch:
    """Declines the tools if the model is likely enough to. A small one leans to a call even where none fits."""
    events = Batch()

    async def leans() -> bool:
        first = await calls.whole_reply(calls.request(1, _FIRST_TOKENS))
        events.extend(event for response in first for event in calls.account_for(response))
        odds = [each for response in first for each in response.logprobs]
        return bool(odds) and await _leans_to_decline(calls, odds[0])

    # After thinking, each choice has a prompt of its own.
    if await (leans() if calls.thought_tokens else shared.get(leans)):
        await calls.decline_tools()
    return events


async def _leans_to_decline(calls: ChoiceCalls, odds: TokenLogprobs) -> bool:
    """Whether a likely enough first token goes on to be one of the format's declines, and not some other text."""
    tool_format, spell = calls.model.tool_format, Transcript(calls.model).spell
    # One that begins as a call does cannot be told from a call by its first token.
    declines = [text for text in tool_format.declines if text[0] != (tool_format.opening + tool_format.lead)[:1]]
    for token, logprob in zip(odds.top_tokens, odds.top_logprobs, strict=True):
        if math.exp(logprob) < (tool_format.decline_threshold or 1) or not _may_become(spell([token]), declines):
            continue
        tokens = [token]
        async with aclosing(calls.write_freely([token], max(map(len, declines)))) as runs:
            async for run in runs:
                tokens += run
                if (text := spell(tokens)).startswith(tuple(declines)):
                    return True
                if not _may_become(text, declines):
                    break
    return False


def _may_become(text: str, declines: Sequence[str]) -> bool:
    return bool(text) and any(decline.startswith(text) for decline in declines)
