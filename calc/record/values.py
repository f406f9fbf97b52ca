"""Answers for operations that read the values of a hollow tensor. A size is always the largest that it could be."""

from typing import Any, NamedTuple

import torch

from .hollow import contiguous_layout, hollow_like, is_hollow

aten = torch.ops.aten
DEPENDS_ON_VALUES = frozenset({torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output})
_ALL_TRUE = "a mask selects every element"


class MadeUp(NamedTuple):
    module: str
    assumption: str


def made_up_result(operation: Any, args: Any) -> tuple[Any, Any, str]:
    """Arguments whose shapes alone give the result, or else the result or its layouts; and what was assumed."""
    first, name = args[0], operation.overloadpacket.__name__
    if name == "index":
        indices = [positions for index in args[1] for positions in _as_positions(index)]
        is_guessed = any(_is_mask(index) and is_hollow(index) for index in args[1])
        return (first, indices), None, _ALL_TRUE if is_guessed else ""
    if name == "_local_scalar_dense":
        zero = torch.zeros((), dtype=first.dtype).item()
        return args, zero, f"a tensor read as a Python value is {zero}"
    if name in ("equal", "allclose"):
        return args, True, "two tensors that are compared are equal"
    if name == "nonzero":
        return args, contiguous_layout(first.numel(), first.dim(), dtype=torch.long), _ALL_TRUE
    if name == "masked_select":
        mask = args[1].expand(torch.broadcast_shapes(first.shape, args[1].shape))
        return args, contiguous_layout(_selected(mask), dtype=first.dtype), _ALL_TRUE if is_hollow(mask) else ""
    if name in ("_unique2", "unique_consecutive"):
        places, counts = (contiguous_layout(*shape, dtype=torch.long) for shape in (first.shape, (first.numel(),)))
        return args, [contiguous_layout(first.numel(), dtype=first.dtype), places, counts], "all values are distinct"
    if name == "_ctc_loss":  # a table for each clip, over its frames and twice the longest transcript
        frames, batch, _ = first.shape
        shapes = (batch,), (batch, frames, 2 * args[1].numel() // batch + 1)
        return args, [contiguous_layout(*shape, dtype=first.dtype) for shape in shapes], ""
    return args, None, ""


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _as_positions(index: Any) -> list[Any]:
    if not _is_mask(index):
        return [index]
    return [hollow_like(_selected(index), dtype=torch.long)] * index.dim()


def _selected(mask: Any) -> int:
    if is_hollow(mask):
        return mask.numel()
    return int(torch.empty(mask.shape, dtype=mask.dtype).copy_(mask).count_nonzero())  # It may be on the virtual card.
