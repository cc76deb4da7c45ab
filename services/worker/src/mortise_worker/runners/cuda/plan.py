"""Decides whether the CUDA runner can take a model, loads it, and falls back to the reference if its check fails."""

import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import triton

from mortise_common.errors import StartupError
from mortise_model.files import one_line
from mortise_worker.engine.interfaces import Limits, LoadedRunner, Runner
from mortise_worker.engine.sampler import HostSampler, Scores
from mortise_worker.model.architecture import Architecture
from mortise_worker.model.checkpoint import TensorSource
from mortise_worker.model.layout import DENSE, RMS_NORM, SILU, Layout
from mortise_worker.runners.cuda import check
from mortise_worker.runners.cuda.kernels.attention import LARGEST_HEAD
from mortise_worker.runners.cuda.masks import TABLE_BYTES, MaskTable
from mortise_worker.runners.cuda.picker import WORKING_BYTES, Picker
from mortise_worker.runners.cuda.runner import CudaRunner
from mortise_worker.runners.cuda.sampler import DeviceSampler
from mortise_worker.runners.cuda.weights import Weights
from mortise_worker.runners.plan import RunnerPlan, UnsuitedError, require_support
from mortise_worker.runners.precision import Precision, choose_precision
from mortise_worker.runners.reference.runner import ReferenceRunner
from mortise_worker.settings import ModelSettings

logger = logging.getLogger(__name__)

_SUPPORTED = {RMS_NORM, DENSE, SILU}
_STUCK_SECONDS = 60
# Times `draft_tokens`. In a large batch, drafting would keep the device waiting for longer than the drafts save.
_DRAFT_CEILING = 4


def plan_cuda(architecture: Architecture, settings: ModelSettings, limits: Limits, device: torch.device) -> RunnerPlan:
    config = architecture.config
    require_support(architecture, _SUPPORTED)
    if architecture.head_size > LARGEST_HEAD:
        raise UnsuitedError(f"the model's head size is over {LARGEST_HEAD}")
    dtype = _choose_dtype(architecture, settings, device)

    def load(source: TensorSource, page_count: int) -> LoadedRunner[Any]:
        weights = Weights(Layout.of(architecture), source, dtype, device)
        return _load(architecture, weights, page_count, limits, may_fall_back=settings.runner == "auto")

    activations = limits.tokens * (3 * config.intermediate_size + 8 * config.hidden_size)
    sampling = TABLE_BYTES + limits.sequences * architecture.vocab_size * WORKING_BYTES
    return RunnerPlan(
        description=f"the CUDA runner ({device}, {Precision(dtype, dtype)})",
        weight_bytes=(architecture.total_weights + activations) * dtype.itemsize + sampling,
        token_bytes=architecture.cache_bytes_per_token(dtype),
        load=load,
    )


def _choose_dtype(architecture: Architecture, settings: ModelSettings, device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        if torch.cuda.get_device_capability(device) < (8, 0):
            raise UnsuitedError("the GPU's compute capability is below 8.0")
        if settings.dtype == "float32":
            raise UnsuitedError("on a GPU it computes in 16 bits")
        return choose_precision(settings.dtype, device, architecture.stored_dtype).compute
    if not triton.knobs.runtime.interpret:
        raise UnsuitedError(f"the device is {device}, and not a CUDA GPU")
    if settings.dtype == "bfloat16":
        raise UnsuitedError("Triton's interpreter computes wrongly in bfloat16")
    return torch.float16 if settings.dtype == "float16" else torch.float32


def _load(
    architecture: Architecture, weights: Weights, page_count: int, limits: Limits, may_fall_back: bool
) -> LoadedRunner[Any]:
    # It reads the weights that are on the device already, so it takes no memory for its own.
    reference = partial(ReferenceRunner, architecture, weights, Precision(weights.dtype, weights.dtype), weights.device)
    try:
        return _load_checked(weights, page_count, limits, reference)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # also from Triton's compiler, the C compiler that it calls, or a capture
        cause = one_line(error) if isinstance(error, check.MismatchError) else repr(error)[:600]
    if not may_fall_back:
        raise StartupError(f"the CUDA runner failed its start-up check: {cause}")
    logger.warning(
        "THE CUDA RUNNER FAILED ITS START-UP CHECK, and the much slower reference runner takes its place: %s", cause
    )
    gc.collect()  # the failed runner's cache must go before another is made
    try:
        return LoadedRunner(reference(page_count), HostSampler(), limits)
    except torch.AcceleratorError:
        raise StartupError(
            f"the CUDA runner left the GPU unusable, so start with --runner reference: {cause}"
        ) from None


def _load_checked(
    weights: Weights, page_count: int, limits: Limits, reference: Callable[[int], Runner[Scores]]
) -> LoadedRunner[torch.Tensor]:
    ceiling = min(_DRAFT_CEILING * limits.draft_tokens, limits.tokens)
    limits = replace(limits, stuck_seconds=_STUCK_SECONDS, draft_ceiling=ceiling)
    runner = CudaRunner(weights, page_count, limits)
    picker = Picker(MaskTable(runner.vocab_size, limits.rows, weights.device), runner.picked)
    error = check.check_logits(runner, reference(check.PAGES))
    check.check_sampler(picker, runner, weights.dtype)
    logger.info("The CUDA runner passed its check: its logits are within %.2g%% of the reference's.", 100 * error)
    return LoadedRunner(runner, DeviceSampler(picker), limits, out_of_memory=torch.OutOfMemoryError)
