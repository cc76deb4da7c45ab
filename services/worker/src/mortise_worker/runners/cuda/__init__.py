"""The CUDA runner. All but `device.py` also runs on a CPU, with the kernels in Triton's interpreter."""
