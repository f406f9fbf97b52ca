"""Custom operators. One whose CUDA kernel is written in Python runs that kernel, so its own buffers are seen."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...record.hollow import tensors_in
from ..recorder import CardRecorder
from ..replacing import wrap

Kernel = Callable[..., Any]

# The dispatch keys that serve a CUDA tensor, in the order in which torch prefers them.
_KEYS = ("CUDA", "CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd")
# The CPU's autocast stands for CUDA's on the card.
_SWAPPED = {"AutocastCUDA": "AutocastCPU", "AutocastCPU": "AutocastCUDA"}

PYTHON_KERNELS: defaultdict[Any, dict[str, Kernel]] = defaultdict(dict)  # by operator, then by dispatch key


def install(recorder: CardRecorder) -> None:
    @wrap(torch.library.Library, "impl")
    def register(usual: Any, library: Any, op_name: Any, fn: Kernel, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        if library.ns == "aten":
            return usual(library, op_name, fn, dispatch_key, **options)
        usual(library, op_name, fn, _SWAPPED.get(key, key), **options)
        operator = _operator(library.ns, op_name) if key in _KEYS else None
        if operator:
            keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
            PYTHON_KERNELS[operator][key] = partial(fn, keys) if options.get("with_keyset") else fn
            recorder.stand_ins.setdefault(operator, partial(_run_python_kernel, operator))
        return None


def _operator(namespace: str, named: Any) -> Any:
    """None where the kernel comes before the operator's definition."""
    if not isinstance(named, str):
        return named
    name, _, overload = named.rpartition("::")[2].partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name, None), overload or "default", None)


def has_kernel(operator: Any, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key)


def _run_python_kernel(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    kernels, inputs = PYTHON_KERNELS[operator], list(tensors_in((*args, *kwargs.values())))
    key = next((key for key in _KEYS if has_kernel(operator, key)), None)
    if key not in kernels or (inputs and all(tensor.get_device() < 0 for tensor in inputs)):
        return NotImplemented
    if has_kernel(operator, "AutocastCPU"):  # Its rule has cast the inputs, and turned autocast off.
        return kernels[key](*args, **kwargs)
    # torch turns autocast off inside a dispatch mode, and a real kernel runs with it on.
    with torch._C._RestorePythonTLSSnapshot(), torch._C._AutoDispatchBelowAutograd():
        return kernels[key](*args, **kwargs)
