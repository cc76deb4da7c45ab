"""LoRA adapters as peft saves them. Each token of a step gets its own request's adapter, or none."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from mortise_common.errors import UnsupportedModelError
from mortise_model.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, ModelFiles
from mortise_worker.engine.chunks import Adapter, Chunk

_TENSOR_NAME = re.compile(r"base_model\.model\.(.+)\.lora_[AB]\.weight")
# Settings of peft under which an adapter is not just two matrices added to a layer.
_VARIANTS = ("use_dora", "use_qalora", "alora_invocation_tokens", "layer_replication", "target_parameters")
# These change the base model's weights as well.
_REBASED = ("pissa", "olora", "corda", "loftq")
_ADVICE = "merge it into its base model"


class Lora(Adapter):
    def __init__(
        self, files: ModelFiles, shapes: Mapping[str, torch.Size], dtype: torch.dtype, device: torch.device
    ) -> None:
        """Reads an adapter. `shapes` has the weight's shape of each layer that can be adapted, by its path."""
        super().__init__()
        config, tensors = files.read_json(ADAPTER_CONFIG), load_file(files.folder / ADAPTER_WEIGHTS)
        _check_kind(files.source, config)
        # By layer, the matrices that narrow its input and widen that again. The second holds the scale.
        self.layers: dict[str, tuple[Tensor, Tensor]] = {}
        for path in dict.fromkeys(_layer_of(files.source, name, shapes) for name in tensors):
            down, up = (tensors.get(f"base_model.model.{path}.lora_{side}.weight") for side in "AB")
            outputs, inputs = shapes[path]
            if down is None or up is None or (down.shape[1:], up.shape) != ((inputs,), (outputs, len(down))):
                base = config.get("base_model_name_or_path")
                raise UnsupportedModelError(f"{files.source} does not fit this model at {path}: it was made for {base}")
            scale = _alpha(config, path) / (math.sqrt(len(down)) if config.get("use_rslora") else len(down))
            self.layers[path] = down.to(device, dtype, copy=True), (up.float() * scale).to(device, dtype)


@contextmanager
def adapted(model: nn.Module, chunks: Sequence[Chunk], device: torch.device) -> Iterator[None]:
    """Adds the chunks' adapters to the model's layers, for one step."""
    rows, start = defaultdict[Lora, list[int]](list), 0
    for chunk in chunks:
        if isinstance(chunk.adapter, Lora):
            rows[chunk.adapter] += range(start, start + len(chunk.tokens))
        start += len(chunk.tokens)
    with ExitStack() as hooks:
        for adapter, its_rows in rows.items():
            places = torch.tensor(its_rows, device=device)
            for path, matrices in adapter.layers.items():
                hooks.enter_context(model.get_submodule(path).register_forward_hook(partial(_add, places, *matrices)))
        yield


def _add(rows: Tensor, down: Tensor, up: Tensor, _layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    change = inputs[0].index_select(-2, rows).to(down.dtype) @ down.T @ up.T
    return output.index_add_(-2, rows, change.to(output.dtype))


def _check_kind(source: str, config: Mapping[str, Any]) -> None:
    if (kind := config.get("peft_type")) != "LORA":
        raise UnsupportedModelError(f"{source} is a {kind} adapter, and only LoRA is loaded: {_ADVICE}")
    if variant := next(filter(config.get, _VARIANTS), None):
        raise UnsupportedModelError(f"{source} sets {variant}, which is not plain LoRA: {_ADVICE}")
    if str(start := config.get("init_lora_weights")).lower().startswith(_REBASED):
        raise UnsupportedModelError(f"{source} was begun with {start}, which changes the base model too: {_ADVICE}")


def _layer_of(source: str, name: str, shapes: Mapping[str, torch.Size]) -> str:
    if not ((match := _TENSOR_NAME.fullmatch(name)) and match[1] in shapes):
        raise UnsupportedModelError(
            f"{source} changes {name}, and only the linear layers in this model's blocks can be adapted: {_ADVICE}"
        )
    return match[1]


def _alpha(config: Mapping[str, Any], path: str) -> float:
    """Returns a layer's alpha. A key of `alpha_pattern` is a regex for the end of a path."""
    patterns = (config.get("alpha_pattern") or {}).items()
    own = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", path))
    return float(next(own, config["lora_alpha"]))
