"""Stand-ins for operations of torch's own that no shape rule can answer. Each may return NotImplemented."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch

from ..record.hollow import is_hollow
from .schemas import run_kernel
from .storages import assumption_in, real_nbytes

aten = torch.ops.aten


def _resize(tensor: Any, size: Any, **_: Any) -> Any:
    """Our storages have no allocator, so one that must grow is replaced."""
    storage = tensor.untyped_storage()
    if storage.resizable() or (tensor.storage_offset() + prod(size)) * tensor.element_size() <= real_nbytes(storage):
        return NotImplemented
    larger = tensor.new_empty(size)
    return tensor.set_(larger.untyped_storage(), 0, larger.shape, larger.stride())


def _check(tensor: Any, *_: Any, **__: Any) -> Any:
    """A check fails only on values that were really computed."""
    return None if is_hollow(tensor) or assumption_in(tensor) else NotImplemented


STAND_INS: dict[Any, Callable[..., Any]] = {
    aten.resize_.default: _resize,
    **dict.fromkeys((aten._linalg_check_errors.default, aten._assert_async.default, aten._assert_async.msg), _check),
    # It reads its lengths on the host, and only cuts and joins the rest.
    aten._pack_padded_sequence.default: partial(
        run_kernel, aten._pack_padded_sequence.default, "CompositeExplicitAutograd"
    ),
}
