"""Causal attention over a paged cache, for prefill chunks, forced runs and single tokens in one launch.

A program takes a tile: a few consecutive tokens of one sequence, with all query heads of one key head as its rows, so
that each key is read once for the group. A step with too few tiles to fill the GPU also splits each tile's keys
between programs, and a second kernel merges their results.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from mortise_worker.runners.cuda.kernels.blocks import cut, power_of_two

MOST_SPLITS = 16
# Beyond it, the blocks would not fit the shared memory of the smaller GPUs.
LARGEST_HEAD = 256

_NO_WINDOW = 2**30


class PagedAttention:
    """One step's attention, for all layers. Each call overwrites the result of the last.

    A row of `tiles` has a tile's first token in the step, its count of tokens (0 for padding), its first position, and
    where its sequence's pages begin in `pages`. A tile's tokens times the heads of a group are at most `rows`.
    """

    def __init__(self, like_queries: Tensor, tiles: Tensor, pages: Tensor, rows: int, splits: int) -> None:
        self._tiles, self._pages, self._rows, self._splits = tiles, pages, rows, splits
        tokens, heads, head_size = like_queries.shape
        # Zeros, as padding tokens are in no tile.
        self._result = torch.zeros_like(like_queries)
        self._parts, self._masses = self._result, None
        if splits > 1:
            self._parts = like_queries.new_zeros(tokens, heads, splits, head_size, dtype=torch.float32)
            self._masses = self._parts.new_zeros(tokens, heads, splits)

    def __call__(self, queries: Tensor, cache: Tensor, window: int | None) -> Tensor:
        """Attends for one layer.

        Queries are [tokens, heads, head size], and the cache is [pages, key or value, key heads, tokens, head size].
        """
        tokens, heads, head_size = queries.shape
        _, _, key_heads, page_tokens, _ = cache.shape
        columns = max(16, power_of_two(head_size))
        keys, warps = (64, 4) if columns <= 128 else (32, 8)
        attend_kernel[len(self._tiles), key_heads, self._splits](
            *(queries, cache, self._tiles, self._pages, self._parts, self._masses),
            *(math.log2(math.e) / math.sqrt(head_size), min(window or _NO_WINDOW, _NO_WINDOW)),
            *(heads // key_heads, key_heads, head_size, page_tokens, self._rows, columns, keys),
            num_warps=warps,
            num_stages=2,
        )
        if self._masses is not None:
            rows, _, grid = cut(tokens * heads, columns, 128)
            merge_kernel[grid](
                *(self._parts, self._masses, self._result, tokens * heads, self._splits),
                *(head_size, rows, columns, MOST_SPLITS),
            )
        return self._result.flatten(1)


@triton.jit(do_not_specialize=["window"])
def attend_kernel(
    queries,
    cache,
    tiles,
    pages,
    parts,
    masses,
    scale,
    window,
    group: tl.constexpr,
    key_heads: tl.constexpr,
    head_size: tl.constexpr,
    page_tokens: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    keys: tl.constexpr,
):
    tile = tiles + 4 * tl.program_id(0)
    count = tl.load(tile + 1)
    if count == 0:
        return
    first_token, first_position, first_page = tl.load(tile), tl.load(tile + 2), tl.load(tile + 3)
    key_head, split, splits = tl.program_id(1), tl.program_id(2), tl.num_programs(2)

    row, column = tl.arange(0, rows), tl.arange(0, columns)[None, :]
    token = row // group
    query_row = ((first_token + token).to(tl.int64) * key_heads + key_head) * group + row % group
    inside = (token < count)[:, None] & (column < head_size)
    query = tl.load(queries + query_row[:, None] * head_size + column, inside, 0)
    position = (first_position + token)[:, None]

    earliest, latest = tl.maximum(first_position - window + 1, 0), first_position + count
    share = (latest - earliest + splits * keys - 1) // (splits * keys) * keys
    begin = earliest + split * share
    end = tl.minimum(begin + share, latest)

    # Finite, so that a row which sees no key of a block gives zeros and not NaN.
    peak = tl.full([rows], -1e30, tl.float32)
    mass = tl.zeros([rows], tl.float32)
    total = tl.zeros([rows, columns], tl.float32)
    for start in range(begin, end, keys):
        at = start + tl.arange(0, keys)
        page = tl.load(pages + first_page + at // page_tokens, at < end, 0).to(tl.int64)
        entry = ((page * (2 * key_heads) + key_head) * page_tokens + at % page_tokens)[:, None] * head_size + column
        # What lies past the end has never been written, and may be NaN.
        written = (at < end)[:, None] & (column < head_size)
        key = tl.load(cache + entry, written, 0)
        value = tl.load(cache + key_heads * page_tokens * head_size + entry, written, 0)

        visible = (at[None, :] <= position) & (at[None, :] > position - window)
        scores = tl.where(visible, tl.dot(query, tl.trans(key)) * scale, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        mass = mass * fade + tl.sum(weights, 1)
        total = tl.dot(weights.to(value.dtype), value, total * fade[:, None])
        peak = higher

    mass = tl.where(mass > 0, mass, 1)
    part = query_row * splits + split
    tl.store(parts + part[:, None] * head_size + column, total / mass[:, None], inside)
    if masses is not None:
        tl.store(masses + part, peak + tl.log2(mass), token < count)


@triton.jit(do_not_specialize=["height", "splits"])
def merge_kernel(
    parts,
    masses,
    result,
    height,
    splits,
    head_size: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    most_splits: tl.constexpr,
):
    row = tl.program_id(0) * rows + tl.arange(0, rows)[:, None]
    split, column = tl.arange(0, most_splits)[None, :], tl.arange(0, columns)[None, :]
    part, exists = row * splits + split, (row < height) & (split < splits)
    mass = tl.load(masses + part, exists, -1e30)
    weights = tl.exp2(mass - tl.max(mass, 1)[:, None])
    values = tl.load(
        parts + part[:, :, None] * head_size + column[:, None, :],
        exists[:, :, None] & (column < head_size)[:, None, :],
        0,
    )
    merged = tl.sum(values * weights[:, :, None], 1) / tl.sum(weights, 1)[:, None]
    tl.store(result + row * head_size + column, merged, (row < height) & (column < head_size))
