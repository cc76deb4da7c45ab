"""Generates a reply with as few requests to vLLM as its grammar permits.

vLLM can hold a grammar only from a reply's first token. Where it cannot, or samples a token that our matcher refuses,
the reply is *steered*: each request is masked for its first token and runs free after that, until a token is refused.
That token is then drawn again under the mask, which gives the distribution that masking every step would.

A watched reply is steered too, because only a request that runs free shows what the model wanted. vLLM gives logprobs
either with the mask or without it, so a watched reply whose client wants them takes two requests for each token.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from mortise_common.errors import InvalidRequestError
from mortise_grammar.vocabulary import Vocabulary
from mortise_model.reply import Token
from mortise_proto.v2 import worker_pb2 as wire
from mortise_sidecar import grammars, parameters
from mortise_sidecar.model import ServedModel
from mortise_sidecar.reply import VllmReply
from mortise_sidecar.vllm import Vllm, VllmError

logger = logging.getLogger(__name__)

# How many of the likeliest tokens count towards the probability that a mask takes.
_WEIGHED_TOKENS = 5


class Generation:
    def __init__(self, vllm: Vllm, model: ServedModel, request: wire.GenerateRequest) -> None:
        self.steered = False
        self._vllm = vllm
        self._model = model
        self._request = request
        self._reports_logprobs = request.HasField("top_logprobs")

    async def messages(self) -> AsyncGenerator[wire.GenerateResponse]:
        request, description = self._request, self._model.description
        max_tokens, image_tokens = parameters.check(request, description), 0
        if request.images:
            body = parameters.continuing(request, ()) | {"model": self._model.name}
            image_tokens = await self._vllm.prompt_length(body, request.images) - len(request.prompt_tokens)
            max_tokens = parameters.check(request, description, image_tokens)
        reply, grammar = await asyncio.to_thread(_prepare, request, self._model.vocabulary, max_tokens, image_tokens)
        if grammar and not reply.finish:
            try:
                async with aclosing(self._run(reply, grammar, reply.budget)) as messages:
                    async for message in messages:
                        yield message
            except (InvalidRequestError, VllmError) as error:
                # Its llguidance is older than ours and has lower limits. If the grammar is not why, it fails again.
                logger.info("Steering %s, as vLLM did not take its grammar: %.200s", self._request.request_id, error)

        while not reply.finish:
            if reply.unweighed and self._reports_logprobs:
                await self._weigh_apart(reply)
            elif reply.forced and not reply.unweighed:
                reply.add_forced()
            else:
                async with aclosing(self._steer(reply)) as messages:
                    async for message in messages:
                        yield message
        if last := reply.take_message():
            yield last

    async def _weigh_apart(self, reply: VllmReply) -> None:
        """Shows the watch what the model wants next, in a free request whose token is dropped."""
        body = self._body(reply, None, max_tokens=1) | {"logprobs": _WEIGHED_TOKENS}
        tokens = [token async for arrived in self._vllm.complete(body, self._request.images) for token in arrived]
        reply.weigh(reply.refusal_among(tokens[0].logprobs if tokens else None))

    async def _steer(self, reply: VllmReply) -> AsyncGenerator[wire.GenerateResponse]:
        """Makes one request of a steered reply. It adds a token at least, or shows the watch what the model wanted."""
        length, mask = len(reply.tokens), reply.mask()
        self.steered = mask is not None
        # Logprobs are taken over the allowed tokens, so each step needs its mask.
        max_tokens = 1 if self.steered and self._reports_logprobs else reply.budget
        free = reply.unweighed
        grammar = None if mask is None or free else grammars.next_token(mask)
        async with aclosing(self._run(reply, grammar, max_tokens)) as messages:
            async for message in messages:
                yield message
        if len(reply.tokens) == length and (reply.unweighed or not free):
            raise VllmError("vLLM did not keep to the grammar")
        if not reply.finish and (unsent := reply.take_message()):
            yield unsent

    async def _run(
        self, reply: VllmReply, grammar: str | None, max_tokens: int
    ) -> AsyncGenerator[wire.GenerateResponse]:
        """Makes one request, and reads it until a token is refused. The reply's last message is left to the caller."""
        body = self._body(reply, grammar, max_tokens)
        if reply.watched and not self._reports_logprobs:
            body["logprobs"] = _WEIGHED_TOKENS
        # These have their presence penalty as a bias. If one comes again, vLLM adds its own, so the request must end.
        penalised = set(reply.tokens) if self._request.sampling.presence_penalty else set()
        async with aclosing(self._vllm.complete(body, self._request.images)) as arrivals:
            async for arrived in arrivals:
                for token in arrived:
                    if reply.unweighed:
                        reply.weigh(reply.refusal_among(token.logprobs))
                    if not reply.allows(token.id) or (self.steered and reply.forces_another(token.id)):
                        return
                    reply.add(token if self._reports_logprobs else Token(token.id))
                    if reply.finish or token.id in penalised:
                        return
                if message := reply.take_message():
                    yield message

    def _body(self, reply: VllmReply, grammar: str | None, max_tokens: int) -> dict[str, Any]:
        return parameters.continuing(self._request, reply.tokens) | {
            "model": self._model.name,
            "max_tokens": max_tokens,
            "stop_token_ids": self._model.vocabulary.end_tokens,
            "structured_outputs": {"grammar": grammar} if grammar else None,
        }


def _prepare(
    request: wire.GenerateRequest, vocabulary: Vocabulary, max_tokens: int, image_tokens: int
) -> tuple[VllmReply, str | None]:
    """Returns the reply, and the grammar for vLLM if vLLM can hold it from the first token to the last."""
    reply = VllmReply(request, vocabulary, max_tokens, image_tokens)
    from_the_start = request.HasField("grammar") and not request.generated_tokens and not reply.watched
    return reply, grammars.whole_reply(vocabulary, request.grammar.text) if from_the_start else None
