"""The layers of Megatron-Core with Transformer Engine, and of torchtitan, as far as what they allocate and save."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from calc.profiles.graph import Graph
from calc.record.collectives import gather, paired, reduce, scatter
from calc.record.hollow import hollow_like
from calc.record.liger import FusedNorm, count_kernel
from calc.record.recorder import record_work, scratch, without_work
from calc.record.work import flops_kind

COLUMNS, ROWS, WHOLE = "columns", "rows", "whole"  # how a weight is split among tensor-parallel ranks


def is_megatron(graph: Graph) -> bool:
    return graph.framework == "megatron"


def entering(hidden: Any, graph: Graph) -> Any:
    """From the residual stream to the input of the layers that are split by columns."""
    if graph.tensor == 1:
        return hidden
    if graph.sequence_parallel:
        return paired(hidden, partial(gather, ways=graph.tensor), partial(scatter, ways=graph.tensor))
    return paired(hidden, back=partial(reduce, in_place=is_megatron(graph)))


def leaving(hidden: Any, graph: Graph) -> Any:
    """From each rank's partial sum back to the residual stream."""
    if graph.tensor == 1:
        return hidden
    if graph.sequence_parallel:
        return paired(hidden, partial(scatter, ways=graph.tensor), partial(gather, ways=graph.tensor))
    return paired(hidden, partial(reduce, in_place=is_megatron(graph)))


class _Product(torch.autograd.Function):
    """With a stack of experts for a weight, each row takes one of them.

    Megatron adds the weight's gradient straight into its buffer. Under sequence parallelism it saves its own share of
    the input, and gathers the whole once in each direction.
    """

    @staticmethod
    def forward(ctx: Any, rows: Any, weight: Any, graph: Graph, gathers: bool, in_fp8: bool) -> Any:
        ctx.graph, ctx.gathers, ctx.in_fp8 = graph, gathers, in_fp8
        whole = gather(rows, graph.tensor) if gathers else rows
        output = scratch(*whole.shape[:-1], weight.shape[-2], dtype=rows.dtype)
        _count_product(whole, output, weight, in_fp8, 1)
        ctx.save_for_backward(rows, weight)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        rows, weight = ctx.saved_tensors
        whole = gather(rows, ctx.graph.tensor) if ctx.gathers else rows
        of_rows = scratch(*whole.shape, dtype=rows.dtype)
        _count_product(whole, gradient, weight, ctx.in_fp8, 2)
        if is_megatron(ctx.graph):
            record_work("bytes", 6, *weight.shape)  # the buffer is read and written in fp32
        of_weight = (hollow_like if is_megatron(ctx.graph) else scratch)(*weight.shape, dtype=weight.dtype)
        return scatter(of_rows, ctx.graph.tensor) if ctx.gathers else of_rows, of_weight, None, None, None


def _count_product(rows: Any, output: Any, weight: Any, in_fp8: bool, times: int) -> None:
    record_work("fp8_flops" if in_fp8 else flops_kind(rows.dtype), 2 * times, *rows.shape, output.shape[-1])
    # For fp8, two more kernels cast the operands, and each tensor is read once more for its largest value.
    kernels, reads = (3, 2) if in_fp8 else (1, 1)
    record_work("kernels", times * kernels)
    for tensor in (rows, output, weight):
        record_work("bytes", times * reads, *tensor.shape, tensor.element_size())


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, split: str, graph: Graph, experts: int = 0, fp8: bool = True) -> None:
        super().__init__()
        shape = (
            -(-outputs // (graph.tensor if split == COLUMNS else 1)),
            -(-inputs // (graph.tensor if split == ROWS else 1)),
        )
        self.weight = nn.Parameter(torch.empty((experts, *shape) if experts else shape))
        self.graph, self.in_fp8 = graph, graph.fp8 and fp8
        self.enters = split == COLUMNS and is_megatron(graph) and not experts  # torchtitan enters once for several

    def forward(self, rows: Any) -> Any:
        gathers = self.enters and self.graph.sequence_parallel
        rows = entering(rows, self.graph) if self.enters and not gathers else rows
        return _Product.apply(rows, self.weight, self.graph, gathers, self.in_fp8)


class Norm(nn.Module):
    """Transformer Engine's is one kernel, and so is torch's rms_norm on CUDA."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(width))

    def forward(self, hidden: Any) -> Any:
        return FusedNorm.apply(hidden, self.weight)


class OneKernel(torch.autograd.Function):
    """Gives a new tensor with the last dimension `size`, and its inputs' gradients anew."""

    @staticmethod
    def forward(ctx: Any, size: int, saves: bool, *inputs: Any) -> Any:
        ctx.shapes = [tensor.shape for tensor in inputs]
        if saves:
            ctx.save_for_backward(*inputs)
        output = scratch(*inputs[0].shape[:-1], size, dtype=inputs[0].dtype)
        _count_kernel_over(*inputs, output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        gradients = [scratch(*shape, dtype=gradient.dtype) for shape in ctx.shapes]
        _count_kernel_over(gradient, *gradients, *ctx.saved_tensors)
        return None, None, *gradients


def _count_kernel_over(*tensors: Any) -> None:
    record_work("kernels")
    for tensor in tensors:
        record_work("bytes", *tensor.shape, tensor.element_size())


class Chunks(torch.autograd.Function):
    """Copies of the parts of the last dimension, whose gradients are joined again."""

    @staticmethod
    def forward(ctx: Any, whole: Any, *sizes: int) -> Any:
        count_kernel(2, whole)
        return tuple(scratch(*whole.shape[:-1], size, dtype=whole.dtype) for size in sizes)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return torch.cat(gradients, -1), *[None] * len(gradients)


class VocabularyLoss(torch.autograd.Function):
    """Megatron's works in one fp32 copy of a rank's logits, and Transformer Engine's in the logits themselves."""

    @staticmethod
    def forward(ctx: Any, logits: Any, in_place: bool) -> Any:
        ctx.dtype, working = logits.dtype, logits.detach() if in_place else logits.float()
        count_kernel(3 if in_place else 8, working)
        ctx.save_for_backward(working)
        return scratch(dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        (working,) = ctx.saved_tensors
        count_kernel(2, working)
        return working.detach().to(ctx.dtype), None


class KeptOutputs:
    """torchtitan's selective checkpointing, for one run of a block: the outputs that it keeps, and so never redoes."""

    def __init__(self, is_on: bool) -> None:
        self._is_on, self._outputs, self._products = is_on, list[Any](), 0
        self.recomputing = False

    def __call__(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        if not self._is_on:
            return operation(*arguments)
        if not self.recomputing:
            output = operation(*arguments)
            self._outputs.append(output.detach())
            return output
        self._outputs.pop(0)
        with without_work():
            return operation(*arguments)

    def product(self, layer: Callable[[Any], Any], rows: Any) -> Any:
        """Every second one is kept."""
        self._products += 1
        return self(layer, rows) if self._products % 2 else layer(rows)

    def rewind(self) -> None:
        self.recomputing, self._products = True, 0
