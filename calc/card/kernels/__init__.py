"""Kernels that need CUDA. The Python around each one runs as it is, and the kernel itself only has its work counted."""
