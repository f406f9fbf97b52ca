"""Stand-ins for the fused kernels that transformers replaces with Python loops on a CPU.

The loops would tie a trace to one length, and no GPU run uses them. Each stand-in saves its inputs, as the kernel
does, and holds one recurrent state for each chunk of the sequence while it runs.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from transformers.integrations import flash_attention as flash_integration
from transformers.integrations import moe

from calc.profiles.format import EXPERT_CHUNK_BYTES
from calc.record.attention import flash_attention
from calc.record.recorder import record_work, scratch

_SELECTIVE_SCAN_CHUNK = 2048  # mamba_ssm, csrc/selective_scan/selective_scan.cpp


class _Holding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: Any, held: Any) -> Any:
        ctx.save_for_backward(held)
        return output.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        _ = ctx.saved_tensors  # checkpointing recomputes only as far as what is asked for
        return gradient, None


def linear_saving_input() -> Any:
    """DeepSpeed's runtime/zero/linear.py, which ZeRO-3 puts in the place of torch's own."""
    linear = torch.nn.functional.linear
    return patch("torch.nn.functional.linear", lambda *given: _Holding.apply(linear(*given), given[0]))


class _Scan(torch.autograd.Function):
    """`state_bytes` is for each token: a chunk's state, spread over the chunk."""

    @staticmethod
    def forward(ctx: Any, like: Any, tokens: tuple[int, int], state_bytes: int, *inputs: Any) -> Any:
        output = scratch(*like.shape, dtype=like.dtype)
        held = [scratch(*tokens, state_bytes, dtype=torch.uint8), *(torch.empty_like(like) for _ in range(2))]
        ctx.state_shape = held[0].shape
        ctx.save_for_backward(output, *inputs)
        record_work("bytes", 2, *ctx.state_shape)
        record_work("bytes", 8, *like.shape, like.element_size())
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        output, *inputs = ctx.saved_tensors
        # The states are recomputed, and each gets a gradient.
        held = [scratch(2, *ctx.state_shape, dtype=torch.uint8), *(torch.empty_like(output) for _ in range(4))]
        record_work("bytes", 3, *held[0].shape)
        record_work("bytes", 20, *output.shape, output.element_size())
        return None, None, None, *(scratch(*tensor.shape, dtype=tensor.dtype) for tensor in inputs)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        ctx.save_for_backward(*inputs)
        return inputs[0].clone()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return tuple(tensor.clone() for tensor in ctx.saved_tensors)


def _tensors(*values: Any) -> list[Any]:
    return [value for value in values if isinstance(value, torch.Tensor)]


def _causal_convolution(hidden_states: Any, weight: Any, bias: Any = None, *_: Any, **__: Any) -> Any:
    return _Convolution.apply(*_tensors(hidden_states, weight, bias))


