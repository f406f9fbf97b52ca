"""Stand-ins for the collectives inside a split model: each makes its output, and records what crosses the link."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .recorder import record_work, scratch
from .vocabulary import TENSOR

Move = Callable[[Any], Any]


def record_traffic(group: str, tensor: Any, times: int = 1) -> None:
    """`tensor` is the whole that a gather or a scatter moves. An all-reduce is one of each."""
    record_work(f"{group}_bytes", times, *tensor.shape, tensor.element_size())
    record_work(f"{group}_calls", times)


def _resized(tensor: Any, dimension: int, size: int) -> Any:
    shape = list(tensor.shape)
    shape[dimension] = size
    return scratch(*shape, dtype=tensor.dtype)


def gather(tensor: Any, ways: int, dimension: int = 1, group: str = TENSOR) -> Any:
    whole = _resized(tensor, dimension, tensor.shape[dimension] * ways)
    record_traffic(group, whole)
    return whole


def scatter(tensor: Any, ways: int, dimension: int = 1) -> Any:
    """With the sum over the ranks."""
    record_traffic(TENSOR, tensor)
    return _resized(tensor, dimension, tensor.shape[dimension] // ways)


def reduce(tensor: Any, in_place: bool) -> Any:
    record_traffic(TENSOR, tensor, 2)
    return tensor.detach() if in_place else torch.empty_like(tensor)


def exchange(tensor: Any, group: str) -> Any:
    """An all-to-all."""
    record_traffic(group, tensor)
    return torch.empty_like(tensor)


class _Paired(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Any, ahead: Move, back: Move) -> Any:
        ctx.back = back
        return ahead(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return ctx.back(gradient), None, None


def paired(tensor: Any, ahead: Move = torch.Tensor.detach, back: Move = torch.Tensor.detach) -> Any:
    """One move in forward, and another for its gradient."""
    return _Paired.apply(tensor, ahead, back)


def exchanged(tensor: Any, group: str) -> Any:
    return paired(tensor, partial(exchange, group=group), partial(exchange, group=group))
