"""The wire forms of `/v1/embeddings`, which is OpenAI's, and of `/v1/rerank`, which Cohere, Jina and vLLM share."""

import base64
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NotRequired

from pydantic import AliasChoices, BeforeValidator, Field, PlainValidator
from typing_extensions import TypedDict

from mortise_gateway.core import limits
from mortise_gateway.core.pooling import Embed, Pooled, Rerank
from mortise_gateway.dialects.dialect import new_id
from mortise_gateway.dialects.sampling import Budget, Positive
from mortise_gateway.dialects.wire import Wire


class PoolingUsage(TypedDict):
    prompt_tokens: int
    total_tokens: int


class Embedding(TypedDict):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class EmbeddingList(TypedDict):
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: PoolingUsage


class RankedDocument(TypedDict):
    index: int
    relevance_score: float
    document: NotRequired[dict[str, str]]


class Ranking(TypedDict):
    id: str
    model: str
    results: list[RankedDocument]
    usage: PoolingUsage


class PoolingBody(Wire, ABC):
    model: str | None = None
    truncate_prompt_tokens: Budget | None = None
    """Cuts a longer input to so many tokens, or with -1 to the context. Only vLLM takes it."""

    @abstractmethod
    def request(self) -> Embed | Rerank: ...

    @abstractmethod
    def reply(self, model: str, pooled: Pooled) -> object: ...


def _is_tokens(value: object) -> bool:
    return isinstance(value, list) and all(type(token) is int and 0 <= token < 2**32 for token in value)


def _inputs(value: Any) -> tuple[Any, ...]:
    inputs = [value] if isinstance(value, str) or _is_tokens(value) else value
    if not isinstance(inputs, list) or not (
        all(isinstance(text, str) for text in inputs) or all(map(_is_tokens, inputs))
    ):
        raise ValueError("must be a string or an array of token ids, or an array of either")
    if len(inputs) > limits.POOLED_TEXTS:
        raise ValueError(f"has {len(inputs)} inputs, and the limit is {limits.POOLED_TEXTS}")
    if not all(inputs):
        raise ValueError(f"the input at index {list(map(bool, inputs)).index(False)} is empty")
    return tuple(each if isinstance(each, str) else tuple(each) for each in inputs)


class EmbeddingRequest(PoolingBody):
    input: Annotated[Any, PlainValidator(_inputs, json_schema_input_type=str | list[str] | list[int] | list[list[int]])]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1, le=2**20)] | None = None

    def request(self) -> Embed:
        return Embed(self.input, self.dimensions, self.truncate_prompt_tokens)

    def reply(self, model: str, pooled: Pooled) -> EmbeddingList:
        data = [
            Embedding(object="embedding", index=index, embedding=self._encoded(row))
            for index, row in enumerate(pooled.rows)
        ]
        return {"object": "list", "model": model, "data": data, "usage": _usage(pooled)}

    def _encoded(self, row: Sequence[float]) -> list[float] | str:
        if self.encoding_format == "float":
            return list(row)
        return base64.b64encode(struct.pack(f"<{len(row)}f", *row)).decode()


def _text_of(document: object) -> object:
    return document.get("text") if isinstance(document, dict) else document


_Document = Annotated[str, BeforeValidator(_text_of, json_schema_input_type=str | dict[Literal["text"], str])]


class RerankRequest(PoolingBody):
    query: str = Field(min_length=1)
    documents: list[_Document] = Field(min_length=1, max_length=limits.POOLED_TEXTS)
    top_n: Positive | Literal[0] = Field(default=0, validation_alias=AliasChoices("top_n", "top_k"))
    """Keeps only the best so many. 0 keeps all."""
    return_documents: bool = True

    def request(self) -> Rerank:
        return Rerank(self.query, tuple(self.documents), self.truncate_prompt_tokens)

    def reply(self, model: str, pooled: Pooled) -> Ranking:
        results = [RankedDocument(index=index, relevance_score=row[0]) for index, row in enumerate(pooled.rows)]
        best = sorted(results, key=lambda result: -result["relevance_score"])[: self.top_n or None]
        if self.return_documents:
            for result in best:
                result["document"] = {"text": self.documents[result["index"]]}
        return {"id": new_id("rerank-"), "model": model, "results": best, "usage": _usage(pooled)}


def _usage(pooled: Pooled) -> PoolingUsage:
    return {"prompt_tokens": pooled.prompt_tokens, "total_tokens": pooled.prompt_tokens}
