"""A checkpoint on the device, with the projections that read the same input joined into one matrix."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from mortise_worker.model.checkpoint import TensorSource
from mortise_worker.model.layout import Layer, Layout, Projection, Weight


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor | None

    def __call__(self, rows: Tensor) -> Tensor:
        return torch.nn.functional.linear(rows, self.weight, self.bias)


@dataclass(frozen=True)
class DeviceLayer:
    attention_norm: Tensor
    qkv: Linear
    # The norm of the query heads, followed by that of the key heads.
    head_norms: Tensor | None
    rotates: bool
    window: int | None
    attention_out: Linear
    mlp_norm: Tensor
    gate_up: Linear
    down: Linear


class Weights:
    """All of a model's weights. It is a `TensorSource` of views too, so the reference runner can share the memory."""

    def __init__(self, layout: Layout, source: TensorSource, dtype: torch.dtype, device: torch.device) -> None:
        self.layout, self.dtype, self.device = layout, dtype, device
        self._source = source
        self._views: dict[str, Tensor] = {}
        self.embedding = self._join(layout.embedding)
        self.head = Linear(self._join(layout.head) if layout.head else self.embedding, None)
        self.final_norm = self._join(layout.final_norm)
        self.frequencies = torch.tensor(layout.rotary.frequencies, dtype=torch.float32, device=device)
        self.layers = [self._layer(layer) for layer in layout.layers]

    @property
    def names(self) -> Collection[str]:
        return self._views.keys()

    def read(self, name: str, shape: tuple[int, ...] | None = None) -> Tensor:
        return self._views[name]

    def _layer(self, layer: Layer) -> DeviceLayer:
        attention, feed_forward = layer.attention, layer.feed_forward
        head_norms = [norm for norm in (attention.query_norm, attention.key_norm) if norm]
        return DeviceLayer(
            attention_norm=self._join(attention.norm),
            qkv=self._linear(*attention.query_key_value),
            head_norms=self._join(*head_norms) if head_norms else None,
            rotates=attention.rotates,
            window=attention.window,
            attention_out=self._linear(attention.output),
            mlp_norm=self._join(feed_forward.norm),
            gate_up=self._linear(*feed_forward.gate_up),
            down=self._linear(feed_forward.down),
        )

    def _linear(self, *projections: Projection) -> Linear:
        biases = [bias for _, bias in projections if bias]
        return Linear(self._join(*(weight for weight, _ in projections)), self._join(*biases) if biases else None)

    def _join(self, *weights: Weight) -> Tensor:
        """Stacks the weights in one tensor. Each goes straight to its place, so the host never holds more than one."""
        heights = [weight.shape[0] for weight in weights]
        joined = torch.empty(sum(heights), *weights[0].shape[1:], dtype=self.dtype, device=self.device)
        for (name, shape), view in zip(weights, joined.split_with_sizes(heights), strict=True):
            self._views[name] = view.copy_(self._source.read(name, shape))
        return joined
