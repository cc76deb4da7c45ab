"""Compiles each kernel in Mistral-7B's shapes, with Qwen3's head norms, and prints what the GPU would be given.

Needs a process without the interpreter. All is Triton's own path from arguments to machine code, but for the driver.
"""

import json
import sys
from functools import partialmethod
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from mortise_worker.runners.cuda.kernels import attention, layers, sampling


def launch_all(tokens):
    def empty(*shape, dtype=torch.bfloat16):
        return torch.empty(shape, dtype=dtype)

    hidden, cache, numbers = empty(tokens, 4096), empty(1, 2, 8, 16, 128), empty(tokens, 4, dtype=torch.int32)
    layers.add_and_norm(hidden, hidden, hidden[0], 1e-5)
    layers.embed(hidden, numbers[:, 0], numbers)
    layers.gate(empty(tokens, 2 * 14336))
    turns = empty(tokens, 128, dtype=torch.float32)
    queries = layers.rotate_and_store(empty(tokens, 6144), turns, empty(256), 1e-5, cache, numbers)
    attention.PagedAttention(queries, numbers, numbers, rows=16, splits=min(tokens + 1, 16))(queries, cache, tokens)
    attention.PagedAttention(queries, numbers, numbers, rows=64, splits=1)(queries, cache, None)
    queries, cache = empty(tokens, 16, 256), empty(1, 2, 8, 16, 256)
    attention.PagedAttention(queries, numbers, numbers, rows=64, splits=1)(queries, cache, None)
    longs = empty(tokens, 3, dtype=torch.int64)
    scores = sampling.apply_masks(empty(tokens, 32768), empty(1, 1024, dtype=torch.int32), longs)
    sampling.race(scores, scores, longs)


def main(capabilities):
    kernels, run = {}, triton.JITFunction.run

    def compile_only(function, *arguments, warmup, **options):
        kernel = run(function, *arguments, warmup=True, **options)
        kernels[kernel.hash] = {
            "name": kernel.name,
            "capability": kernel.metadata.target.arch,
            "shared_bytes": kernel.metadata.shared,
            "code_bytes": len(kernel.asm["cubin"]),
            "uses_tensor_cores": "mma" in kernel.asm["ptx"],
        }

    triton.JITFunction.run = partialmethod(compile_only)
    for capability in capabilities:
        driver = SimpleNamespace(
            get_current_device=lambda capability=capability: capability,
            get_current_stream=lambda _: 0,
            get_current_target=lambda capability=capability: GPUTarget("cuda", capability, 32),
        )
        triton.runtime.driver.set_active(driver)
        for tokens in (1, 3, 32):
            launch_all(tokens)
    print(json.dumps(list(kernels.values())))


if __name__ == "__main__":
    main(map(int, sys.argv[1:]))
