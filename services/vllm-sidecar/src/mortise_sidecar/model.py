"""Asks vLLM what its model is and does, and reads a generating model's tokenizer from the model's own files."""

import logging
from dataclasses import dataclass
from typing import Any

from mortise_common.errors import StartupError
from mortise_common.runtime.lifecycle import in_daemon_thread
from mortise_grammar.vocabulary import Vocabulary
from mortise_model.files import ModelFiles
from mortise_model.servicer import describe, with_digest
from mortise_model.tokens import read_tokens
from mortise_proto.v2.worker_pb2 import ModelDescription
from mortise_sidecar.pooling import can_pool
from mortise_sidecar.vllm import NoRouteError, Vllm

logger = logging.getLogger(__name__)

_SAMPLE = 'The quick brown fox ordered {"jugs": 12} of café au lait'


@dataclass(frozen=True)
class PoolingModel:
    """A model that embeds or reranks. vLLM tokenises for it."""

    # What vLLM calls it.
    name: str
    description: ModelDescription


@dataclass(frozen=True)
class ServedModel:
    """A model that generates."""

    name: str
    description: ModelDescription
    vocabulary: Vocabulary


async def find_model(vllm: Vllm, files: ModelFiles, context_length: int | None) -> ServedModel | PoolingModel:
    card = _card_of(files.source, await vllm.ask("/v1/models"))
    name, most = card["id"], card["max_model_len"]
    if context_length and context_length > most:
        raise StartupError(f"--context-length is {context_length}, but vLLM takes at most {most}")
    embeds, reranks = await can_pool(vllm, name), await can_pool(vllm, name, query="Hello")
    if embeds or reranks:
        description = ModelDescription(source=files.source, context_length=most, embeds=embeds, reranks=reranks)
        return PoolingModel(name, with_digest(description))

    tokens, vocabulary = await in_daemon_thread(lambda: read_tokens(files))
    sample = await in_daemon_thread(lambda: vocabulary.encode(_SAMPLE))  # the first call loads the tokenizer
    # With another model's tokenizer, every prompt would be nonsense and no request would fail.
    decoded = await vllm.ask("/detokenize", {"model": name, "tokens": sample})
    if decoded.get("prompt", "").strip() != _SAMPLE:
        raise StartupError(f"vLLM serves {card.get('root') or name}, whose tokenizer is not that of {files.source}")
    sees = "vision_config" in files.read_json("config.json") and await _takes_images(vllm, name, sample)
    description = describe(files.source, tokens, vocabulary, context_length or most, reads_images=sees)
    return ServedModel(name, description, vocabulary)


async def _takes_images(vllm: Vllm, name: str, prompt: list[int]) -> bool:
    try:
        await vllm.prompt_length({"model": name, "prompt": prompt}, ())
    except NoRouteError:
        logger.warning("The model is served for text only. For images, start vLLM with --enable-scale-out.")
        return False
    return True


def _card_of(source: str, listing: Any) -> dict[str, Any]:
    """Returns the card with that name, or else the first: vLLM lists its one model's names before any adapters."""
    listed = listing.get("data") if isinstance(listing, dict) else None
    cards = [card for card in listed or () if isinstance(card, dict) and card.get("id") and card.get("max_model_len")]
    if not cards:
        raise StartupError("the server is not vLLM, as /v1/models gives no max_model_len: try --upstream")
    return next((card for card in cards if card["id"] == source), cards[0])
