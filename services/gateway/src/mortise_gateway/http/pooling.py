"""Serves embeddings and reranking. They have no fallbacks, as another model's vectors and scores mean other things."""

import asyncio

from mortise_gateway.core.background import in_thread_if
from mortise_gateway.dialects.pooling import PoolingBody
from mortise_gateway.generation.estimates import estimate_inputs
from mortise_gateway.http.admission import Admission
from mortise_gateway.http.body import read_body
from mortise_gateway.telemetry.metrics import count_prompt_tokens

_MANY_ROWS = 16


async def pool(kind: type[PoolingBody], admission: Admission) -> object:
    body = await read_body(admission, kind)
    request, backend = body.request(), admission.backend_for(body.model)
    estimate = await asyncio.to_thread(estimate_inputs, request.inputs)
    context = await admission.admit_input(estimate)
    with backend.load.counted():
        pooled = await backend.pool(request, context)
    pooled = pooled._replace(prompt_tokens=pooled.prompt_tokens or estimate)
    context.meter.spend(prompt=pooled.prompt_tokens)
    count_prompt_tokens(backend.deployment.name, pooled.prompt_tokens)
    return await in_thread_if(len(pooled.rows) > _MANY_ROWS, lambda: body.reply(backend.deployment.name, pooled))
