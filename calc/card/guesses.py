"""Values for the small results that a script may act on. Each is chosen to keep the run going, as a real one would.

They become real tensors, so that all that follows from them is computed and agrees with itself.
"""

from math import prod
from typing import Any

import torch

from ..record.hollow import Geometry
from ..record.recorder import Call

_IN_TURN = "the tokens, classes or experts that are picked take turns"
ZEROS = "a tensor that is read whole, as a list, an array or text, is all zeros"
UNCHANGED = "a flag that a kernel may set, such as that for an overflow, stays as it was"
_MOST_INDICES = 2**20
# For each operation that picks positions, the place of `dim` among its arguments.
_PICKS = {"argmax": 1, "argmin": 1, "max": 1, "min": 1, "sort": 1, "topk": 2, "multinomial": None}


def scalar(dtype: Any) -> tuple[Any, str]:
    """A loss of 0 could end a loop, and so could a true `isnan`."""
    if dtype == torch.bool:
        return False, "a condition on the model's values is false"
    if dtype.is_floating_point or dtype.is_complex:
        return 1.0, "a number from the model, such as the loss, is 1.0"
    return 1, "a whole number from the model is 1"


def guessed(call: Call, layout: Geometry) -> tuple[Any, str] | None:
    """A real tensor for an output of a call that is not known, with what was assumed; or None to leave it hollow."""
    count = prod(layout.shape)
    source = call.inputs[0]
    picks_positions = call.name in _PICKS and layout.dtype == torch.long and source.is_floating_point()
    if picks_positions and 0 < count <= _MOST_INDICES:
        choices = _choices(call)
        # The count starts halfway, because the first and the last tokens of a vocabulary may end a text.
        positions = (torch.arange(count) + choices // 2) % choices
        return _laid_out(layout).copy_(positions.view(layout.shape)), _IN_TURN
    if count != 1:
        return None
    value, assumption = scalar(layout.dtype)
    if call.name in ("all", "_is_all_true"):
        value, assumption = True, "a check that all values are sound passes"
    elif call.name in ("sum", "count_nonzero") and not (source.is_floating_point() or layout.dtype.is_floating_point):
        value, assumption = source.numel(), "a count of elements is all of them"
    return _laid_out(layout).fill_(value), assumption


def _laid_out(layout: Geometry) -> Any:
    return torch.empty_strided(layout.shape, layout.stride, dtype=layout.dtype)


def _choices(call: Call) -> int:
    source, position = call.inputs[0], _PICKS[call.name]
    dim = call.args[position] if position and len(call.args) > position else call.kwargs.get("dim")
    if dim is None and call.name.startswith("arg"):
        return source.numel()
    return source.shape[-1 if dim is None else dim] if source.dim() else 1
