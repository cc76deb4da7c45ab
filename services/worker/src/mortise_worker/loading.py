"""Builds a working engine from the flags. All that can refuse a model comes before its weights are downloaded."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec

import torch

from mortise_common.errors import NotEnoughMemoryError, StartupError, UnsupportedModelError
from mortise_grammar.vocabulary import Vocabulary
from mortise_model.files import ModelFiles, one_line
from mortise_model.tokens import Tokens, read_tokens
from mortise_worker import host
from mortise_worker.engine.chunks import PAGE_TOKENS, Adapter
from mortise_worker.engine.core import Engine
from mortise_worker.engine.interfaces import Limits
from mortise_worker.memory import count_pages, format_size
from mortise_worker.model.architecture import Architecture, open_model
from mortise_worker.model.checkpoint import Checkpoint
from mortise_worker.runners.native.plan import plan_native
from mortise_worker.runners.plan import RunnerPlan, UnsuitedError
from mortise_worker.runners.precision import choose_device
from mortise_worker.runners.reference.runner import ReferenceRunner, plan_reference
from mortise_worker.settings import ModelSettings

logger = logging.getLogger(__name__)

# By the type of device. The reference runner takes whatever these do not.
TUNED_RUNNERS = {"cpu": "native", "cuda": "cuda"}
# Requests and tokens in a step. A CPU gains nothing from longer steps, and streams would stutter.
_CPU_BATCH = (64, 256)
_ACCELERATOR_BATCH = (256, 2048)
_DRAFT_TOKENS = 8
_ON_HOST = ("cpu", "mps")


@dataclass(frozen=True)
class LoadedModel:
    source: str
    engine: Engine
    tokens: Tokens
    vocabulary: Vocabulary
    device: torch.device

    def free_memory(self) -> int:
        return _free_memory(self.device)

    @property
    def read_adapter(self) -> Callable[[ModelFiles], Adapter] | None:
        """The function that loads an adapter, if the runner takes them."""
        return runner.read_adapter if isinstance(runner := self.engine.runner, ReferenceRunner) else None


@dataclass(frozen=True)
class ModelPlan:
    """All that is decided before a model's weights are downloaded."""

    architecture: Architecture
    settings: ModelSettings
    device: torch.device
    limits: Limits
    runner: RunnerPlan

    def count_pages(self) -> int:
        """Sizes the KV cache for the memory that is free now, or raises `NotEnoughMemoryError`."""
        return count_pages(
            free=_free_memory(self.device),
            weight_bytes=self.runner.weight_bytes,
            token_bytes=self.runner.token_bytes,
            context_length=self.limits.context_length,
            max_batch_size=self.limits.sequences,
            requested=self.settings.kv_cache_size,
            on_host=self.device.type in _ON_HOST,
        )


def plan_model(files: ModelFiles, settings: ModelSettings) -> ModelPlan:
    device = choose_device(settings.device)
    architecture = Architecture.read(files)
    context_length = settings.context_length or architecture.context_length
    if context_length > architecture.context_length:
        raise StartupError(
            f"--context-length is {context_length}, but {settings.model} takes at most {architecture.context_length}"
        )
    limits = _choose_limits(settings, context_length, device)
    return ModelPlan(architecture, settings, device, limits, _plan_runner(architecture, settings, limits, device))


def load_model(settings: ModelSettings) -> LoadedModel:
    torch.set_num_threads(settings.threads or host.usable_cores())
    files = open_model(settings.model, settings.revision)
    plan = plan_model(files, settings)
    tokens, vocabulary = read_tokens(files, plan.architecture.vocab_size)
    page_count, runner, context_length = plan.count_pages(), plan.runner, plan.limits.context_length

    if runner.fallback:
        logger.warning("Using the reference runner, which is slower. %s", runner.fallback)
    checkpoint = Checkpoint(files)
    logger.info("Loading %s on %s, with %d threads.", settings.model, runner.description, torch.get_num_threads())
    try:
        loaded = runner.load(checkpoint, page_count)
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise NotEnoughMemoryError(f"not enough memory for {settings.model}: {one_line(error)}") from None
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UnsupportedModelError(
            f"cannot load {settings.model}: {type(error).__name__}: {one_line(error)}"
        ) from None
    host.return_freed_memory()

    engine = Engine(loaded, tokens.token_set)
    capacity = page_count * PAGE_TOKENS
    logger.info("The KV cache holds %d tokens in %s.", capacity, format_size(capacity * runner.token_bytes))
    if engine.context_length < context_length:
        logger.warning(
            "The context is cut from %d tokens to the %d that the KV cache holds. Raise --kv-cache-size for more.",
            context_length,
            engine.context_length,
        )
    return LoadedModel(settings.model, engine, tokens, vocabulary, plan.device)


def _free_memory(device: torch.device) -> int:
    return host.free_memory() if device.type in _ON_HOST else torch.accelerator.get_memory_info(device)[0]


def _choose_limits(settings: ModelSettings, context_length: int, device: torch.device) -> Limits:
    sequences, tokens = _CPU_BATCH if device.type == "cpu" else _ACCELERATOR_BATCH
    sequences = settings.max_batch_size or sequences
    tokens = settings.max_batch_tokens or max(tokens, sequences)
    draft_tokens = _DRAFT_TOKENS if settings.draft_tokens is None else settings.draft_tokens
    return Limits(sequences, tokens, context_length, draft_tokens)


def _plan_runner(
    architecture: Architecture, settings: ModelSettings, limits: Limits, device: torch.device
) -> RunnerPlan:
    name = TUNED_RUNNERS.get(device.type, "reference") if settings.runner == "auto" else settings.runner
    fallback = ""
    if settings.quantization and name != "native":
        raise StartupError(f"--quantization needs the native runner, on a CPU: the {name} runner cannot quantise")
    if name != "reference":
        try:
            return _plan_tuned(name, architecture, settings, limits, device)
        except UnsuitedError as error:
            if settings.quantization:
                raise StartupError(f"--quantization needs the native runner, but {error}") from None
            if settings.runner == name or settings.instruction_set:
                raise StartupError(f"cannot use the {name} runner: {error}") from None
            fallback = f"The {name} one is of no use, as {error}."
    return replace(plan_reference(architecture, settings, limits, device), fallback=fallback)


def _plan_tuned(
    name: str, architecture: Architecture, settings: ModelSettings, limits: Limits, device: torch.device
) -> RunnerPlan:
    if name == "native":
        if device.type != "cpu":
            raise UnsuitedError(f"there is none for {device.type} devices")
        return plan_native(architecture, settings, limits)
    if not find_spec("triton"):
        raise UnsuitedError("Triton is not installed")
    # Imported here because only the CUDA builds of torch bring Triton.
    from mortise_worker.runners.cuda.plan import plan_cuda

    return plan_cuda(architecture, settings, limits, device)
