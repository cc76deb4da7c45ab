"""The least time that this machine's memory and arithmetic allow for a step. Attention is counted as free."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from mortise_worker import host

host.prepare_for_torch()

import torch  # noqa: E402

from mortise_model.files import ModelFiles  # noqa: E402
from mortise_worker.model.architecture import Architecture  # noqa: E402

_WEIGHT_BYTES = 2


def timings(work: Callable[[], object], seconds: float = 1) -> list[float]:
    work()
    results = []
    while sum(results) < seconds or len(results) < 3:
        began = time.perf_counter()
        work()
        results.append(time.perf_counter() - began)
    return results


@dataclass(frozen=True)
class Limits:
    sizes: Architecture
    bytes_a_second: float
    operations_a_second: float

    @classmethod
    def measure(cls, model: str) -> "Limits":
        """The best that torch's own kernels reach on large tensors."""
        memory, side = torch.ones(2**27), 1536
        squares = [torch.rand(side, side).to(dtype) for dtype in (torch.float32, torch.bfloat16)]
        product = min(min(timings(lambda square=square: square @ square)) for square in squares)
        reading = memory.nbytes / min(timings(memory.sum))
        return cls(Architecture.read(ModelFiles(model)), reading, 2 * side**3 / product)

    def step_seconds(self, tokens: int, outputs: int, share_of_head: float = 1) -> float:
        layers, head = self.sizes.layer_weights, share_of_head * self.sizes.table_weights if outputs else 0
        reading = _WEIGHT_BYTES * (layers + head) / self.bytes_a_second
        return max(reading, 2 * (tokens * layers + outputs * head) / self.operations_a_second)

    def __str__(self) -> str:
        return f"Limits: {self.bytes_a_second / 1e9:.0f} GB/s of reads, and {self.operations_a_second / 1e9:.0f} Gop/s."
