"""What torch's dispatcher knows of an operation: its kernels, and what it writes and returns."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from ..record.hollow import tensors_in
from ..record.recorder import Call


@cache
def has_kernel(operation: Any, dispatch_key: str) -> bool:
    name = operation.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, dispatch_key)


def run_kernel(operation: Any, dispatch_key: str, *args: Any, **kwargs: Any) -> Any:
    """Past the dispatcher, so that a recorder sees only the operations that the kernel calls."""
    return operation._op_dk(getattr(torch._C.DispatchKey, dispatch_key), *args, **kwargs)


def is_composite(operation: Any) -> bool:
    has_its_own = has_kernel(operation, "CPU") or has_kernel(operation, "CUDA")
    return has_kernel(operation, "CompositeImplicitAutograd") and not has_its_own


@cache
def has_shape_rule(operation: Any) -> bool:
    if operation.namespace != "aten":
        return torch._library.simple_registry.singleton.find(operation.name()).fake_impl.kernel is not None
    keys = ("Meta", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    return any(has_kernel(operation, key) for key in keys)


def written(call: Call) -> Iterator[Any]:
    for position, argument in enumerate(call.operation._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            yield from tensors_in(
                [call.args[position] if position < len(call.args) else call.kwargs.get(argument.name)]
            )


def returned(call: Call) -> Any:
    """An operation that works in place returns what it wrote to, or nothing."""
    count = len(call.operation._schema.returns)
    tensors = list(written(call))
    return tensors[0] if count == 1 else tuple(tensors[:count]) or None
