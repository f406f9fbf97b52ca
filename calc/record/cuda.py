"""Makes CPU tensors allocate as CUDA's do. Kernels are replaced in the dispatcher, which also covers recomputation."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .attention import scaled_dot_product_attention
from .hollow import tensors_in

aten = torch.ops.aten
Kernel = Callable[..., Any]

# CUDA's autocast has a rule for each of these, and the CPU's has none (ATen/autocast_mode.h).
LOWERED = (
    *("_convolution", "convolution", "addmv", "addr", "einsum", "mv", "chain_matmul", "linalg_multi_dot"),
    *("_thnn_fused_lstm_cell", "_thnn_fused_gru_cell", "lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"),
    "_scaled_dot_product_flash_attention",
)
RAISED_TO_FP32 = (
    *("acos", "asin", "cosh", "sinh", "tan", "erfinv", "exp", "expm1", "log", "log10", "log2", "log1p", "logsumexp"),
    *("reciprocal", "rsqrt", "softplus", "pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar"),
    *("layer_norm", "native_layer_norm", "rms_norm", "group_norm", "renorm", "cosine_similarity", "dist", "pdist"),
    *("frobenius_norm.dim", "nuclear_norm", "nuclear_norm.dim"),
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "upsample_linear1d", "upsample_bilinear2d"),
    *("upsample_trilinear3d", "upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
    *("_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d"),
)
GIVEN_FP32_OUTPUT = (
    *("softmax.int", "log_softmax.int", "cumsum", "cumprod", "sum", "sum.dim_IntList"),
    *("linalg_vector_norm", "linalg_matrix_norm", "linalg_matrix_norm.str_ord"),
)
PROMOTED = ("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "index_put", "tensordot", "scatter_add")

_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)


def composite_kernels(has_flash: bool) -> dict[str, Kernel]:
    """The operations that CUDA builds of other parts than the CPU does."""
    return {
        "dropout": _dropout,
        "softmax.int": partial(_softmax, _Softmax.apply),
        "log_softmax.int": partial(_softmax, aten._log_softmax),
        "scaled_dot_product_attention": partial(scaled_dot_product_attention, has_flash),
    }


@contextmanager
def cuda_rules(has_flash: bool) -> Iterator[None]:
    with torch.library._scoped_library("aten", "IMPL") as library:
        replace_kernels(library, composite_kernels(has_flash))
        yield


def replace_kernels(library: Any, composites: dict[str, Kernel]) -> None:
    """For as long as the library lives."""
    replace = library.impl
    if "allow_override" in inspect.signature(replace).parameters:
        replace = partial(replace, allow_override=True)
    on_cuda = autocast_operations("AutocastCUDA")
    rules = ((LOWERED, _lowered), (RAISED_TO_FP32, _in_fp32), (GIVEN_FP32_OUTPUT, _to_fp32), (PROMOTED, _promoted))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Inside cross_entropy, for one, log_softmax then stays in 16 bits and only nll_loss is raised.
        for name in autocast_operations("AutocastCPU") - on_cuda:
            replace(name, torch.library.fallthrough_kernel, "AutocastCPU")
        for names, rule in rules:
            for name in on_cuda.intersection(names):  # An older torch has fewer.
                replace(name, partial(rule, overload(name)), "AutocastCPU")
        for name, kernel in composites.items():
            replace(name, kernel, "AutogradCPU")


@cache
def autocast_operations(dispatch_key: str) -> frozenset[str]:
    """Those of torch's own that have a rule under this key, before any of ours."""
    names = (name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
    return frozenset(name.removeprefix("aten::") for name in names if has_rule(name, dispatch_key))


def overload(name: str) -> Any:
    packet, _, variant = name.partition(".")
    return getattr(getattr(aten, packet), variant or "default")


def _is_cast(tensor: Any) -> bool:
    return tensor.is_floating_point() and tensor.dtype != torch.float64


def _in_dtype(dtype: Any, operation: Any, args: Any, kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        cast = tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtype) if _is_cast(tensor) else tensor, args)
        return operation(*cast, **kwargs)


def _lowered(operation: Any, *args: Any, **kwargs: Any) -> Any:
    return _in_dtype(torch._C.get_autocast_dtype("cpu"), operation, args, kwargs)


def _in_fp32(operation: Any, *args: Any, **kwargs: Any) -> Any:
    return _in_dtype(torch.float32, operation, args, kwargs)


def _promoted(operation: Any, *args: Any, **kwargs: Any) -> Any:
    has_fp32 = any(tensor.dtype == torch.float32 for tensor in tensors_in(args))
    return (_in_fp32 if has_fp32 else _lowered)(operation, *args, **kwargs)


def _to_fp32(operation: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
    asked = kwargs.get("dtype") or any(isinstance(value, torch.dtype) for value in args)
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        if asked or values.dtype not in (torch.float16, torch.bfloat16):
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
