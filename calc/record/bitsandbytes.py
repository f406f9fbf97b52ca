"""Stand-ins for bitsandbytes' products, after its autograd/_functions.py and its CUDA backend."""

from typing import Any

import torch

from .recorder import record_work, scratch
from .work import flops_kind


def _times_expanded_weight(values: Any, features: int) -> Any:
    return values @ torch.zeros(values.shape[-1], features, dtype=values.dtype)


class PackedProduct(torch.autograd.Function):
    """The weight is expanded for each product, and the input is not saved."""

    @staticmethod
    def forward(ctx: Any, values: Any, features: int) -> Any:
        ctx.features = values.shape[-1]
        return _times_expanded_weight(values, features)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return _times_expanded_weight(gradient, ctx.features), None


class Int8Product(torch.autograd.Function):
    """The input stays on `ctx`, where neither checkpointing nor backward frees it: it goes with the graph."""

    @staticmethod
    def forward(ctx: Any, values: Any, features: int) -> Any:
        rows = _quantized_rows(values.half())
        sums = scratch(*rows.shape[:-1], features, dtype=torch.int32)
        output = scratch(*sums.shape, dtype=torch.float16).to(values.dtype)
        # Columns with outliers are multiplied apart, so under autocast the sum comes out in its dtype.
        output = output.to(
            torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else output.dtype, copy=True
        )
        record_work(flops_kind(torch.float16), 2, *values.shape, features)
        record_work("bytes", 10, *output.shape)
        if ctx.needs_input_grad[0]:
            ctx.input = values.detach()
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return _times_expanded_weight(gradient.to(ctx.input.dtype), ctx.input.shape[-1]), None


def _quantized_rows(values: Any) -> Any:
    rows = scratch(*values.shape, dtype=torch.int8)
    values.abs() >= 0  # noqa: B015 - the search for outliers
    return rows
