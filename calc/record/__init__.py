"""Hollow tensors, CUDA's rules, stand-ins for GPU kernels, and the recorder that watches them.

This package needs torch and nothing else, not even the rest of `calc`. Its imports are relative, so that the folder
can be loaded by itself in another Python environment.
"""
