"""Has vLLM embed texts or score documents."""

import asyncio
from typing import Any

from mortise_common.errors import InvalidRequestError
from mortise_common.pooling_replies import read_pooled
from mortise_proto.v2 import worker_pb2 as wire
from mortise_sidecar.parameters import salted
from mortise_sidecar.vllm import NoRouteError, Vllm, VllmError


async def pool(vllm: Vllm, model: str, request: wire.PoolRequest) -> wire.PoolResponse:
    inputs = [*request.texts, *(list(each.tokens) for each in request.token_lists)]
    body: dict[str, Any] = {"model": model, "truncate_prompt_tokens": request.truncate_prompt_tokens or None}
    if request.query:
        path, fields = "/v1/rerank", {"query": request.query, "documents": inputs}
    else:
        path, fields = "/v1/embeddings", {"input": inputs, "encoding_format": "base64"}
        body["dimensions"] = request.dimensions or None
    reply = await vllm.ask(path, body | fields | salted(request.cache_salt), patient=True)
    try:
        rows, tokens = await asyncio.to_thread(read_pooled, reply, len(inputs))
    except ValueError as error:
        raise VllmError(f"the reply to {path} cannot be used: {error}") from None
    return wire.PoolResponse(rows=[wire.PooledRow(values=row) for row in rows], prompt_tokens=tokens)


async def can_pool(vllm: Vllm, model: str, *, query: str = "") -> bool:
    """Tries whether the model embeds, or with a query whether it reranks."""
    try:
        await pool(vllm, model, wire.PoolRequest(query=query, texts=["Hello"]))
    except (NoRouteError, InvalidRequestError):
        return False
    return True
