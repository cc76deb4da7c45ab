"""Makes the calls to the workers for one choice, and counts the tokens that they take."""

import secrets
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from mortise_gateway.backends.workers.plan import Plan, Planner
from mortise_gateway.backends.workers.pool import Pool
from mortise_gateway.core.events import Batch, Tally, Token
from mortise_gateway.generation.attempts import Progress, temperature_for
from mortise_proto.v2 import worker_pb2 as wire


class ChoiceCalls:
    """Each call goes on from the plan's prompt and the `lead`."""

    def __init__(self, plan: Plan, planner: Planner, pool: Pool, index: int) -> None:
        self.plan = plan
        self.planner = planner
        self.model = planner.model
        self.index = index
        # What the client wrote, without the notes that a later plan adds.
        self.client_prompt = plan.prompt
        # The tokens between the prompt and the answer: any thought, and the answer's header.
        self.lead: list[int] = []
        # So many of them are the model's own thought, and count towards `max_tokens`.
        self.thought_tokens = 0
        # The worker reports the tokens that the mask refuses.
        self.watched = False
        self.tally = Tally(
            prompt_tokens=len(plan.prompt_tokens), cache_hit=plan.cache_hit, ignored=plan.request.ignored
        )
        self.progress = Progress(index, self.tally)
        self._pool = pool
        # A prompt's choices pay for it once, with the first call of the first of them.
        self._pays_for_prompt = index % plan.request.choices_per_prompt == 0
        seed = plan.request.sampling.seed
        self._seed = secrets.randbits(64) if seed is None else seed

    @property
    def budget(self) -> int:
        """The most tokens that the answer may have."""
        return self.plan.max_tokens - self.thought_tokens

    def switch_to(self, plan: Plan) -> None:
        """Goes on with another prompt, whose tokens count as well as the first one's."""
        self.plan = plan
        self.tally.resent_tokens += len(plan.prompt_tokens)
        self._pays_for_prompt = True

    async def decline_tools(self) -> None:
        self.tally.tools_declined = True
        self.switch_to(await self.planner.without_tools(self.plan))

    def request(self, max_tokens: int, top_logprobs: int | None = None) -> wire.GenerateRequest:
        """Builds a request with no grammar, for what follows the prompt and any thinking."""
        request = self.plan.request
        sampling: dict[str, Any] = vars(request.sampling) | {
            "seed": (self._seed + self.tally.regenerations) % 2**64,
            "temperature": temperature_for(request.sampling, self.tally.regenerations),
            "logit_bias": self.plan.steering.biases,
        }
        return wire.GenerateRequest(
            request_id=f"{self.plan.context.request_id}/{self.index}",
            model_digest=self.model.digest,
            prompt_tokens=self.plan.prompt_tokens.tolist() + self.lead,
            images=[image.url for image in self.plan.prompt.attachments],
            top_logprobs=top_logprobs,
            max_tokens=max_tokens,
            cache_salt=self.plan.context.cache_salt,
            adapter=self.planner.adapter,
            priority=self.plan.context.priority,
            sampling=wire.Sampling(**sampling, choice=self.index % request.choices_per_prompt),
        )

    def generate(self, request: wire.GenerateRequest) -> aclosing[AsyncGenerator[wire.GenerateResponse]]:
        return aclosing(self._metered(request))

    async def whole_reply(self, request: wire.GenerateRequest) -> list[wire.GenerateResponse]:
        async with self.generate(request) as responses:
            return [response async for response in responses]

    async def write_freely(self, reply: Sequence[int], most: int) -> AsyncGenerator[Sequence[int]]:
        """Yields the likeliest tokens to follow the reply, with no mask."""
        if len(self.plan.prompt_tokens) + len(self.lead) + len(reply) >= self.model.context_length:
            return
        request = self.request(len(reply) + most)
        request.generated_tokens.extend(reply)
        request.sampling.temperature = 0
        async with self.generate(request) as responses:
            async for response in responses:
                self.tally.completion_tokens += len(response.tokens)
                yield response.tokens

    def account_for(self, response: wire.GenerateResponse) -> Batch:
        """Notes how a message's grammar is held. Returns the choice's first event, once."""
        if not response.HasField("start"):
            return []
        self.watched = response.start.watched
        if response.start.tier != wire.TIER_UNSPECIFIED and (artifact := self.plan.artifact):
            self.tally.means = "mask"
            self.tally.tier = "fsm" if response.start.tier == wire.TIER_FSM else "cfg"
            if self.tally.tier == "cfg" and artifact.compiled.indexed:
                self.planner.compiler.ask_for_index(artifact, self.model)
        if not self.progress.started:
            self.tally.prompt_tokens += response.start.image_tokens
            self.tally.fingerprint = response.start.fingerprint
        return self.start(response.start.cached_tokens)

    def start(self, cached_tokens: int = 0, echo: tuple[Token, ...] = ()) -> Batch:
        if not self.progress.started:
            self.tally.cached_tokens = min(cached_tokens, self.tally.prompt_tokens)
        return self.progress.start(echo)

    async def _metered(self, request: wire.GenerateRequest) -> AsyncGenerator[wire.GenerateResponse]:
        """Makes a call, and charges its tokens as they come, so that a reply which is abandoned has paid."""
        spend, prompt = self.plan.context.meter.spend, len(self.plan.prompt_tokens)
        request.repeats_prompt = not self._pays_for_prompt
        async with aclosing(self._pool.generate(request, self.plan.prefix_key)) as responses:
            async for response in responses:
                if self._pays_for_prompt and response.HasField("start"):
                    start, self._pays_for_prompt, request.repeats_prompt = response.start, False, True
                    spend(prompt=prompt + start.image_tokens, cached=min(start.cached_tokens, prompt))
                spend(completion=len(response.tokens))
                yield response
