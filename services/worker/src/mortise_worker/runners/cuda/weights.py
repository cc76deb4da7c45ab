"""A checkpoint on the device, with the projections that read the same input joined into one matrix."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mortise_worker.model.architecture import Architecture
from mortise_worker.model.checkpoint import TensorSource


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor | None

    def __call__(self, rows: Tensor) -> Tensor:
        return torch.nn.functional.linear(rows, self.weight, self.bias)


@dataclass(frozen=True)
class Layer:
    attention_norm: Tensor
    qkv: Linear
    # For the heads of queries, and then of keys.
    head_norms: Tensor | None
    rotates: bool
    window: int | None
    attention_out: Linear
    mlp_norm: Tensor
    gate_up: Linear
    down: Linear


class Weights:
    """Is itself a `TensorSource`, of views, so the reference runner can use the same memory."""

    def __init__(
        self, architecture: Architecture, source: TensorSource, dtype: torch.dtype, device: torch.device
    ) -> None:
        config, model = architecture.config, architecture.empty_model()
        self.architecture, self.dtype, self.device = architecture, dtype, device
        self._source = source
        self._views: dict[str, Tensor] = {}
        self._shapes = {f"model.{name}": tuple(empty.shape) for name, empty in model.named_parameters()}
        self._shapes["lm_head.weight"] = self._shapes["model.embed_tokens.weight"]

        self.embedding = self._join("model.embed_tokens.weight")
        self.head = Linear(self.embedding if config.tie_word_embeddings else self._join("lm_head.weight"), None)
        self.final_norm = self._join("model.norm.weight")
        self.frequencies: Tensor = model.rotary_emb.inv_freq.to(device, torch.float32)
        self.rotary_scale: float = model.rotary_emb.attention_scaling
        self.layers = [self._layer(f"model.layers.{at}", layer.self_attn) for at, layer in enumerate(model.layers)]

    def read(self, name: str, shape: tuple[int, ...]) -> Tensor:
        return self._views[name].view(shape)

    def _layer(self, path: str, attention: torch.nn.Module) -> Layer:
        config = self.architecture.config
        norms = [f"{path}.self_attn.{part}_norm.weight" for part in "qk"]
        return Layer(
            attention_norm=self._join(f"{path}.input_layernorm.weight"),
            qkv=self._linear(*(f"{path}.self_attn.{part}_proj" for part in "qkv")),
            head_norms=self._join(*norms) if norms[0] in self._shapes else None,
            rotates=bool(getattr(attention, "use_rope", True)),
            window=config.sliding_window if config.model_type == "mistral" else vars(attention).get("sliding_window"),
            attention_out=self._linear(f"{path}.self_attn.o_proj"),
            mlp_norm=self._join(f"{path}.post_attention_layernorm.weight"),
            gate_up=self._linear(f"{path}.mlp.gate_proj", f"{path}.mlp.up_proj"),
            down=self._linear(f"{path}.mlp.down_proj"),
        )

    def _linear(self, *paths: str) -> Linear:
        bias = self._join(*(f"{path}.bias" for path in paths)) if f"{paths[0]}.bias" in self._shapes else None
        return Linear(self._join(*(f"{path}.weight" for path in paths)), bias)

    def _join(self, *names: str) -> Tensor:
        """Each tensor goes straight to its place, so the host never holds more than one."""
        shapes = [self._shapes[name] for name in names]
        heights = [shape[0] for shape in shapes]
        joined = torch.empty(sum(heights), *shapes[0][1:], dtype=self.dtype, device=self.device)
        for name, shape, view in zip(names, shapes, joined.split_with_sizes(heights), strict=True):
            self._views[name] = view.copy_(self._source.read(name, shape))
        return joined
