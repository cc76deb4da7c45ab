"""OpenAI's Completions: raw prompts in, text out."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from typing_extensions import TypedDict

from mortise_gateway.core import limits
from mortise_gateway.core.events import Content, Event, Finished, FinishReason, Started, Token
from mortise_gateway.core.reply import Choice, Reply, Report
from mortise_gateway.core.request import RawPrompt, Request
from mortise_gateway.dialects.constraints import ConstraintFields
from mortise_gateway.dialects.dialect import Body, Chunk, Dialect
from mortise_gateway.dialects.openai_reply import CompletionEncoder, CompletionUsage
from mortise_gateway.dialects.sampling import (
    NO_LIMIT,
    ChoiceCount,
    Positive,
    SamplingFields,
    StreamOptions,
    TopLogprobs,
    lowest,
)
from mortise_gateway.dialects.wire import refusal

# OpenAI's default. A constrained reply has none, as this would cut nearly all of them.
_FREE_TEXT_TOKENS = 16


def _is_token_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is int for item in value)


def _as_prompts(value: Any) -> object:
    prompts = [value] if isinstance(value, str) or _is_token_list(value) else value
    if not (isinstance(prompts, list) and prompts and all(isinstance(p, str) or _is_token_list(p) for p in prompts)):
        raise ValueError("must be a string, an array of token ids, or an array of those")
    return [prompt if isinstance(prompt, str) else tuple(prompt) for prompt in prompts]


Prompts = Annotated[
    list[Any], BeforeValidator(_as_prompts, json_schema_input_type=str | list[int] | list[str | list[int]])
]


class TextLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class TextChoice(TypedDict):
    index: int
    text: str
    logprobs: TextLogprobs | None
    finish_reason: FinishReason | None


class Completion(TypedDict):
    id: str
    object: Literal["text_completion"]
    created: int
    model: str
    system_fingerprint: str | None
    choices: list[TextChoice]
    usage: CompletionUsage
    mortise: Report


class CompletionRequest(Body, ConstraintFields, SamplingFields):
    prompt: Prompts
    max_tokens: Annotated[int, Field(ge=NO_LIMIT)] | None = None
    """By default 16 for free text, and the rest of the context under a constraint."""
    n: ChoiceCount = 1
    logprobs: TopLogprobs | None = None
    echo: bool = False
    suffix: str = ""
    """Refused unless empty."""
    best_of: Positive = 1
    """Refused above `n`."""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    def request(self) -> Request:
        if self.suffix:
            raise refusal("suffix", "is not supported: put the model's own fill-in markers in the prompt")
        if self.best_of > self.n:
            raise refusal("best_of", "is not supported: ask for n choices with logprobs, and pick among them")
        if self.max_tokens == 0 and not (self.echo and self.logprobs is not None):
            raise refusal("max_tokens", "may be 0 only to score a prompt, with echo and logprobs")
        if len(self.prompt) * self.n > limits.CHOICES:
            raise refusal("prompt", f"{len(self.prompt)} prompts with n = {self.n} pass the limit of {limits.CHOICES}")
        answer, several = self.answer(), len(self.prompt) > 1
        budget = lowest([self.max_tokens or (None if answer else _FREE_TEXT_TOKENS)])
        return Request(
            model=self.model,
            prompts=tuple(RawPrompt(p, f"prompt[{i}]" if several else "prompt") for i, p in enumerate(self.prompt)),
            answer=answer,
            sampling=self.sampling(),
            choices_per_prompt=self.n,
            max_tokens=0 if self.max_tokens == 0 else budget,
            echo=self.echo and (self.logprobs is not None or not all(isinstance(p, str) for p in self.prompt)),
            top_logprobs=self.logprobs,
            stream=self.stream,
            options=self.options(),
            spacing=self.spacing(),
            **self.token_rules(),
        )

    def encoder(self, reply: Reply) -> "TextEncoder":
        return TextEncoder(reply, self)


class TextEncoder(CompletionEncoder):
    id_prefix = "cmpl-"
    chunk_object = "text_completion"

    def __init__(self, reply: Reply, body: CompletionRequest) -> None:
        super().__init__(reply, include_usage=body.stream_options.include_usage)
        self._body = body

    def whole(self) -> Completion:
        return {
            "id": self.id,
            "object": "text_completion",
            "created": self.created,
            "model": self.reply.model,
            "system_fingerprint": self.reply.fingerprint,
            "choices": [self._whole_choice(index, choice) for index, choice in enumerate(self.reply.choices)],
            "usage": self.usage(),
            "mortise": self.reply.report,
        }

    def chunks(self, event: Event) -> Iterator[Chunk]:
        match event:
            case Started() if self._body.echo:
                yield self.chunk(self._choice(event.choice, self._echo(event.choice), event.echo))
            case Content():
                choice = self.reply.choices[event.choice]
                offset = sum(len(token.text) for token in choice.echo) + len(choice.content) - len(event.text)
                yield self.chunk(self._choice(event.choice, event.text, event.tokens, offset))
            case Finished():
                yield self.chunk(self._choice(event.choice, "", reason=event.reason))

    def _whole_choice(self, index: int, choice: Choice) -> TextChoice:
        text = self._echo(index) + choice.content
        return self._choice(index, text, [*choice.echo, *choice.tokens], reason=choice.reason)

    def _echo(self, index: int) -> str:
        if isinstance(prompt := self._body.prompt[index // self._body.n], str):
            return prompt if self._body.echo else ""
        return b"".join(token.data for token in self.reply.choices[index].echo).decode(errors="replace")

    def _choice(
        self, index: int, text: str, tokens: Sequence[Token] = (), offset: int = 0, reason: FinishReason | None = None
    ) -> TextChoice:
        logprobs = None if self._body.logprobs is None else _logprobs(tokens, offset)
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": reason}


def _logprobs(tokens: Sequence[Token], offset: int) -> TextLogprobs:
    # Nothing comes before a prompt's first token, so it has none.
    scored = [None if math.isnan(token.logprob) else token for token in tokens]
    return {
        "tokens": [token.text for token in tokens],
        "token_logprobs": [token.logprob if token else None for token in scored],
        "top_logprobs": [
            {each.text: each.logprob for each in (*one.alternatives, one)} if one else None for one in scored
        ],
        "text_offset": list(accumulate((len(token.text) for token in tokens), initial=offset))[:-1],
    }


COMPLETIONS = Dialect("/v1/completions", CompletionRequest, "Complete raw prompts", Completion)
