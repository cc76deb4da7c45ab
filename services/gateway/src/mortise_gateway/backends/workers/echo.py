"""Scores a prompt's own tokens with the logprob that the model gives each."""

import asyncio
import math

from mortise_gateway.backends.workers.choice_calls import ChoiceCalls
from mortise_gateway.backends.workers.steering import BANNED
from mortise_gateway.backends.workers.transcript import scored_token
from mortise_gateway.core.events import Token
from mortise_proto.v2 import worker_pb2 as wire

_AT_ONCE = 8


async def echo_of(calls: ChoiceCalls) -> tuple[Token, ...]:
    """Has the model write each token after those before it, which every engine can do, on a cached prefix.

    A bias makes it write that token, and logprobs are taken before biases. The first token's logprob is NaN.
    """
    request, token_bytes = calls.request(1, calls.plan.request.top_logprobs), calls.model.vocabulary.token_bytes
    prompt = list(request.prompt_tokens)
    tokens = [Token(token, token_bytes[token], math.nan) for token in prompt]

    async def score(position: int) -> None:
        step = wire.GenerateRequest()
        step.CopyFrom(request)
        del step.prompt_tokens[position:]
        token = prompt[position]
        step.sampling.CopyFrom(wire.Sampling(logit_bias={token: -BANNED}))
        for response in await calls.whole_reply(step):
            for odds in response.logprobs:
                tokens[position] = scored_token(token, odds, token_bytes)

    async def score_all() -> None:
        """Scores positions until none is left. All tasks take from the one iterator."""
        for position in positions:
            await score(position)

    if request.HasField("top_logprobs") and len(prompt) > 1:
        await score(len(prompt) - 1)  # which fills the cache for the others
        positions = iter(range(1, len(prompt) - 1))
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(_AT_ONCE):
                    group.create_task(score_all())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
    return tuple(tokens)
