"""Hands a model to `step.cpp`, and calls it. Needs no torch, and releases the GIL for the whole step."""

import ctypes
import weakref
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mortise_worker.engine.chunks import PAGE_TOKENS, Chunk, Mask, pages_for
from mortise_worker.model.layout import GELU, Layout, Projection
from mortise_worker.runners.native.packing import Bits, Linear, Packer, Reader, aligned

_NO_WINDOW = 2**31 - 1


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class _Model(ctypes.Structure):
    _fields_ = (
        *_fields(ctypes.c_int32, "layers heads key_heads head_size pages narrow_cache"),
        *_fields(ctypes.c_int32, "experts experts_per_token gelu rotaries"),
        *_fields(ctypes.c_float, "epsilon embedding_scale query_scale residual_scale logit_scale score_cap logit_cap"),
        *_fields(Linear, "embedding qkv attention_out router gate_up down head"),
        *_fields(ctypes.c_void_p, "attention_norms mlp_norms final_norm query_norms key_norms"),
        *_fields(ctypes.c_void_p, "attention_output_norms mlp_output_norms"),
        *_fields(ctypes.c_void_p, "frequencies rotary_scales windows rotary_of cache"),
    )


class NativeRunner:
    """Runs steps in the C++ library. One thread at a time may call it."""

    def __init__(self, library: Path, layout: Layout, read: Reader, page_count: int, bits: Bits, threads: int) -> None:
        self.vocab_size = layout.embedding.shape[0]
        self.page_count = page_count
        self._library = _open(library)
        packer = Packer(self._library, read, threads)
        head_bytes = PAGE_TOKENS * layout.head_size * bits.cache // 8
        # Left uninitialised, so that the system backs a page only when it is first written.
        self._cache = aligned((len(layout.layers), page_count, layout.key_heads, 2, head_bytes), np.uint8)
        model = _pack(layout, packer, bits)
        model.pages, model.cache = page_count, self._cache.ctypes.data
        self._arrays = packer.arrays
        self.weight_bytes = sum(array.nbytes for array in packer.arrays)
        self._columns = model.head.panels * packer.panel_width
        self._stepper = self._library.mortise_create(ctypes.byref(model), threads)
        if not self._stepper:
            raise MemoryError(f"cannot start {threads} threads")
        # Not at exit, when a step may still be running on a daemon thread.
        weakref.finalize(self, self._library.mortise_destroy, self._stepper).atexit = False

    def step(self, chunks: Sequence[Chunk], wanted: Mask | None = None) -> NDArray[np.float32]:
        table = np.array([(chunk.start, len(chunk.tokens), chunk.outputs, len(chunk.pages)) for chunk in chunks], "i4")
        tokens = np.fromiter(chain.from_iterable(chunk.tokens for chunk in chunks), np.uint32)
        pages = np.fromiter(chain.from_iterable(chunk.pages for chunk in chunks), np.uint32)
        if wanted is not None:
            wanted = np.ascontiguousarray(wanted, np.uint32)
        if not (
            all(map(_is_sound, chunks))
            and tokens.max() < self.vocab_size
            and pages.max() < self.page_count
            and (wanted is None or 32 * len(wanted) >= self.vocab_size)
        ):
            raise ValueError("the step has a token, a page or a position that is out of range")
        logits = np.empty((sum(chunk.outputs for chunk in chunks), self._columns), np.float32)
        addresses = [None if array is None else array.ctypes.data for array in (tokens, pages, wanted, logits)]
        if not self._library.mortise_step(self._stepper, table.ctypes.data, len(chunks), *addresses):
            raise MemoryError(f"no memory for a step of {len(tokens)} tokens")
        return logits[:, : self.vocab_size]

    def copy_page(self, source: int, target: int) -> None:
        self._cache[:, target] = self._cache[:, source]


def _pack(layout: Layout, packer: Packer, bits: Bits) -> _Model:
    """Packs all weights, and describes the model but for its cache."""
    attentions = [layer.attention for layer in layout.layers]
    feed_forwards = [layer.feed_forward for layer in layout.layers]
    routers = [block.router for block in feed_forwards if block.router]
    rotaries = [layout.rotary, *filter(None, [layout.local_rotary])]
    rotary_of = [(len(rotaries) - 1 if block.window else 0) if block.rotates else -1 for block in attentions]
    norms = partial(packer.norms, offset=layout.norm_offset)
    # The largest go first, while there is the most room for their unpacked copies.
    embedding = packer.linear([[Projection(layout.embedding, None)]], bits.tables)
    head = packer.linear([[Projection(layout.head, None)]], bits.tables) if layout.head else embedding
    return _Model(
        layers=len(layout.layers),
        heads=layout.heads,
        key_heads=layout.key_heads,
        head_size=layout.head_size,
        narrow_cache=bits.cache == 16,
        experts=routers[0].weight.shape[0] if routers else 0,
        experts_per_token=layout.experts_per_token,
        gelu=layout.activation == GELU,
        rotaries=len(rotaries),
        epsilon=layout.norm_epsilon,
        embedding_scale=layout.embedding_scale,
        query_scale=layout.query_scale or layout.head_size**-0.5,
        residual_scale=layout.residual_scale,
        logit_scale=layout.logit_scale,
        score_cap=layout.score_cap or 0,
        logit_cap=layout.logit_cap or 0,
        embedding=embedding,
        qkv=packer.linear([block.query_key_value for block in attentions], bits.layers),
        attention_out=packer.linear([[block.output] for block in attentions], bits.layers),
        # Never quantised, as it is small and a slight error would choose other experts.
        router=packer.linear([[router] for router in routers], 16) if routers else Linear(),
        gate_up=packer.linear([block.gate_up for block in feed_forwards], bits.layers, interleave=True),
        down=packer.linear([[block.down] for block in feed_forwards], bits.layers),
        head=head,
        attention_norms=norms([block.norm for block in attentions]),
        mlp_norms=norms([block.norm for block in feed_forwards]),
        final_norm=norms([layout.final_norm]),
        query_norms=norms([block.query_norm for block in attentions]),
        key_norms=norms([block.key_norm for block in attentions]),
        attention_output_norms=norms([block.output_norm for block in attentions]),
        mlp_output_norms=norms([block.output_norm for block in feed_forwards]),
        frequencies=packer.keep(np.array([rotary.frequencies for rotary in rotaries], np.float32)),
        rotary_scales=packer.keep(np.array([rotary.scale for rotary in rotaries], np.float32)),
        windows=packer.keep(np.array([block.window or _NO_WINDOW for block in attentions], np.int32)),
        rotary_of=packer.keep(np.array(rotary_of, np.int32)),
    )


def _is_sound(chunk: Chunk) -> bool:
    count = len(chunk.tokens)
    return count > 0 and chunk.start >= 0 and 0 <= chunk.outputs <= count and pages_for(chunk.end) <= len(chunk.pages)


def _open(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    pointer = ctypes.c_void_p
    library.mortise_quantise.argtypes = [pointer, ctypes.c_size_t, ctypes.c_int, pointer]
    library.mortise_quantise.restype = None
    library.mortise_create.argtypes, library.mortise_create.restype = [pointer, ctypes.c_int], pointer
    library.mortise_destroy.argtypes, library.mortise_destroy.restype = [pointer], None
    library.mortise_step.argtypes = [pointer, pointer, ctypes.c_int, pointer, pointer, pointer, pointer]
    library.mortise_step.restype = ctypes.c_bool
    return library
