"""Tries other models while the one that was asked for cannot serve, and nothing has been sent."""

import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from mortise_common.errors import OverloadedError, UnavailableError, UpstreamError
from mortise_gateway.backends.backend import Backend
from mortise_gateway.events import Batch
from mortise_gateway.reply import Reply
from mortise_gateway.request import Request

log = logging.getLogger(__name__)


async def generate_with_any(
    backends: Sequence[Backend], request: Request, request_id: str, reply: Reply
) -> AsyncGenerator[Batch]:
    """Names the model that serves in `reply`."""
    for backend in backends:
        reply.model, sent = backend.deployment.name, False
        try:
            async with aclosing(backend.generate(request, request_id)) as batches:
                async for batch in batches:
                    sent = True
                    yield batch
        except (OverloadedError, UnavailableError, UpstreamError) as error:
            if sent or backend is backends[-1]:
                raise
            log.warning("%s falls back to another model: %s", reply.model, error.code)
        else:
            return
