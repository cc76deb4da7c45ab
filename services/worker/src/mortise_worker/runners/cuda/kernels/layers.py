"""All that lies between a layer's matrix products but attention, in float32 and in one pass each."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from mortise_worker.runners.cuda.kernels.blocks import cut


def embed(table: Tensor, tokens: Tensor, picked: Tensor) -> Tensor:
    """Returns each token's row of the table. The token `~n` stands for `picked[n]`."""
    height, width = len(tokens), table.shape[1]
    embedded = table.new_empty(height, width)
    rows, columns, grid = cut(height, width, 1024)
    embed_kernel[grid](table, tokens, picked, embedded, height, width, rows, columns)
    return embedded


def add_and_norm(residual: Tensor, update: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Returns the sum of the residual and the update, and its RMS norm."""
    height, width = residual.shape
    total, normed = torch.empty_like(residual), torch.empty_like(residual)
    rows, columns, grid = cut(height, width, 4096, whole_rows=True)
    add_and_norm_kernel[grid](
        residual, update, weight, total, normed, height, epsilon, width, rows, columns, num_warps=8
    )
    return total, normed


def gate(joined: Tensor) -> Tensor:
    """Returns SiLU of each row's first half, times its second half."""
    height, width = len(joined), joined.shape[1] // 2
    gated = joined.new_empty(height, width)
    rows, columns, grid = cut(height, width, 1024)
    gate_kernel[grid](joined, gated, height, width, rows, columns)
    return gated


def rotate_and_store(
    projected: Tensor, turns: Tensor | None, norms: Tensor | None, epsilon: float, cache: Tensor, slots: Tensor
) -> Tensor:
    """Norms and rotates queries and keys, writes keys and values to the cache, and returns the queries.

    A row of `projected` has a token's query, key and value heads, and a row of `turns` its cosines and then its sines.
    `norms` has the weights for queries and then those for keys. A token whose slot is negative is not stored.
    """
    _, _, key_heads, page_tokens, head_size = cache.shape
    tokens, all_heads = len(projected), projected.shape[1] // head_size
    heads = all_heads - 2 * key_heads
    queries = projected.new_empty(tokens, heads, head_size)
    rows, columns, grid = cut(tokens * all_heads, head_size // 2, 1024, whole_rows=True)
    rotate_and_store_kernel[grid](
        *(projected, turns, norms, cache, slots, queries, tokens, epsilon),
        *(heads, key_heads, head_size, page_tokens, rows, columns),
    )
    return queries


@triton.jit(do_not_specialize=["height"])
def embed_kernel(
    table, tokens, picked, embedded, height, width: tl.constexpr, rows: tl.constexpr, columns: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows)[:, None]
    column = tl.program_id(1) * columns + tl.arange(0, columns)[None, :]
    inside = (row < height) & (column < width)
    token = tl.load(tokens + row, row < height, 0)
    token = tl.where(token < 0, tl.load(picked + (-1 - token), token < 0, 0), token).to(tl.int64)
    tl.store(embedded + row * width + column, tl.load(table + token * width + column, inside), inside)


@triton.jit(do_not_specialize=["height"])
def add_and_norm_kernel(
    residual,
    update,
    weight,
    total,
    normed,
    height,
    epsilon,
    width: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows)[:, None]
    column = tl.arange(0, columns)[None, :]
    place, inside = row * width + column, (row < height) & (column < width)
    values = tl.load(residual + place, inside, 0).to(tl.float32) + tl.load(update + place, inside, 0).to(tl.float32)
    tl.store(total + place, values, inside)
    scale = tl.rsqrt(tl.sum(values * values, 1) / width + epsilon)[:, None]
    tl.store(normed + place, values * scale * tl.load(weight + column, column < width, 0).to(tl.float32), inside)


@triton.jit(do_not_specialize=["height"])
def gate_kernel(joined, gated, height, width: tl.constexpr, rows: tl.constexpr, columns: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows)[:, None]
    column = tl.program_id(1) * columns + tl.arange(0, columns)[None, :]
    inside = (row < height) & (column < width)
    first = tl.load(joined + row * (2 * width) + column, inside, 0).to(tl.float32)
    second = tl.load(joined + row * (2 * width) + width + column, inside, 0).to(tl.float32)
    tl.store(gated + row * width + column, first * tl.sigmoid(first) * second, inside)


@triton.jit(do_not_specialize=["tokens"])
def rotate_and_store_kernel(
    projected,
    turns,
    norms,
    cache,
    slots,
    queries,
    tokens,
    epsilon,
    heads: tl.constexpr,
    key_heads: tl.constexpr,
    head_size: tl.constexpr,
    page_tokens: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
):
    half: tl.constexpr = head_size // 2
    row = tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows)[:, None]
    column = tl.arange(0, columns)[None, :]
    token, head = row // (heads + 2 * key_heads), row % (heads + 2 * key_heads)
    inside = (token < tokens) & (column < half)
    low = tl.load(projected + row * head_size + column, inside, 0).to(tl.float32)
    high = tl.load(projected + row * head_size + half + column, inside, 0).to(tl.float32)

    is_value = head >= heads + key_heads
    if norms is not None:
        scale = tl.rsqrt(tl.sum(low * low + high * high, 1) / head_size + epsilon)[:, None]
        weights = norms + tl.where(head < heads, 0, head_size) + column
        low = tl.where(is_value, low, low * scale * tl.load(weights, inside, 0).to(tl.float32))
        high = tl.where(is_value, high, high * scale * tl.load(weights + half, inside, 0).to(tl.float32))
    if turns is not None:
        cosine = tl.load(turns + token * head_size + column, inside & ~is_value, 1)
        sine = tl.load(turns + token * head_size + half + column, inside & ~is_value, 0)
        low, high = low * cosine - high * sine, high * cosine + low * sine

    query = queries + (token * heads + head) * head_size + column
    tl.store(query, low, inside & (head < heads))
    tl.store(query + half, high, inside & (head < heads))

    slot = tl.load(slots + token, token < tokens, -1).to(tl.int64)
    sheet = slot // page_tokens * (2 * key_heads) + head - heads
    entry = cache + (sheet * page_tokens + slot % page_tokens) * head_size + column
    stored = inside & (head >= heads) & (slot >= 0)
    tl.store(entry, low, stored)
    tl.store(entry + half, high, stored)
