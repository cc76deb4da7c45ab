"""Decides whether the native runner can take a model, and chooses its library for the processor."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from mortise_common.errors import UnsupportedModelError
from mortise_worker.engine.interfaces import Limits, LoadedRunner
from mortise_worker.engine.sampler import HostSampler, Scores
from mortise_worker.model import layout as parts
from mortise_worker.model.architecture import Architecture
from mortise_worker.model.checkpoint import Checkpoint
from mortise_worker.model.conversion import ConvertedWeights
from mortise_worker.model.layout import Layout, Weight
from mortise_worker.runners.native import build
from mortise_worker.runners.native.packing import WIDTH_MULTIPLE, Bits
from mortise_worker.runners.native.runner import NativeRunner
from mortise_worker.runners.plan import RunnerPlan, UnsuitedError, require_support
from mortise_worker.settings import ModelSettings

_SUPPORTED = {
    *(parts.RMS_NORM, parts.OFFSET_NORM, parts.OUTPUT_NORMS),
    *(parts.DENSE, parts.EXPERTS, parts.SILU, parts.GELU),
    *(parts.MULTIPLIERS, parts.SOFT_CAPS, parts.LOCAL_ROTARY),
}
_AVX512 = ["avx512_f", "avx512_bw", "avx512_dq", "avx512_vl"]
_CPU_FLAGS = {
    "avx512_bf16": [*_AVX512, "avx512_vnni", "avx512_bf16"],
    "avx512_vnni": [*_AVX512, "avx512_vnni"],
    "avx512": _AVX512,
    "avx2": ["avx2", "fma3", "f16c"],
    "portable": [],
}
# This instruction set computes in bfloat16. The others widen the weights as they read them, and compute in float32.
_ROUNDING = "avx512_bf16"
_WEIGHT_BITS = {None: 16, "int8": 8, "int4": 4}
# The embedding and the head lose most in 4 bits, so they keep 8 while the whole stays within this share of 16 bits.
_INT4_SHARE = 0.32


def plan_native(architecture: Architecture, settings: ModelSettings, limits: Limits) -> RunnerPlan:
    config, exact = architecture.config.get_text_config(), settings.dtype == "float32"
    require_support(architecture, _SUPPORTED)
    if exact and settings.quantization:
        raise UnsuitedError("--dtype float32 asks for exact results, which quantised weights do not give")
    if settings.dtype == "float16" or (exact and architecture.stored_dtype != torch.bfloat16):
        raise UnsuitedError(f"it would round the {settings.dtype} weights to bfloat16")
    if any(width % WIDTH_MULTIPLE for width in (config.hidden_size, config.intermediate_size, architecture.head_size)):
        raise UnsuitedError(f"the model's widths and head size are not all multiples of {WIDTH_MULTIPLE}")
    name, library = _choose_library(settings.instruction_set, exact)
    tables = architecture.table_weights * (1 if architecture.config.tie_word_embeddings else 2)
    others = architecture.total_weights - tables
    bits = _choose_bits(settings, others, tables)

    def load(checkpoint: Checkpoint, page_count: int) -> LoadedRunner[Scores]:
        layout, weights = Layout.of(architecture), ConvertedWeights(architecture.empty_model(), checkpoint)
        read = partial(read_weight, weights, exact=exact)
        runner = NativeRunner(library, layout, read, page_count, bits, torch.get_num_threads())
        return LoadedRunner(runner, HostSampler(), limits)

    return RunnerPlan(
        description=f"the native runner ({', '.join(filter(None, [name, settings.quantization]))})",
        weight_bytes=bits.weight_bytes(others, tables),
        token_bytes=architecture.cache_bytes_per_token(torch.float32 if exact else torch.float16),
        load=load,
    )


def supported_instruction_sets() -> list[str]:
    capabilities = torch.cpu.get_capabilities()
    return [name for name in build.INSTRUCTION_SETS if all(map(capabilities.get, _CPU_FLAGS[name]))]


def read_weight(weights: ConvertedWeights, weight: Weight, exact: bool) -> NDArray[Any]:
    """Reads a weight as `NativeRunner` takes it. With `exact`, one that would be rounded is refused."""
    tensor = weights.read(weight.name)
    if tensor.ndim == 1:
        return tensor.float().numpy()
    if exact and tensor.dtype != torch.bfloat16:
        raise UnsupportedModelError(f"{weight.name} is not bfloat16, as config.json says: use --runner reference")
    return tensor.bfloat16().contiguous().view(torch.uint16).numpy()


def _choose_bits(settings: ModelSettings, layer_weights: int, table_weights: int) -> Bits:
    width, cache = _WEIGHT_BITS[settings.quantization], 32 if settings.dtype == "float32" else 16
    mixed = Bits(layers=4, tables=8, cache=cache)
    fits = mixed.weight_bytes(layer_weights, table_weights) <= _INT4_SHARE * 2 * (layer_weights + table_weights)
    return mixed if width == 4 and fits else Bits(layers=width, tables=width, cache=cache)


def _choose_library(requested: str | None, exact: bool) -> tuple[str, Path]:
    names = [name for name in supported_instruction_sets() if not (exact and name == _ROUNDING)]
    if requested and requested not in names:
        raise UnsuitedError(f"with this processor and --dtype, --instruction-set can be {', '.join(names)}")
    for name in [requested] if requested else names:
        if (library := build.SOURCES / build.library_name(name)).exists():
            return name, library
    raise UnsuitedError("it is not built: install a C++ compiler, and then Mortise again")
