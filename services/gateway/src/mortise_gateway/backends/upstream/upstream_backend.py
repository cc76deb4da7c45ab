"""The backend of a model behind someone else's OpenAI-compatible API."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

from mortise_common.errors import InvalidRequestError, RequestError
from mortise_gateway.backends.backend import Backend, Diagnosis, Facts, Tokenizer
from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.backends.upstream.capabilities import Features, probe, probe_images
from mortise_gateway.backends.upstream.client import KeyRefusedError, UpstreamClient
from mortise_gateway.backends.upstream.credentials import KeyMissingError, ReadSecret, UpstreamKey
from mortise_gateway.backends.upstream.extraction import parse_sample
from mortise_gateway.backends.upstream.pooling import pool
from mortise_gateway.backends.upstream.providers import PROVIDERS
from mortise_gateway.backends.upstream.request_builder import RequestBuilder
from mortise_gateway.backends.upstream.strategies import StrategyPlanner
from mortise_gateway.backends.upstream.tokenizing import UpstreamTokenizer
from mortise_gateway.backends.upstream.upstream_choice import UpstreamChoice
from mortise_gateway.core.background import Background, in_thread_if
from mortise_gateway.core.context import CallContext
from mortise_gateway.core.events import Batch
from mortise_gateway.core.pooling import Embed, Pooled, Rerank
from mortise_gateway.core.request import Answer, RawPrompt, Request, Tool, Tooling
from mortise_gateway.generation.attachments import with_readable_attachments
from mortise_gateway.generation.checks import Checks
from mortise_gateway.generation.fan_out import fan_out, interleaved
from mortise_gateway.generation.preflight import Preflight, judge_sample
from mortise_gateway.generation.validator_cache import Lookup, ValidatorCache
from mortise_gateway.tool_formats.formats import GENERIC, KIMI_CALL_ID, chosen_format
from mortise_grammar.constraint import Constraint, Grammar, Json, Node, Regex, Text
from mortise_grammar.constraint import Sequence as Nodes

log = logging.getLogger(__name__)

# A stream gets an empty batch this often while the upstream is silent, or its output is held back.
HEARTBEAT_SECONDS = 2.5
_FAULTS: dict[type[RequestError], str] = {KeyMissingError: "KeyMissing", KeyRefusedError: "KeyRefused"}
_FLAG = Json({"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}, "sample")
_SAMPLES: dict[str, Node] = {
    "json": Json({"type": "object"}, "sample", object_only=True),
    "json_schema": _FLAG,
    "regex": Regex("a", "sample"),
    "choice": Text("a"),
    "grammar": Grammar('root ::= "a"', "sample"),
}


class UpstreamBackend(Backend):
    ready = True

    def __init__(
        self, deployment: Deployment, read_secret: ReadSecret, validators: ValidatorCache, background: Background
    ) -> None:
        spec = deployment.spec
        assert spec.upstream
        super().__init__(deployment)
        self._background = background
        self._provider = PROVIDERS[spec.upstream.provider]
        self._client = UpstreamClient(deployment.name, spec.upstream, UpstreamKey(spec.upstream, read_secret).get)
        self._tool_format = (chosen_format(spec) or GENERIC).for_tokenizer("", ())
        if "kimi" in spec.model.lower():
            self._tool_format = replace(self._tool_format, call_id=KIMI_CALL_ID)
        self._features = None if self._provider.probed else Features.claimed_by(self._provider)
        self._reads_images = spec.upstream.images
        self._probing = asyncio.Lock()
        self._validators = validators
        background.start(self._probe_early())

    @property
    def facts(self) -> Facts:
        means = {}
        if self._features:
            planner = StrategyPlanner(self._provider, self._features, self._tool_format, tool_prompt=None)
            tool = (Tool("sample", "", _FLAG),)
            asks = {kind: (Tooling(), Answer(node, "sample")) for kind, node in _SAMPLES.items()}
            for kind, (tooling, answer) in (asks | {"tools": (Tooling(tool, tool), None)}).items():
                means[kind] = next(planner.for_chat(tooling, answer, show_schema=False)).means or "prompt"
        tool_format = None if self._features is None or self._features.tools else self._tool_format.name
        logprobs, context_length = "logprobs" in self._provider.names, self.deployment.spec.context_length
        return Facts(means, context_length, tool_format, logprobs=logprobs, images=self._reads_images)

    def generate(self, request: Request, context: CallContext) -> AsyncGenerator[Batch]:
        spec = self.deployment.spec
        batches = self._generate(request.with_defaults(spec.options).with_sampling(spec.sampling), context)
        return interleaved([batches], HEARTBEAT_SECONDS) if request.stream else batches

    async def _generate(self, request: Request, context: CallContext) -> AsyncGenerator[Batch]:
        with self.load.counted():
            self._refuse_what_cannot_be_done(request)
            if request.prompts[0].attachments:
                reads = await self._probed_for_images()
                request = await with_readable_attachments(request, reads_images=reads, fetches=True)
            checks = Checks((await self._validators_for(request, context)).validators, context)
            planner, tallies = await self._planner(), []

            def run(prompt: int, index: int) -> AsyncGenerator[Batch]:
                model = self.deployment.spec.model
                builder = RequestBuilder(model, planner, context.cache_salt, request.prompts[prompt], index)
                choice = UpstreamChoice(self._client, builder, request, checks)
                tallies.append(choice.tally)
                return choice.batches()

            try:
                async with aclosing(fan_out(request, run)) as batches:
                    async for batch in batches:
                        yield batch
            except RequestError:
                context.meter.wasted.extend(tallies)
                raise

    async def preflight(self, request: Request, samples: Sequence[str], context: CallContext) -> Preflight:
        request = request.with_defaults(self.deployment.spec.options)
        validators, key, hit = await self._validators_for(request, context)
        strategies = (await self._planner()).for_prompt(request, request.prompts[0])
        best = await in_thread_if(request.large, lambda: next(strategies))
        parse, checks = partial(parse_sample, request, self._tool_format), Checks(validators, context)
        return {
            "key": key.hex(),
            "cache": "hit" if hit else "miss",
            "tier": best.tier,
            "checked": [],
            "samples": [await judge_sample(sample, parse, request, checks, allowed=None) for sample in samples],
        }

    async def pool(self, request: Embed | Rerank, context: CallContext) -> Pooled:
        return await pool(self._client, self._provider, self.deployment.spec.model, request)

    async def tokenizer(self, context: CallContext) -> Tokenizer:
        return UpstreamTokenizer(self._client, self._provider, self.deployment.spec.model, self.estimate_prompt_tokens)

    async def health(self) -> Diagnosis:
        try:
            await self._client.check()
        except RequestError as error:
            return Diagnosis(_FAULTS.get(type(error), "Unreachable"), str(error))
        except TimeoutError:
            return Diagnosis("Unreachable", "The upstream does not answer.")
        return Diagnosis("Reachable", "The upstream answers.")

    def update(self, deployment: Deployment) -> bool:
        old, new = self.deployment.spec, deployment.spec
        if old.upstream != new.upstream or old.model != new.model or chosen_format(old) != chosen_format(new):
            return False
        self.deployment = deployment
        return True

    def close(self) -> None:
        self._background.start(self._close_when_idle())

    async def _close_when_idle(self) -> None:
        try:
            await self.load.idle()
        finally:
            await self._client.close()

    def _refuse_what_cannot_be_done(self, request: Request) -> None:
        if request.answer and request.options.close_on_budget:
            cause = "needs a token mask, and this model is behind an upstream's API"
            raise InvalidRequestError(f"mortise.close_on_budget: {cause}", "mortise.close_on_budget")
        if isinstance(prompt := request.prompts[0], RawPrompt) and not self._provider.completions:
            raise InvalidRequestError(f"{prompt.origin}: this model takes messages, and no raw prompt", prompt.origin)

    async def _planner(self) -> StrategyPlanner:
        source = self.deployment.spec.tool_prompt_template
        return StrategyPlanner(self._provider, self._features or await self._probed(), self._tool_format, source)

    async def _probed(self) -> Features:
        async with self._probing:
            self._features = self._features or await probe(self._client, self._provider, self.deployment.spec.model)
        return self._features

    async def _probed_for_images(self) -> bool:
        async with self._probing:
            if self._reads_images is None:
                self._reads_images = await probe_images(self._client, self._provider, self.deployment.spec.model)
        return self._reads_images

    async def _probe_early(self) -> None:
        """Probes the server before any request. If that fails, the first request tries again and reports why.

        A hosted API charges for it, so it is asked about images only when the first one comes.
        """
        with suppress(RequestError):
            if self._provider.probed:
                await self._probed_for_images()
            await self._probed()

    async def _validators_for(self, request: Request, context: CallContext) -> Lookup:
        if (answer := request.answer) and answer.tagged:
            cause = "a structural tag needs a model on Mortise's workers or on engine: vllm, and this is an upstream"
            raise InvalidRequestError(f"{answer.origin}: {cause}", answer.origin)
        rules = [*(tool.arguments for tool in request.tooling.callable), *filter(None, [request.answer])]
        constraint = Constraint(Nodes(tuple(rule.node for rule in rules)))
        return await self._validators.get(constraint, context, large=request.large, compiled=False)
