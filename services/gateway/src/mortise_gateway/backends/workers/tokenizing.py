"""Counts and spells tokens for a model on workers, whose tokenizer the gateway has."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from mortise_common.api.options import Options
from mortise_gateway.backends.backend import Tokenizer
from mortise_gateway.backends.workers.prompt_tokens import all_tokens, check_token_ids
from mortise_gateway.core.background import in_thread_if
from mortise_gateway.core.request import Request
from mortise_gateway.generation.attachments import with_readable_attachments
from mortise_gateway.generation.estimates import IMAGE_TOKENS
from mortise_gateway.prompts.model import Model


@dataclass(frozen=True)
class WorkersTokenizer(Tokenizer):
    model: Model
    defaults: Options
    cache_salt: str

    async def count(self, request: Request) -> int:
        request = await with_readable_attachments(request, reads_images=self.model.reads_images, fetches=False)
        return len(await self.tokenize(request)) + IMAGE_TOKENS * len(request.prompts[0].attachments)

    async def tokenize(self, request: Request) -> list[int]:
        request = request.with_defaults(self.defaults)
        return await in_thread_if(request.large, lambda: all_tokens(self.model, request, self.cache_salt))

    async def detokenize(self, tokens: Sequence[int]) -> str:
        check_token_ids(self.model, tokens, "tokens")
        return await asyncio.to_thread(self.model.decode, tokens)

    async def spell(self, tokens: Sequence[int]) -> list[str]:
        spelled = self.model.vocabulary.token_bytes
        return await asyncio.to_thread(lambda: [spelled[token].decode(errors="replace") for token in tokens])
