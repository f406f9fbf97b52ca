"""The operations that CUDA builds of other parts than the CPU does. The host's tensors keep the CPU's way."""

from functools import partial
from typing import Any

import torch

from ..record.attention import math_attention
from ..record.cuda import Kernel, composite_kernels, overload, replace_kernels
from .compiling.attention import may_fuse_attention, traced_attention
from .compiling.fakes import is_tracing
from .recorder import CardRecorder
from .schemas import run_kernel

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_RECURRENT = [f"{cell}.{form}" for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")]
_libraries: list[Any] = []  # Their kernels last as long as they do.


def install(recorder: CardRecorder) -> None:
    has_flash = recorder.card.model.capability >= (8, 0)
    kernels = composite_kernels(has_flash)
    kernels["scaled_dot_product_attention"] = partial(_attention, has_flash, kernels["scaled_dot_product_attention"])
    kernels["softmax.int"] = partial(_softmax, kernels["softmax.int"])
    if hasattr(torch.ops.aten, "_fused_rms_norm_backward"):  # Before torch 2.9, CUDA has no kernel for it either.
        kernels["rms_norm"] = _rms_norm
    kernels |= {name: partial(_recurrent, recorder, name) for name in _RECURRENT}
    on_card: dict[str, Kernel] = {name: partial(_on_card, overload(name), kernel) for name, kernel in kernels.items()}
    _libraries.append(torch.library.Library("aten", "IMPL"))
    replace_kernels(_libraries[-1], on_card)
    # inference_mode skips autograd's kernels, and the operation then reaches the recorder whole.
    recorder.stand_ins |= {overload(name): kernel for name, kernel in on_card.items()}
    # The compiler then takes it apart by a rule in Python, if there is one.
    overload("scaled_dot_product_attention").py_impl(_COMPOSITE)(on_card["scaled_dot_product_attention"])


def _on_card(operation: Any, kernel: Kernel, first: Any, *args: Any, **kwargs: Any) -> Any:
    if first.get_device() < 0:
        return run_kernel(operation, "CompositeImplicitAutograd", first, *args, **kwargs)
    return kernel(first, *args, **kwargs)


def _softmax(eager: Kernel, values: Any, dim: int, dtype: Any = None) -> Any:
    """Inductor writes its own backward kernel, which has no need of the eager one's buffer."""
    if is_tracing():
        return run_kernel(overload("softmax.int"), "CompositeImplicitAutograd", values, dim, dtype)
    return eager(values, dim, dtype)


def _attention(
    has_flash: bool,
    fused: Kernel,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    **_: Any,
) -> Any:
    if is_tracing():
        return traced_attention(has_flash, query, key, value, attn_mask, dropout_p, is_causal, scale)
    if attn_mask is not None and attn_mask.device != query.device:
        return attn_mask + query  # It raises CUDA's error.
    if query.dim() == 4 and (not may_fuse_attention() or query.dtype == torch.float64):
        return math_attention(query, key, value, attn_mask, dropout_p, is_causal)
    if query.dim() in (3, 4):
        return fused(query, key, value, attn_mask, dropout_p, is_causal)
    mask = None if attn_mask is None else attn_mask.to(query.dtype)
    return torch.ops.aten._scaled_dot_product_attention_math(query, key, value, mask, dropout_p, is_causal)[0]


def _rms_norm(values: Any, shape: list[int], weight: Any = None, eps: float | None = None) -> Any:
    if is_tracing() or (weight is not None and weight.dtype != values.dtype):
        return run_kernel(overload("rms_norm"), "CompositeImplicitAutograd", values, shape, weight, eps)
    return _RmsNorm.apply(values, weight, len(shape))


class _RmsNorm(torch.autograd.Function):
    """One kernel each way, which saves the input and one figure a row (ATen/native/cuda/layer_norm_kernel.cu)."""

    @staticmethod
    def forward(ctx: Any, values: Any, weight: Any, dimensions: int) -> Any:
        output = values.contiguous() * (1 if weight is None else weight)
        ctx.save_for_backward(values, weight, values.new_empty(values.shape[:-dimensions], dtype=torch.float32))
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        values, weight, _ = ctx.saved_tensors
        of_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        return gradient.contiguous() * values, of_weight, None


def _recurrent(recorder: CardRecorder, name: str, *args: Any, **kwargs: Any) -> Any:
    """torch's loop over the steps saves the same gates as cuDNN does. cuDNN's workspace is at most as much again."""
    ledger = recorder.card.ledger(args[0].get_device())
    first = len(ledger.sizes)
    result = run_kernel(overload(name), "CompositeImplicitAutograd", *args, **kwargs)
    recorder.card.note("unknown_kernel", "cuDNN's recurrent layers", bound_bytes=sum(ledger.sizes[first:]))
    return result