def _delta_rule(query: Any, key: Any, value: Any, g: Any, beta: Any, chunk_size: int = 64, **_: Any) -> Any:
    """fla's chunk_gated_delta_rule also keeps a chunk x chunk matrix for each head."""
    batch, length, heads, size = value.shape
    state_bytes = heads * (key.shape[-1] * size // chunk_size + chunk_size) * value.element_size()
    return _Scan.apply(value, (batch, length), state_bytes, query, key, value, g, beta), None


def _chunk_scan(hidden_states: Any, dt: Any, decay: Any, into: Any, out: Any, chunk_size: int, **options: Any) -> Any:
    batch, length, heads, size = hidden_states.shape
    groups, state_size = into.shape[2:]
    state_bytes = 4 * (2 * heads * size * state_size // chunk_size + groups * chunk_size)
    inputs = _tensors(hidden_states, dt, decay, into, out, *(options.get(name) for name in ("D", "dt_bias", "z")))
    return _Scan.apply(hidden_states, (batch, length), state_bytes, *inputs)


def _selective_scan(hidden_states: Any, dt: Any, decay: Any, into: Any, out: Any, **options: Any) -> Any:
    batch, channels, length = hidden_states.shape
    state_bytes = -(-8 * channels * decay.shape[-1] // _SELECTIVE_SCAN_CHUNK)
    inputs = _tensors(hidden_states, dt, decay, into, out, *(options.get(name) for name in ("D", "z", "delta_bias")))
    return _Scan.apply(hidden_states, (batch, length), state_bytes, *inputs)


# By the name of the fallback in each modeling file.
_SCANS: dict[str, Callable[..., Any]] = {
    "torch_chunk_gated_delta_rule": _delta_rule,
    "chunk_kimi_delta_attention": _delta_rule,
    "mamba2_chunk_scan": _chunk_scan,
    "mamba_selective_scan": _selective_scan,
}


def modeling_files(model: Any) -> list[Any]:
    return [sys.modules[name] for name in sorted({type(module).__module__ for module in model.modules()})]


@contextmanager
def gpu_only_kernels(model: Any, used: set[str]) -> Iterator[None]:
    """Adds to `used` the name of each scan that ran."""

    def noting(name: str) -> Callable[..., Any]:
        def scan(*args: Any, **kwargs: Any) -> Any:
            used.add(name)
            return _SCANS[name](*args, **kwargs)

        return scan

    stand_ins = {name: noting(name) for name in _SCANS} | {"causal_conv1d_fn": _causal_convolution}
    with ExitStack() as patches:
        patches.enter_context(patch.object(flash_integration, "_flash_attention_forward", flash_attention))
        for file in modeling_files(model):
            for name in stand_ins.keys() & vars(file).keys():
                patches.enter_context(patch.object(file, name, stand_ins[name]))
        yield


def expert_row_bytes(rows: Any, weights: Any) -> int:
    return rows.shape[1:].numel() * torch.promote_types(rows.dtype, weights.dtype).itemsize


class _ChunkedExpertSum(torch.autograd.Function):
    """transformers' loop over chunks of tokens, as its largest moments, so that it holds for any number of chunks."""

    @staticmethod
    def forward(ctx: Any, rows: Any, weights: Any) -> Any:
        row_bytes = expert_row_bytes(rows, weights)
        ctx.chunk_bytes = max(1, EXPERT_CHUNK_BYTES // row_bytes) * row_bytes
        ctx.save_for_backward(rows, weights)
        pieces = rows.sum(1, dtype=rows.dtype)
        scratch(ctx.chunk_bytes, dtype=torch.uint8)
        record_work("bytes", 2, len(rows), row_bytes)
        return pieces.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        rows, weights = ctx.saved_tensors
        row_bytes = expert_row_bytes(rows, weights)
        pieces = torch.empty_like(rows)
        is_promoted = row_bytes > rows[0].nbytes
        # One chunk's two products, and the gradient they start from, in the promoted dtype.
        scratch(ctx.chunk_bytes + is_promoted * (ctx.chunk_bytes + ctx.chunk_bytes // rows.shape[1]), dtype=torch.uint8)
        record_work("bytes", 5, len(rows), row_bytes)
        return pieces, torch.empty_like(weights)


class _Joined(torch.autograd.Function):
    """The chunks' gradients are concatenated after their inputs were freed, as `split`'s backward does."""

    @staticmethod
    def forward(ctx: Any, rows: Any) -> Any:
        return rows.view_as(rows)

    @staticmethod
    def backward(ctx: Any, pieces: Any) -> Any:
        return pieces.clone()


@contextmanager
def expert_sum(chunked: bool, row_bytes: list[int]) -> Iterator[None]:
    """Holds an MoE's weighted sum to one side of its chunking threshold. Appends to `row_bytes` what decides it."""
    original = moe._weighted_sum

    def weighted_sum(rows: Any, weights: Any) -> Any:
        row_bytes.append(expert_row_bytes(rows, weights))
        if chunked and torch.is_grad_enabled():
            return _ChunkedExpertSum.apply(_Joined.apply(rows), weights)
        return original(rows, weights, chunk_bytes=2**62)

    with patch.object(moe, "_weighted_sum", weighted_sum):
        yield
