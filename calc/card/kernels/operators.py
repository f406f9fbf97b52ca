"""Custom operators. One whose CUDA kernel is written in Python runs that kernel, so its own buffers are seen."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ...record.hollow import Geometry, output_layouts, tensors_in
from ..recorder import CardRecorder
from ..replacing import wrap
from ..schemas import has_kernel, is_composite, run_kernel
from .launches import on_card, refuse

Kernel = Callable[..., Any]

# The dispatch keys that serve a CUDA tensor, in the order in which torch prefers them.
_KEYS = ("CUDA", "CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd")
# The CPU's autocast stands for CUDA's on the card.
_SWAPPED = {"AutocastCUDA": "AutocastCPU", "AutocastCPU": "AutocastCUDA"}

PYTHON_KERNELS: defaultdict[str, dict[str, Kernel]] = defaultdict(dict)  # by the operator's name, then by dispatch key
FULLY_KNOWN: set[str] = set()  # the namespaces whose C++ kernels are no doubt: torch's own, and those that we have read
_seen: set[str] = set()  # the names of the operators that there were after the last library was loaded


def install(recorder: CardRecorder) -> None:
    _seen.update(torch._C._dispatch_get_all_op_names())
    FULLY_KNOWN.update(name.partition("::")[0] for name in _seen)
    recorder.finders.append(lambda found: None if found.namespace == "aten" else partial(_play, recorder, found))

    @wrap(torch.library.Library, "impl")
    def register(usual: Any, library: Any, op_name: Any, fn: Kernel, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        usual(library, op_name, fn, key if library.ns == "aten" else _SWAPPED.get(key, key), **options)
        if key in _KEYS:
            name = (op_name if isinstance(op_name, str) else op_name.name()).rpartition("::")[2]
            keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
            PYTHON_KERNELS[f"{library.ns}::{name}"][key] = partial(fn, keys) if options.get("with_keyset") else fn


def _play(recorder: CardRecorder, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    inputs = list(tensors_in((*args, *kwargs.values())))
    if inputs and all(tensor.get_device() < 0 for tensor in inputs):
        return NotImplemented
    kernels = PYTHON_KERNELS.get(operator.name())
    kernel = kernels and kernels.get(next((key for key in _KEYS if has_kernel(operator, key)), ""))
    if not kernel:
        if inputs and operator.namespace not in FULLY_KNOWN:
            _note_hidden_buffers(recorder, operator, args, kwargs)
        return NotImplemented
    if has_kernel(operator, "AutocastCPU"):  # Its rule has cast the inputs, and turned autocast off.
        return kernel(*args, **kwargs)
    # torch turns autocast off inside a dispatch mode, and a real kernel runs with it on.
    with torch._C._RestorePythonTLSSnapshot(), torch._C._AutoDispatchBelowAutograd():
        return kernel(*args, **kwargs)


def _note_hidden_buffers(recorder: CardRecorder, operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """A fake rule gives a C++ kernel's outputs alone. We allow it a copy of each input and output besides."""
    name = str(operator.overloadpacket)
    try:
        with torch._C._DisableTorchDispatch():
            layouts = output_layouts(operator, args, kwargs)
    except RuntimeError:
        recorder.card.note("unknown_kernel", name)
        return
    outputs = tree_leaves(layouts, is_leaf=lambda item: isinstance(item, Geometry))
    sizes = [layout.storage_bytes for layout in outputs if isinstance(layout, Geometry)]
    sizes += [tensor.nbytes for tensor in on_card(args, kwargs)]
    recorder.card.note("unknown_kernel", name, bound_bytes=sum(sizes))


def guard_new_operators(recorder: CardRecorder, *, has_cuda_kernels: bool) -> None:
    """A C++ function that is registered for every device would run before the recorder saw it, and launch kernels."""
    new = set(torch._C._dispatch_get_all_op_names()) - _seen
    _seen.update(new)
    if not has_cuda_kernels:
        return
    for name in new - torch.library._defs:
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        # A kernel may be registered for an operator that another library defines later.
        operator: Any = getattr(getattr(getattr(torch.ops, namespace), packet, None), overload or "default", None)
        if operator and is_composite(operator):
            recorder.stand_ins[operator] = partial(_only_on_host, recorder, operator)
            _library(namespace).impl(rest, recorder.stand_ins[operator], "CPU")


@cache
def _library(namespace: str) -> Any:
    """Its kernels last as long as it does."""
    return torch.library.Library(namespace, "IMPL")


def _only_on_host(recorder: CardRecorder, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    if on_card(args, kwargs):
        refuse(recorder, str(operator.overloadpacket))
    return run_kernel(operator, "CompositeImplicitAutograd", *args, **kwargs)
