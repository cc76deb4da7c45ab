"""The least time that this machine's memory and arithmetic allow for a step. Attention is counted as free."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from mortise_worker import host

host.prepare_for_torch()

import torch  # noqa: E402

from mortise_model.files import ModelFiles  # noqa: E402
from mortise_worker.model.architecture import Architecture  # noqa: E402

_WEIGHT_BYTES = {None: 2, "int8": 1, "int4": 0.5}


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
    # An instruction on bytes has four times the products of one on floats. Torch has no kernel that nears it.
    integer_operations_a_second: float

    @classmethod
    def measure(cls, model: str, threads: int | None = None) -> "Limits":
        """The best that torch's own kernels reach on large tensors."""
        torch.set_num_threads(threads or torch.get_num_threads())
        memory, side = torch.ones(2**27), 1536
        # Without instructions for bfloat16, one such product takes many seconds.
        has_bf16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))
        squares = [torch.rand(side, side).to(dtype) for dtype in (torch.float32, torch.bfloat16)[: 1 + has_bf16]]
        rates = [2 * side**3 / min(timings(lambda square=square: square @ square)) for square in squares]
        reading = memory.nbytes / min(timings(memory.sum))
        return cls(Architecture.read(ModelFiles(model)), reading, max(rates), 4 * rates[0])

    def step_seconds(self, tokens: int, outputs: int, share_of_head: float = 1) -> float:
        return self.least_seconds(1, tokens, outputs, share_of_head=share_of_head if outputs else 0)

    def least_seconds(
        self, steps: float, tokens: int, outputs: int, quantization: str | None = None, share_of_head: float = 1
    ) -> float:
        """The time to read the weights once in each step, or that for the arithmetic if it is longer."""
        layers, head = self.sizes.layer_weights, share_of_head * self.sizes.table_weights
        reading = steps * _WEIGHT_BYTES[quantization] * (layers + head) / self.bytes_a_second
        rate = self.integer_operations_a_second if quantization else self.operations_a_second
        return max(reading, 2 * (tokens * layers + outputs * head) / rate)

    def __str__(self) -> str:
        return (
            f"Limits: {self.bytes_a_second / 1e9:.0f} GB/s of reads, and {self.operations_a_second / 1e9:.0f} Gop/s, "
            f"or {self.integer_operations_a_second / 1e9:.0f} on bytes."
        )
