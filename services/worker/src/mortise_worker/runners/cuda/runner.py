"""The CUDA runner: a step is one copy to the device, one graph replay and the output head."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from mortise_worker.engine.chunks import PAGE_TOKENS, Chunk, Mask, pages_for
from mortise_worker.engine.interfaces import Limits
from mortise_worker.runners.cuda import device
from mortise_worker.runners.cuda.buckets import Bucket, bucket_sizes
from mortise_worker.runners.cuda.kernels.attention import PagedAttention
from mortise_worker.runners.cuda.kernels.layers import add_and_norm, embed, gate, rotate_and_store
from mortise_worker.runners.cuda.weights import Weights


class CudaRunner:
    def __init__(self, weights: Weights, page_count: int, limits: Limits) -> None:
        layout = weights.layout
        self.vocab_size, width = layout.embedding.shape
        self.page_count = page_count
        self.device = weights.device
        self.limits = limits
        self._weights = weights
        self._sizes = bucket_sizes(limits.tokens)
        processors = device.processors(self.device)
        self._buckets = [Bucket(size, limits.rows, layout.heads, layout.key_heads, processors) for size in self._sizes]
        # The graphs know these four by their addresses.
        self.cache = weights.embedding.new_empty(
            len(layout.layers), page_count, 2, layout.key_heads, PAGE_TOKENS, layout.head_size
        )
        header = max(bucket.header for bucket in self._buckets)
        most_pages = limits.rows * pages_for(limits.context_length)
        self._inputs = torch.zeros(header + most_pages, dtype=torch.int32, device=self.device)
        self._hidden = weights.embedding.new_empty(limits.tokens, width)
        # Where the sampler leaves its tokens.
        self.picked = torch.zeros(limits.rows, dtype=torch.int32, device=self.device)
        # While they are captured, the inputs are zeros: a step without tiles, which writes to the cache's first slot.
        works = {
            bucket.size: partial(_forward, weights, bucket, self._inputs, self.picked, self.cache, self._hidden)
            for bucket in self._buckets
        }
        with device.current(self.device):
            self._replays = device.capture(works, self.device)

    def step(self, chunks: Sequence[Chunk], wanted: Mask | None = None) -> Tensor:
        """Queues a step, and returns its logits on the device without waiting for them.

        The token `~n` stands for the nth of those that were picked last.
        """
        tokens = sum(len(chunk.tokens) for chunk in chunks)
        if tokens > self.limits.tokens or len(chunks) > self.limits.rows:
            raise ValueError(f"a step of {tokens} tokens in {len(chunks)} chunks is beyond {self.limits}")
        bucket = self._buckets[bisect_left(self._sizes, tokens)]
        description = bucket.describe(chunks)
        # The kernels check no bounds, and a stray address would end the process.
        fields = bucket.fields(description)
        bounds = [
            ("token", fields.tokens, -len(self.picked), self.vocab_size),
            ("page", fields.pages, 0, self.page_count),
        ]
        for name, ids, least, end in bounds:
            if ids.min() < least or ids.max() >= end:
                raise ValueError(f"the step has a {name} that is out of range")
        with device.current(self.device):
            device.copy_to(self._inputs[: len(description)], description)
            self._replays[bucket.size]()
            outputs = bucket.fields(self._inputs).outputs[: sum(chunk.outputs for chunk in chunks)]
            return self._weights.head(self._hidden.index_select(0, outputs))

    def copy_page(self, source: int, target: int) -> None:
        if source != target:
            self.cache[:, target].copy_(self.cache[:, source])


def _forward(weights: Weights, bucket: Bucket, inputs: Tensor, picked: Tensor, caches: Tensor, hidden: Tensor) -> None:
    """Runs the layers into `hidden`. A graph captures this, so it may not read a tensor's values."""
    layout, fields = weights.layout, bucket.fields(inputs)
    epsilon = layout.norm_epsilon
    angles = fields.positions[:, None] * weights.frequencies
    turns = torch.cat([angles.cos(), angles.sin()], dim=1) * layout.rotary.scale
    like_queries = hidden.new_empty(bucket.size, layout.heads, layout.head_size)
    attend = PagedAttention(like_queries, fields.tiles, fields.pages, bucket.tile_rows, bucket.splits)

    update = embed(weights.embedding, fields.tokens, picked)
    residual = torch.zeros_like(update)
    for layer, cache in zip(weights.layers, caches, strict=True):
        residual, normed = add_and_norm(residual, update, layer.attention_norm, epsilon)
        queries = rotate_and_store(
            layer.qkv(normed), turns if layer.rotates else None, layer.head_norms, epsilon, cache, fields.slots
        )
        update = layer.attention_out(attend(queries, cache, layer.window))
        residual, normed = add_and_norm(residual, update, layer.mlp_norm, epsilon)
        update = layer.down(gate(layer.gate_up(normed)))
    hidden[: bucket.size] = add_and_norm(residual, update, weights.final_norm, epsilon)[1]
