"""All that only a GPU executes: pinned memory, streams and graphs. On a CPU, each is the plain thing it stands for.

Steps use the default stream alone, so they run in the order in which they are queued.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

Work = Callable[[], None]


def current(device: torch.device) -> AbstractContextManager[Any]:
    """Makes the device the calling thread's current GPU. Triton launches on that, wherever the tensors are."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1


def copy_to(target: Tensor, array: NDArray[Any]) -> Tensor:
    """Queues a copy to the device through pinned memory, as a copy from ordinary memory may wait for the GPU.

    torch reuses a pinned block only once the copies from it have run, so no reference to it needs keeping.
    """
    source = torch.from_numpy(array)
    return target.copy_(source.pin_memory() if target.is_cuda else source, non_blocking=True)


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    return copy_to(torch.empty_like(torch.from_numpy(array), device=device), array)


def download(tensor: Tensor) -> NDArray[Any]:
    """Copies a tensor to the host. This waits for all that is queued, without the GIL, and raises any device error."""
    return begin_download(tensor)()


def begin_download(tensor: Tensor) -> Callable[[], NDArray[Any]]:
    """Queues a copy to the host, and returns the function that waits for it, but not for what is queued later."""
    if not tensor.is_cuda:
        return tensor.numpy
    copy = tensor.to("cpu", non_blocking=True)  # into pinned memory
    copied = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> NDArray[Any]:
        copied.synchronize()
        return copy.numpy()

    return wait


def capture(works: Mapping[int, Work], device: torch.device) -> dict[int, Work]:
    """Turns each piece of work into the replay of a CUDA graph.

    The graphs share their memory and are replayed in any order, so a work must leave its result in a tensor that was
    made before, and keep none of its own.
    """
    if device.type != "cuda":
        return dict(works)
    replays: dict[int, Work] = {}
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
    torch.cuda.synchronize(device)
    with torch.cuda.stream(stream):
        # The largest first, so that the others fit into its memory.
        for size in sorted(works, reverse=True):
            works[size]()  # compiles kernels and sets cuBLAS up for this stream, which a capture must not
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=pool, stream=stream):
                works[size]()
            replays[size] = graph.replay
    torch.cuda.synchronize(device)
    return replays
