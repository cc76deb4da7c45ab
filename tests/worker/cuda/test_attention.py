import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mortise_worker.engine.chunks import PAGE_TOKENS, Chunk, pages_for
from mortise_worker.runners.cuda.buckets import Bucket, bucket_sizes
from mortise_worker.runners.cuda.kernels.attention import PagedAttention
from mortise_worker.runners.cuda.kernels.layers import rotate_and_store
from mortise_worker.runners.reference.attention import PagedStep, Scoring

SHARED = [7, 2, 5, 0, 3]


def make_chunks(shapes):
    """From the count of shared pages, of the chunk's own earlier tokens, and of its new ones."""
    chunks, free = [], 8
    for shared, own, count in shapes:
        pages = list(range(free, free + pages_for(own + count)))[::-1]
        free += len(pages)
        chunks.append(Chunk([1] * count, shared * PAGE_TOKENS + own, SHARED[:shared] + pages, outputs=min(count, 2)))
    return chunks, free


def slots(chunk, start, end):
    return [chunk.pages[at // PAGE_TOKENS] * PAGE_TOKENS + at % PAGE_TOKENS for at in range(start, end)]


RAGGED = [(5, 3, 1), (5, 0, 7), (0, 0, 19), (2, 15, 2), (0, 0, 1)]


@pytest.mark.parametrize(
    ("shapes", "size", "processors", "heads", "window", "dtype"),
    [
        pytest.param(RAGGED, 32, 1, (4, 2, 32), None, torch.float32, id="ragged"),
        pytest.param(RAGGED, 32, 1, (4, 1, 128), None, torch.float16, id="half"),
        pytest.param(RAGGED, 32, 8, (2, 1, 256), 70, torch.float16, id="largest head"),
        pytest.param(RAGGED, 30, 1, (7, 1, 24), 9, torch.float32, id="odd group and head"),
        pytest.param(RAGGED, 32, 12, (2, 1, 16), 70, torch.float32, id="split window"),
        pytest.param([(5, 150, 1)], 1, 132, (4, 2, 64), None, torch.float16, id="most splits"),
        pytest.param([(3, 10, 12)], 16, 4, (1, 1, 16), None, torch.float32, id="a split that rows do not see"),
        pytest.param([(5, 0, 3)], 4, 1, (32, 1, 16), 1, torch.float32, id="wide group"),
        pytest.param([(0, 0, 150), (4, 1, 120), (5, 9, 1)], 288, 1, (2, 1, 16), 21, torch.float32, id="high tiles"),
    ],
)
def test_the_kernels_equal_the_reference_attention(shapes, size, processors, heads, window, dtype):
    torch.manual_seed(0)
    heads, key_heads, head_size = heads
    chunks, pages = make_chunks(shapes)
    used = sum(len(chunk.tokens) for chunk in chunks)
    # Whatever was never written is poison, and so is the padding.
    flat = torch.full((1, pages * PAGE_TOKENS, 2, key_heads, head_size), torch.nan)
    for chunk in chunks:
        flat[0, slots(chunk, 0, chunk.start)] = torch.randn(chunk.start, 2, key_heads, head_size).to(dtype).float()
    projected = torch.randn(size, heads + 2 * key_heads, head_size).to(dtype)
    projected[used:] = torch.nan

    def paged():
        return flat[0].unflatten(0, (pages, PAGE_TOKENS)).permute(0, 2, 3, 1, 4).to(dtype).contiguous().clone()

    cache, bucket = paged(), Bucket(size, len(chunks), heads, key_heads, processors)
    fields = bucket.fields(torch.from_numpy(bucket.describe(chunks)))
    queries = rotate_and_store(projected.flatten(1), None, None, 0.0, cache, fields.slots)
    actual = PagedAttention(queries, fields.tiles, fields.pages, bucket.tile_rows, bucket.splits)(
        queries, cache, window
    )

    parts = projected[:used].float().split([heads, key_heads, key_heads], dim=1)
    reference = PagedStep(chunks, flat.device, False)
    reference.store(flat[0], *parts[1:])
    expected = reference.attend(flat[0], parts[0], Scoring(head_size**-0.5), window).view(used, -1)
    tolerance = 1e-5 if dtype == torch.float32 else 3e-3
    torch.testing.assert_close(actual[:used].float(), expected, atol=tolerance, rtol=tolerance)
    assert not actual[used:].any()
    torch.testing.assert_close(cache, paged(), atol=0, rtol=0, equal_nan=True)


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 40), st.integers(1, 90)), min_size=1, max_size=6),
    st.sampled_from([1, 3, 4, 16, 20]),
)
def test_any_step_fits_its_bucket_with_each_token_in_one_tile(shapes, group):
    chunks, _ = make_chunks(shapes)
    expected = [slot for chunk in chunks for slot in slots(chunk, chunk.start, chunk.end)]
    size = next(size for size in bucket_sizes(2048) if size >= len(expected))
    bucket = Bucket(size, len(chunks), group, 1, 132)
    array = bucket.describe(chunks)
    fields = bucket.fields(array)

    assert fields.slots.tolist() == expected + [-1] * (size - len(expected))
    tiled = [
        (first + place, fields.pages[pages + (position + place) // PAGE_TOKENS], position + place)
        for first, count, position, pages in fields.tiles
        for place in range(count)
    ]
    assert tiled == [(token, slot // PAGE_TOKENS, fields.positions[token]) for token, slot in enumerate(expected)]
    assert fields.tiles[:, 1].max() * group <= bucket.tile_rows
    ends = np.cumsum([len(chunk.tokens) for chunk in chunks])
    outputs = [row for chunk, end in zip(chunks, ends, strict=True) for row in range(end - chunk.outputs, end)]
    assert fields.outputs[: len(outputs)].tolist() == outputs
    assert all((field.ctypes.data - array.ctypes.data) % 16 == 0 for field in fields)


def test_buckets_are_few_and_waste_little():
    assert bucket_sizes(1) == [1]
    assert bucket_sizes(35) == [1, 2, 4, 8, 16, 24, 32, 35]
    sizes = np.array(bucket_sizes(2048))
    assert (len(sizes), sizes[-1]) == (51, 2048)
    assert ((sizes[1:] - sizes[:-1]) / sizes[1:])[sizes[:-1] >= 64].max() <= 1 / 9
