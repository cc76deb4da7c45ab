"""Triton kernels, each with the function that launches it.

No launch depends on what a tensor holds, so all can be captured. No kernel writes to a tensor that it reads: threads
may hold copies of one element. Sizes that change between steps are not specialised on, so no step waits for a compiler.
"""
