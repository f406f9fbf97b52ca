"""Makes CPU tensors allocate as CUDA's do. Kernels are replaced in the dispatcher, which also covers recomputation."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from .attention import scaled_dot_product_attention

aten = torch.ops.aten

# CUDA's autocast raises these to fp32 and the CPU's does not (ATen/autocast_mode.h).
RAISED_TO_FP32 = (
    *("exp", "expm1", "log", "log2", "log1p", "reciprocal", "rsqrt", "softplus", "logsumexp"),
    *("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar", "layer_norm", "rms_norm", "group_norm"),
)
GIVEN_FP32_OUTPUT = ("softmax.int", "log_softmax.int", "cumsum", "sum", "sum.dim_IntList", "linalg_vector_norm")
# The reverse. Inside cross_entropy, log_softmax then stays in 16 bits and only nll_loss is raised.
LEFT_ALONE = ("cross_entropy_loss", "cat", "stack", "index_copy")

_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)


@contextmanager
def cuda_rules(has_flash: bool) -> Iterator[None]:
    with torch.library._scoped_library("aten", "IMPL") as library:
        replace = partial(library.impl, allow_override=True)
        with warnings.catch_warnings(action="ignore"):
            for name in RAISED_TO_FP32:
                replace(name, partial(_in_fp32, _overload(name)), "AutocastCPU")
            for name in GIVEN_FP32_OUTPUT:
                replace(name, partial(_to_fp32, _overload(name)), "AutocastCPU")
            for name in LEFT_ALONE:
                replace(name, torch.library.fallthrough_kernel, "AutocastCPU")
            replace("dropout", _dropout, "AutogradCPU")
            replace("softmax.int", partial(_softmax, _Softmax.apply), "AutogradCPU")
            replace("log_softmax.int", partial(_softmax, aten._log_softmax), "AutogradCPU")
            replace("scaled_dot_product_attention", partial(scaled_dot_product_attention, has_flash), "AutogradCPU")
        yield


def _overload(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")


def _is_half(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)


def _in_fp32(operation: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        return operation(*(value.float() if _is_half(value) else value for value in args), **kwargs)


def _to_fp32(operation: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
    asked = kwargs.get("dtype") or any(isinstance(value, torch.dtype) for value in args)
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        if asked or not _is_half(values):
            return operation(values, *args, **kwargs)
        return operation(values, *args, **kwargs | {"dtype": torch.float32})


def _dropout(values: Any, probability: float, train: bool) -> Any:
    """One fused kernel with a 1-byte mask. The CPU's keeps noise of the input's dtype."""
    return aten.native_dropout(values, probability, True)[0] if train and probability else values


def _softmax(kernel: Callable[..., Any], values: Any, dim: int, dtype: Any = None) -> Any:
    """fp16 input gives fp32 output with no copy; bf16 is converted first (ATen/native/SoftMax.cpp)."""
    fused = values.dtype == torch.float16 and dtype == torch.float32
    return kernel(values if fused or dtype is None else values.to(dtype), dim, fused)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Any, dim: int, half_to_float: bool) -> Any:
        output = aten._softmax(values, dim, half_to_float)
        ctx.save_for_backward(output)
        ctx.dim, ctx.dtype = dim, values.dtype
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        (output,) = ctx.saved_tensors
        product = gradient * output  # CUDA's kernel starts from this buffer (ATen/native/cuda/SoftMax.cu)
        return aten._softmax_backward_data(product, output, ctx.dim, ctx.dtype), None, None
