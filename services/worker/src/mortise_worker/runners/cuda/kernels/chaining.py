"""Lets a kernel start while the one before it still runs, on GPUs of compute capability 9.0 or later.

Most kernels of a small step take no longer than their own launch. A chained kernel is launched early, and then waits
until the one before it has ended. Every program must wait, before it writes anything or reads what the step computes.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


def chaining() -> dict[str, bool]:
    """Returns the arguments of a launch that chain it, if the current GPU can."""
    able = not triton.knobs.runtime.interpret and triton.runtime.driver.active.get_current_target().arch >= 90
    return {"chained": able, "launch_pdl": able}


@triton.jit
def await_turn():
    """Lets the next kernel be launched, and waits for the results of the one before."""
    gdc_launch_dependents()
    gdc_wait()


@triton.jit
def prefetch(pointers):
    """Has the L2 cache fetch the line of each address."""
    tl.inline_asm_elementwise("prefetch.global.L2 [$1]; mov.u32 $0, 0;", "=r,l", [pointers], tl.int32, False, 1)
