"""Encodes what the replies of OpenAI's dialects share: usage, logprobs, and the chunks of a completion stream."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from typing_extensions import TypedDict

from mortise_gateway.core.events import Token
from mortise_gateway.core.reply import Reply
from mortise_gateway.dialects.dialect import Chunk, Encoder, new_id


class CachedTokens(TypedDict):
    cached_tokens: int


class ReasoningTokens(TypedDict):
    reasoning_tokens: int


class CompletionUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: CachedTokens
    completion_tokens_details: ReasoningTokens


class TopLogprob(TypedDict):
    token: str
    logprob: float
    bytes: list[int]


class Logprob(TopLogprob):
    top_logprobs: list[TopLogprob]


def logprobs_of(tokens: Iterable[Token]) -> list[Logprob]:
    return [{**_top_logprob(token), "top_logprobs": list(map(_top_logprob, token.alternatives))} for token in tokens]


def _top_logprob(token: Token) -> TopLogprob:
    return {"token": token.text, "logprob": token.logprob, "bytes": list(token.data)}


class CompletionEncoder(Encoder):
    terminator = b"data: [DONE]\n\n"
    id_prefix: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, reply: Reply, *, include_usage: bool) -> None:
        super().__init__(reply)
        self.id = new_id(self.id_prefix)
        self._include_usage = include_usage

    def usage(self) -> CompletionUsage:
        usage = self.reply.usage
        return {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.completion,
            "total_tokens": usage.prompt + usage.completion,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        }

    def chunk(self, *choices: Chunk) -> dict[str, Any]:
        """Returns a chunk of the stream. One that finishes a choice carries the report."""
        chunk: dict[str, Any] = {
            "id": self.id,
            "object": self.chunk_object,
            "created": self.created,
            "model": self.reply.model,
            "system_fingerprint": self.reply.fingerprint,
            "choices": choices,
        }
        if self._include_usage:
            chunk["usage"] = None
        if any(choice["finish_reason"] for choice in choices):
            chunk["mortise"] = self.reply.report
        return chunk

    def last_chunks(self) -> Iterator[Chunk]:
        if self._include_usage:
            yield self.chunk() | {"usage": self.usage()}
