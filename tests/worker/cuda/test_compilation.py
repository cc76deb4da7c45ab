import json
import os
import subprocess
import sys
from collections import Counter

# Of the GPUs with the least: compute capabilities 8.6 and 8.9.
SHARED_BYTES = 99 * 1024


def test_each_kernel_compiles_in_bfloat16_and_once_for_all_step_sizes(request):
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.worker.cuda.compile_kernels", "80", "90"],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        cwd=request.config.rootpath,
    )
    kernels = json.loads(output)
    # Attention has low tiles with splits, high ones without, and heads of 256.
    names = [
        "add_and_norm_kernel",
        "embed_kernel",
        "gate_kernel",
        "rotate_and_store_kernel",
        "attend_kernel",
        "attend_kernel",
        "attend_kernel",
        "merge_kernel",
        "apply_masks_kernel",
        "race_kernel",
    ]
    for capability in (80, 90):
        assert Counter(kernel["name"] for kernel in kernels if kernel["capability"] == capability) == Counter(names)
    for kernel in kernels:
        assert kernel["code_bytes"] > 0
        assert kernel["shared_bytes"] <= SHARED_BYTES
        assert kernel["uses_tensor_cores"] == (kernel["name"] == "attend_kernel")
