"""The matrix product of a small step, whose time is that of reading the weights.

Each program streams a few rows of the matrix. It asks for their beginnings before its input is ready, so the memory
stays busy while the small kernels between two products run.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from mortise_worker.runners.cuda.kernels.blocks import power_of_two
from mortise_worker.runners.cuda.kernels.chaining import await_turn, chaining, prefetch

# The least that a matrix instruction takes, so that fewer tokens would be no faster.
MOST_TOKENS = 16


class Tiling(NamedTuple):
    rows: int
    columns: int
    warps: int
    stages: int
    # How many columns are prefetched.
    ahead: int


# A matrix with fewer rows needs lower tiles, or there would be too few to keep every processor busy.
_LOW_MATRIX = 4096
_LOW = Tiling(16, 256, 2, 5, 1024)
_HIGH = Tiling(32, 256, 2, 4, 1024)


def multiply(inputs: Tensor, weight: Tensor, bias: Tensor | None, gated: bool) -> Tensor:
    """Applies a linear layer. If `gated`, it returns SiLU of each result's first half, times its second half."""
    tokens, (height, width) = len(inputs), weight.shape
    results = inputs.new_empty(tokens, height // 2 if gated else height)
    rows, columns, warps, stages, ahead = _LOW if height <= _LOW_MATRIX else _HIGH
    multiply_kernel[-(-height // rows),](
        *(inputs, weight, bias, results, tokens, results.shape[1], width, gated),
        *(MOST_TOKENS, rows, min(columns, max(16, power_of_two(width))), ahead),
        num_warps=warps,
        num_stages=stages,
        **chaining(),
    )
    return results


@triton.jit(do_not_specialize=["tokens"])
def multiply_kernel(
    inputs,
    weight,
    bias,
    results,
    tokens,
    outputs,
    width,
    gated: tl.constexpr,
    most_tokens: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    ahead: tl.constexpr,
    chained: tl.constexpr,
):
    # With a gate, half of the program's rows are from each half of the matrix.
    own: tl.constexpr = rows // 2 if gated else rows
    first, place = tl.program_id(0).to(tl.int64) * own, tl.arange(0, rows)[:, None]
    row = tl.minimum(first + place % own, outputs - 1) + place // own * outputs
    if chained:
        if ahead:
            prefetch(weight + row * width + tl.minimum(64 * tl.arange(0, ahead // 64), width - 1)[None, :])
        await_turn()

    token = tl.arange(0, most_tokens)
    total = tl.zeros([rows, most_tokens], tl.float32)
    for start in range(0, width, columns):
        column = start + tl.arange(0, columns)[None, :]
        block = tl.load(weight + row * width + column, column < width, 0)
        values = tl.load(inputs + token[:, None] * width + column, (token < tokens)[:, None] & (column < width), 0)
        total = tl.dot(block, tl.trans(values), total)
    if bias is not None:
        total += tl.load(bias + row).to(tl.float32)
    if gated:
        gates, factors = tl.split(tl.permute(tl.reshape(total, [2, own, most_tokens]), [1, 2, 0]))
        total = gates * tl.sigmoid(gates) * factors
    output = first + tl.arange(0, own)[:, None]
    tl.store(results + token[None, :] * outputs + output, total, (token < tokens)[None, :] & (output < outputs))
