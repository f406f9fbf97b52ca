"""Stand-ins for the losses of Liger, TRL and torchtitan. Most of them never hold all the logits."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from .hollow import hollow_like
from .recorder import record_work, scratch
from .vocabulary import TRL_TILE_COLUMNS
from .work import flops_kind

_TITAN_PIECES = 8


def _compute_dtype(weight: Any) -> Any:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else weight.dtype


def _record(products: int, hidden: Any, weight: Any, dtype: Any) -> None:
    record_work(flops_kind(dtype), 2 * products, *hidden.shape, len(weight))
    record_work("bytes", 2 * products, *hidden.shape[:-1], len(weight), dtype.itemsize)


class _Fused(torch.autograd.Function):
    """Liger's fused_linear_cross_entropy: both gradients are made in forward, one chunk of tokens at a time."""

    @staticmethod
    def forward(ctx: Any, hidden: Any, weight: Any, rows: int) -> Any:
        dtype = _compute_dtype(weight)
        trains_head = ctx.needs_input_grad[1] and hidden.requires_grad
        gradients = [torch.zeros_like(hidden), torch.zeros_like(weight) if trains_head else None]
        held = [weight.to(dtype), scratch(rows, len(weight), dtype=dtype)]
        if weight.dtype != dtype:  # it can't reuse one buffer, and makes a chunk's logits while the last chunk's live
            held.append(torch.empty_like(held[1]))
        if trains_head:
            held.append(scratch(*weight.shape, dtype=dtype))  # one chunk's share of the weight's gradient
        _record(1 + sum(ctx.needs_input_grad[:2]), hidden, weight, dtype)
        ctx.save_for_backward(*gradients)
        return scratch(dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return *(None if saved is None else saved.detach() for saved in ctx.saved_tensors), None


class _Chunked(torch.autograd.Function):
    """TRL's chunked log-probabilities: a tile of logits at a time, and again in backward, with fp32 gradient sums."""

    @staticmethod
    def forward(ctx: Any, hidden: Any, weight: Any, rows: int) -> Any:
        ctx.dtype, ctx.rows = _compute_dtype(weight), rows
        ctx.save_for_backward(hidden, weight)
        _tile(ctx, hidden, weight)
        _record(1, hidden, weight, ctx.dtype)
        return scratch(dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        hidden, weight = ctx.saved_tensors
        return *_tiled_gradients(ctx, hidden, weight, _tile, 1), None


def _tiled_gradients(ctx: Any, hidden: Any, weight: Any, tiles: Callable[..., list[Any]], heads: int) -> list[Any]:
    sums = [
        torch.zeros(tensor.shape, dtype=torch.float32) if needed else None
        for tensor, needed in zip((hidden, weight), ctx.needs_input_grad, strict=False)
    ]
    held = tiles(ctx, hidden, weight)
    _record(heads + sum(ctx.needs_input_grad[:2]), hidden, weight, ctx.dtype)
    gradients = [
        None if total is None else total.to(like.dtype) for total, like in zip(sums, (hidden, weight), strict=True)
    ]
    del held
    return gradients


def _tile(ctx: Any, hidden: Any, weight: Any) -> list[Any]:
    return [scratch(ctx.rows, TRL_TILE_COLUMNS, dtype=ctx.dtype), *_casts(ctx, hidden, weight)]


def _casts(ctx: Any, hidden: Any, weight: Any) -> list[Any]:
    pieces = (ctx.rows, hidden), (min(len(weight), TRL_TILE_COLUMNS), weight)
    return [scratch(rows, source.shape[-1], dtype=ctx.dtype) for rows, source in pieces if source.dtype != ctx.dtype]


class _ChunkedDivergence(torch.autograd.Function):
    """TRL's kernels/chunked_divergence.py: a tile of each model's logits at a time, in fp32."""

    @staticmethod
    def forward(ctx: Any, hidden: Any, weight: Any, teachers: Any, rows: int) -> Any:
        ctx.dtype, ctx.rows = _compute_dtype(weight), rows
        ctx.save_for_backward(hidden, weight, teachers)
        _both_tiles(ctx, hidden, weight)
        _record(4, hidden, weight, ctx.dtype)  # two sweeps of two heads
        return scratch(dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        hidden, weight, _ = ctx.saved_tensors
        return *_tiled_gradients(ctx, hidden, weight, _both_tiles, 2), None, None


def _both_tiles(ctx: Any, hidden: Any, weight: Any) -> list[Any]:
    tiles = [scratch(ctx.rows, TRL_TILE_COLUMNS, dtype=torch.float32) for _ in range(2)]
    columns = min(len(weight), TRL_TILE_COLUMNS)
    if ctx.dtype != torch.float32:
        # Each tile's gradient is narrowed for its products, while the last tile's still lives.
        live = 2 if len(weight) > columns else 1
        tiles += [scratch(ctx.rows, columns, dtype=ctx.dtype) for _ in range(live)]
    return tiles + _casts(ctx, hidden, weight)


class _InPieces(torch.autograd.Function):
    """torchtitan's components/loss.py: the head, its loss and their backward, for a piece of the sequence at a time."""

    @staticmethod
    def forward(ctx: Any, hidden: Any, weight: Any, is_parallel: bool) -> Any:
        gradients = [scratch(*hidden.shape, dtype=torch.float32), torch.empty_like(weight)]
        piece = *hidden.shape[:-1], -(-len(weight) // _TITAN_PIECES)
        fp32_copies = 4 if is_parallel else 3  # `_ParallelCrossEntropy` shows the fourth.
        held = [scratch(*piece, dtype=hidden.dtype)]
        held += [scratch(*piece, dtype=torch.float32) for _ in range(fp32_copies)]
        held.append(torch.empty_like(weight))
        _record(3, hidden, weight, hidden.dtype)
        ctx.save_for_backward(*gradients)
        return scratch(dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        of_hidden, of_weight = ctx.saved_tensors
        return of_hidden.to(of_weight.dtype), of_weight.detach(), None


class _ParallelCrossEntropy(torch.autograd.Function):
    """torch's loss_parallel, on one rank's share of the vocabulary (distributed/tensor/parallel/loss.py).

    It is written in plain operations where the usual loss has fused kernels, so backward holds four tensors of the
    logits' size and not three.
    """

    @staticmethod
    def forward(ctx: Any, logits: Any) -> Any:
        shifted = logits - logits.amax(-1, keepdim=True)
        log_sums = shifted.exp().sum(-1, keepdim=True).log()
        ctx.save_for_backward(shifted - log_sums)
        return scratch(dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        (log_probabilities,) = ctx.saved_tensors
        at_targets = torch.zeros_like(log_probabilities)
        return (log_probabilities.exp() - at_targets) * gradient


fused_cross_entropy = _Fused.apply
chunked_cross_entropy = _Chunked.apply
tiled_divergence = _ChunkedDivergence.apply
loss_in_pieces = _InPieces.apply
parallel_cross_entropy = _ParallelCrossEntropy.apply


def whole_divergence(logits: Any) -> Any:
    """The operations of the Jensen-Shannon loss in TRL's GKDTrainer. The teacher's logits belong to its own pass."""
    scaled = [values / 1.0 for values in (logits, hollow_like(*logits.shape, dtype=logits.dtype))]
    logs = [values.log_softmax(-1) for values in scaled]
    mixture = torch.stack([log + 1 for log in logs]).logsumexp(0)
    parts = [functional.kl_div(mixture, log, reduction="none", log_target=True) for log in logs[::-1]]
    divergence = 0.5 * parts[0] + 0.5 * parts[1]
    return divergence[hollow_like(*logits.shape[:2], dtype=torch.bool)].sum()
