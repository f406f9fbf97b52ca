"""Stand-ins for the fused attention kernels: they allocate and save what the kernels do, and compute nothing."""

from typing import Any

import torch

from calc.trace.recorder import record_work, scratch

_MAX_FLASH_HEAD_SIZE = 256


def scaled_dot_product_attention(
    has_flash: bool,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **_: Any,
) -> Any:
    """Flash where CUDA would pick it, else the memory-efficient kernel, which needs a K and V for every head."""
    one_head_size = query.shape[-1] == value.shape[-1] <= _MAX_FLASH_HEAD_SIZE
    if not (has_flash and query.element_size() == 2 and attn_mask is None and one_head_size):
        key, value = (_for_each_head(states, query.shape[1]) for states in (key, value))
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = scratch(*attn_mask.shape, dtype=query.dtype)
    return _Attention.apply(query, key, value, attn_mask, is_causal, None)


def flash_attention(
    query: Any, key: Any, value: Any, _mask: Any, *, is_causal: bool, sliding_window: int | None = None, **options: Any
) -> Any:
    """In place of transformers' `_flash_attention_forward`, whose tensors are batch, length, heads, size."""
    dtype = options.get("target_dtype") or query.dtype
    query, key, value = (states.to(dtype).transpose(1, 2) for states in (query, key, value))
    return _Attention.apply(query, key, value, None, is_causal, sliding_window).transpose(1, 2)


def _for_each_head(states: Any, heads: int) -> Any:
    batch, own_heads, length, size = states.shape
    if own_heads == heads:
        return states
    return (
        states[:, :, None].expand(batch, own_heads, heads // own_heads, length, size).reshape(batch, -1, length, size)
    )


def _by_token(batch: int, heads: int, length: int, size: int, *, dtype: Any) -> Any:
    return scratch(batch, length, heads, size, dtype=dtype).transpose(1, 2).detach()


class _Attention(torch.autograd.Function):
    """After flash-attention's csrc/flash_attn/flash_api.cpp and ATen/native/transformers/cuda."""

    @staticmethod
    def forward(ctx: Any, query: Any, key: Any, value: Any, bias: Any, causal: bool, window: int | None) -> Any:
        batch, heads, length, size = query.shape
        output = _by_token(batch, heads, length, value.shape[-1], dtype=query.dtype)
        log_sums = scratch(batch, heads, length, dtype=torch.float32)
        windowed = window is not None and window < key.shape[2]
        # Two products of 2 FLOPs an entry, over half the square when causal.
        ctx.work = (1 if causal and not windowed else 2, batch, heads, length, window if windowed else key.shape[2])
        ctx.kind = "attention_flops" if query.element_size() == 2 else "fp32_flops"
        record_work(ctx.kind, *ctx.work, size + value.shape[-1])
        record_work("kernels")
        ctx.save_for_backward(query, key, value, bias, output, log_sums)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        query, key, value, bias, _, log_sums = ctx.saved_tensors
        batch, heads, length, size = query.shape
        held = [gradient.transpose(1, 2).contiguous(), torch.empty_like(log_sums)]
        gradients = [_by_token(*states.shape, dtype=states.dtype) for states in (query, key, value)]
        if query.element_size() == 2:
            held.append(scratch(*query.shape, dtype=torch.float32))  # the query's gradient is summed in fp32
        if key.shape[1] != heads:
            held += [scratch(batch, heads, *states.shape[2:], dtype=states.dtype) for states in (key, value)]
        needs_bias = ctx.needs_input_grad[3]
        bias_gradient = scratch(batch, heads, length, key.shape[2], dtype=bias.dtype) if needs_bias else None
        # Five products: the scores again, and four gradients.
        record_work(ctx.kind, *ctx.work, 3 * size + 2 * value.shape[-1])
        record_work("kernels")
        return *gradients, bias_gradient, None, None
