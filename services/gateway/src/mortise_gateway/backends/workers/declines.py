"""Tells from a reply's first token whether the model doubts that any tool fits."""

import math
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

from mortise_gateway.backends.workers.transcript import Transcript
from mortise_gateway.prompts.model import Model
from mortise_proto.v2.worker_pb2 import TokenLogprobs


async def leans_to_decline(
    model: Model, odds: TokenLogprobs, write_freely: Callable[[Sequence[int], int], AsyncGenerator[Sequence[int]]]
) -> bool:
    """Whether a likely enough first token goes on to be one of the format's declines, and not some other text."""
    tool_format, spell = model.tool_format, Transcript(model).spell
    # One that begins as a call does cannot be told from a call by its first token.
    declines = [text for text in tool_format.declines if text[0] != (tool_format.opening + tool_format.lead)[:1]]
    for token, logprob in zip(odds.top_tokens, odds.top_logprobs, strict=True):
        if math.exp(logprob) < (tool_format.decline_threshold or 1) or not _may_become(spell([token]), declines):
            continue
        tokens = [token]
        async with aclosing(write_freely([token], max(map(len, declines)))) as runs:
            async for run in runs:
                tokens += run
                if (text := spell(tokens)).startswith(tuple(declines)):
                    return True
                if not _may_become(text, declines):
                    break
    return False


def _may_become(text: str, declines: Sequence[str]) -> bool:
    return bool(text) and any(decline.startswith(text) for decline in declines)
