"""The gateway's real pipeline over a worker that says what a test tells it to, as no small model can be made to."""

import math
from dataclasses import dataclass, field

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.backends.workers.workers_backend import WorkersBackend
from mortise_gateway.core.events import Call, Content, Finished, MoreArguments, Reasoning
from mortise_gateway.core.request import Conversation, Request
from mortise_proto.v2 import worker_pb2 as wire
from tests.gateway.formats.support import spell
from tests.gateway.messages import context_of, text_message

HI = (text_message("user", "Hi"),)


class ScriptedPool:
    """Each generation writes the next text, a token at a time, as far as its budget goes.

    A request for the first token's probabilities gets the `odds`.
    """

    def __init__(self, model, texts, odds):
        self.deployment = Deployment("m", ModelDeploymentSpec(model="m"), frozenset())
        self.requests = []
        self._model = model
        self._texts = iter(texts)
        self._odds = odds

    async def model(self, tenant):
        return self._model

    async def generate(self, request, prefix_key):
        if request.max_tokens == 1 and request.top_logprobs:
            firsts = [self._model.encoder.encode(text)[0] for text in self._odds]
            odds = wire.TokenLogprobs(top_tokens=firsts, top_logprobs=map(math.log, self._odds.values()))
            yield wire.GenerateResponse(start=wire.Start(), logprobs=[odds])
            return
        self.requests.append(request)
        tokens = self._model.encoder.encode(next(self._texts))
        yield wire.GenerateResponse(start=wire.Start())
        for token in tokens[: request.max_tokens]:
            yield wire.GenerateResponse(tokens=[token], forced=[False])
        cut = len(tokens) > request.max_tokens
        yield wire.GenerateResponse(
            finish=wire.Finish(reason=wire.FINISH_REASON_LENGTH if cut else wire.FINISH_REASON_STOP)
        )


@dataclass
class Outcome:
    # What the worker was sent, and the text of each prompt.
    requests: list
    prompts: list
    reasoning: str = ""
    content: str = ""
    calls: list = field(default_factory=list)
    finish: Finished | None = None


async def run(model, grammars, texts, messages=HI, odds=None, **fields):
    pool = ScriptedPool(model, texts, odds or {})
    request = Request(None, (Conversation(tuple(messages)),), **fields)
    events = [
        event async for batch in WorkersBackend(pool, grammars).generate(request, context_of()) for event in batch
    ]
    outcome = Outcome(pool.requests, [spell(model, each.prompt_tokens) for each in pool.requests])
    for event in events:
        match event:
            case Reasoning():
                outcome.reasoning += event.text
            case Content():
                outcome.content += event.text
            case Call():
                outcome.calls.append((event.name, event.arguments))
            case MoreArguments():
                outcome.calls[-1] = outcome.calls[-1][0], outcome.calls[-1][1] + event.text
            case Finished():
                outcome.finish = event
    return outcome
