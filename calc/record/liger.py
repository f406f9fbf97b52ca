"""Stand-ins for Liger's kernels, after its ops/rms_norm.py, ops/rope.py and ops/swiglu.py."""

from typing import Any

import torch

from .recorder import record_kernel, record_work, scratch
from .vocabulary import FUSED_GATE


def count_kernel(passes: int, values: Any) -> None:
    record_work("kernels")
    record_work("bytes", passes, *values.shape, values.element_size())


class FusedNorm(torch.autograd.Function):
    """Saves its input and one figure a row, and writes the input's gradient over the output's."""

    @staticmethod
    def forward(ctx: Any, values: Any, weight: Any) -> Any:
        values = values.contiguous()
        output = torch.empty_like(values)
        ctx.save_for_backward(values, weight, scratch(*values.shape[:-1], dtype=torch.float32))
        count_kernel(2, values)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        values, weight, _ = ctx.saved_tensors
        count_kernel(3, values)
        return gradient.contiguous(), torch.empty_like(weight) if ctx.needs_input_grad[1] else None


class FusedRotary(torch.autograd.Function):
    """Rotates in place, in both directions."""

    @staticmethod
    def forward(ctx: Any, states: Any, cos: Any, sin: Any) -> Any:
        ctx.save_for_backward(cos, sin)
        count_kernel(2, states)
        return states.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        count_kernel(2, gradient)
        return gradient, None, None


class FusedGate(torch.autograd.Function):
    """Saves its two inputs, and writes their gradients over them."""

    @staticmethod
    def forward(ctx: Any, gate: Any, up: Any) -> Any:
        gate, up = gate.contiguous(), up.contiguous()
        ctx.save_for_backward(gate, up)
        count_kernel(3, gate)
        record_kernel(FUSED_GATE, gate.shape[-1] * gate.element_size())
        return torch.empty_like(gate)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        gate, up = ctx.saved_tensors
        count_kernel(5, gate)
        return gate.detach(), up.detach()
