"""Packs weights as `linear.h` wants them, and quantises them on the way if asked to."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mortise_worker.model.layout import Projection, Weight

# Every width must be a multiple of this, which is the widest panel and the length of a quantised block.
WIDTH_MULTIPLE = 32

# Reads a matrix as the bits of bfloat16, and a vector as float32.
Reader = Callable[[Weight], NDArray[Any]]


class Bits(NamedTuple):
    """How many bits a number takes: in the layers' matrices, in the embedding and the head, and in the KV cache."""

    layers: int
    tables: int
    cache: int

    def weight_bytes(self, layer_weights: int, table_weights: int) -> int:
        return _packed_bytes(layer_weights, self.layers) + _packed_bytes(table_weights, self.tables)


class Linear(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("weights", "codes", "units", "biases")),
        *((name, ctypes.c_int32) for name in ("panels", "inputs", "bits")),
    )


class Packer:
    """Stacks each kind of tensor over the layers, as arrays that large get huge pages. Holds on to the results."""

    def __init__(self, library: ctypes.CDLL, read: Reader, threads: int) -> None:
        self.arrays: list[NDArray[Any]] = []
        self.panel_width: int = 2 * library.mortise_lanes()
        self._library, self._read, self._threads = library, read, threads

    def keep(self, array: NDArray[Any]) -> int:
        """Keeps the array alive, and returns its address."""
        self.arrays.append(array)
        return array.ctypes.data

    def norms(self, layers: Sequence[Weight | None], offset: float) -> int | None:
        found = [self._read(weight) for weight in layers if weight]
        return self.keep(np.array(found, np.float32) + offset) if found else None

    def linear(self, layers: list[list[Projection]], bits: int, interleave: bool = False) -> Linear:
        """Joins the outputs of each layer's projections: one after the other, or half a panel of each in turn."""
        maps = len(layers) * math.prod(layers[0][0].weight.shape[:-2])
        for index, parts in enumerate(self._matrices(layers, interleave)):
            panels = self._panels(parts, interleave).transpose(0, 2, 1)
            if index == 0:
                count, inputs = len(panels), 2 * panels.shape[1]
                weights = aligned((maps, count, inputs * bits // 32, self.panel_width), np.uint32)
                linear = Linear(weights=self.keep(weights), panels=count, inputs=inputs, bits=bits)
                if bits < 16:
                    linear.codes = self.keep(aligned((maps, 2 * panels.size // WIDTH_MULTIPLE), np.int8))
                    linear.units = self.keep(aligned((maps, count), np.float32))
            if bits < 16:
                self._quantise(linear, index * count, panels)
            else:
                weights[index] = panels
        if any(bias for projections in layers for _, bias in projections):
            linear.biases = self.keep(np.array([self._biases(projections, interleave) for projections in layers]))
        return linear

    def _matrices(self, layers: list[list[Projection]], halved: bool) -> Iterator[list[NDArray[Any]]]:
        """Yields the parts of each layer's map, or of each of its experts' maps, whose gates and ups come as one."""
        for projections in layers:
            # Viewed as words, so that two neighbouring inputs stay together.
            parts = [self._read(weight).view(np.uint32) for weight, _ in projections]
            if parts[0].ndim == 2:
                yield parts
            else:
                yield from (np.split(expert, 2 if halved else 1) for expert in parts[0])

    def _biases(self, projections: list[Projection], interleave: bool) -> NDArray[Any]:
        parts = [self._read(bias) if bias else np.zeros(weight.shape[0], np.float32) for weight, bias in projections]
        return self._panels(parts, interleave)

    def _panels(self, parts: list[NDArray[Any]], interleave: bool) -> NDArray[Any]:
        rest = parts[0].shape[1:]
        if interleave:
            return np.concatenate([part.reshape(-1, self.panel_width // 2, *rest) for part in parts], axis=1)
        if padding := -sum(map(len, parts)) % self.panel_width:
            parts = [*parts, np.zeros((padding, *rest), parts[0].dtype)]
        return (np.concatenate(parts) if len(parts) > 1 else parts[0]).reshape(-1, self.panel_width, *rest)

    def _quantise(self, linear: Linear, first: int, panels: NDArray[Any]) -> None:
        def fill(span: tuple[int, int]) -> None:
            part = np.ascontiguousarray(panels[span[0] : span[1]])
            self._library.mortise_quantise(ctypes.byref(linear), first + span[0], len(part), part.ctypes.data)

        # A few panels at a time, so that their copy is still in the processor's cache when it is read.
        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(fill, pairwise([*range(0, len(panels), 16), len(panels)])))


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Returns an uninitialised array that starts on a 64-byte boundary."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 63, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _packed_bytes(weights: int, bits: int) -> int:
    # A quantised block has a scale of one byte.
    return weights * bits // 8 + (weights // WIDTH_MULTIPLE if bits < 16 else 0)
