"""From flags to a working engine. All that can refuse a model comes before its weights are downloaded."""

import logging
from dataclasses import dataclass

import torch
from mortise_grammar.vocabulary import Vocabulary

from mortise_common.errors import NotEnoughMemoryError, StartupError, UnsupportedModelError
from mortise_worker import host
from mortise_worker.engine.core import Engine
from mortise_worker.memory import count_pages, format_size
from mortise_worker.model.architecture import Architecture
from mortise_worker.model.checkpoint import Checkpoint
from mortise_worker.model.files import ModelFiles, one_line
from mortise_worker.model.tokens import Tokens
from mortise_worker.runners.base import PAGE_TOKENS
from mortise_worker.runners.precision import choose_device, choose_precision
from mortise_worker.runners.reference import ReferenceRunner
from mortise_worker.settings import ModelSettings

logger = logging.getLogger(__name__)

# Requests and tokens in a step. A CPU gains nothing from longer steps, and streams would stutter.
_CPU_BATCH = (64, 256)
_ACCELERATOR_BATCH = (256, 2048)


@dataclass(frozen=True)
class LoadedModel:
    source: str
    engine: Engine
    tokens: Tokens
    vocabulary: Vocabulary


def load_model(settings: ModelSettings) -> LoadedModel:
    torch.set_num_threads(settings.threads or host.usable_cores())
    device = choose_device(settings.device)
    files = ModelFiles(settings.model, settings.revision)
    architecture = Architecture.read(files)
    context_length = settings.context_length or architecture.context_length
    if context_length > architecture.context_length:
        raise StartupError(
            f"--context-length is {context_length}, but {settings.model} takes at most {architecture.context_length}"
        )
    tokens = Tokens.read(files, architecture.vocab_size)
    try:
        vocabulary = Vocabulary(tokens.definition, sorted(tokens.token_set.ends), architecture.vocab_size)
    except Exception as error:
        raise UnsupportedModelError(f"cannot use the tokenizer of {settings.model}: {one_line(error)}") from None

    precision = choose_precision(settings.dtype, device, architecture.stored_dtype)
    batch_size, batch_tokens = _CPU_BATCH if device.type == "cpu" else _ACCELERATOR_BATCH
    batch_size = settings.max_batch_size or batch_size
    batch_tokens = settings.max_batch_tokens or max(batch_tokens, batch_size)
    token_bytes = architecture.cache_bytes_per_token(precision.compute)
    on_host = device.type in ("cpu", "mps")
    page_count = count_pages(
        free=host.free_memory() if on_host else torch.accelerator.get_memory_info(device)[0],
        weight_bytes=architecture.weight_bytes(precision.weights),
        token_bytes=token_bytes,
        context_length=context_length,
        max_batch_size=batch_size,
        requested=settings.kv_cache_size,
        on_host=on_host,
    )

    checkpoint = Checkpoint(files)
    logger.info("Loading %s on %s in %s, with %d threads.", settings.model, device, precision, torch.get_num_threads())
    try:
        runner = ReferenceRunner(architecture, checkpoint, precision, device, page_count)
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise NotEnoughMemoryError(f"not enough memory for {settings.model}: {one_line(error)}") from None
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UnsupportedModelError(
            f"cannot load {settings.model}: {type(error).__name__}: {one_line(error)}"
        ) from None
    host.return_freed_memory()

    engine = Engine(runner, tokens.token_set, context_length, batch_size, batch_tokens)
    capacity = page_count * PAGE_TOKENS
    logger.info("The KV cache holds %d tokens in %s.", capacity, format_size(capacity * token_bytes))
    if engine.context_length < context_length:
        logger.warning(
            "The context is cut from %d tokens to the %d that the KV cache holds. Raise --kv-cache-size for more.",
            context_length,
            engine.context_length,
        )
    return LoadedModel(settings.model, engine, tokens, vocabulary)
