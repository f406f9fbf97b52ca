"""The compiler traces with fake tensors. Like real ones, they are on `cuda:0` for Python and on `cpu:0` for C++.

Dynamo, the decompositions and Inductor are Python, so they all take CUDA's branches, while autograd needs no CUDA.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.utils import _python_dispatch as modes

from ..devices import Device, shown
from ..recorder import CardRecorder
from ..replacing import nothing, wrap

_ASKS_FOR_DEVICE = torch.ops.prim.device.default
_PYTHON, _CPU = torch._C.DispatchKey.Python, torch._C.DispatchKey.CPU


def is_tracing() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def install(recorder: CardRecorder) -> None:
    _show_cuda_to_python(recorder)
    _show_cpu_to_torch(recorder)
    _keep_recording(recorder)
    _pass_higher_order_operators(recorder)


def _show_cuda_to_python(recorder: CardRecorder) -> None:
    def named(value: Any) -> Any:
        return shown(recorder.card.devices.real(value)) if isinstance(value, Device) else value

    def new(*arguments: Any, **keywords: Any) -> Any:
        return usual_new(*map(named, arguments), **{name: named(value) for name, value in keywords.items()})

    usual_new = fake_tensor.FakeTensor.__new__
    fake_tensor.FakeTensor.__new__ = staticmethod(new)
    fake_tensor.init_gpu_context = nothing

    @wrap(torch.fx.proxy.TracerBase, "create_arg")
    def create_arg(usual: Any, tracer: Any, value: Any) -> Any:
        return usual(tracer, shown(value) if isinstance(value, Device) else value)


def _show_cpu_to_torch(recorder: CardRecorder) -> None:
    def real(value: Any) -> Any:
        return recorder.card.devices.real(value) if isinstance(value, Device) else value

    def on_real_device(usual: Any, *arguments: Any, **keywords: Any) -> Any:
        return usual(*map(real, arguments), **{name: real(value) for name, value in keywords.items()})

    for name in ("_make_subclass", "_make_wrapper_subclass"):
        wrap(torch.Tensor, name)(on_real_device)
        setattr(torch.Tensor, name, staticmethod(getattr(torch.Tensor, name)))

    # C++ asks a fake tensor for its device through its mode, or else through its class.
    usual_answer = fake_tensor._DISPATCH_META_HANDLERS[_ASKS_FOR_DEVICE]
    fake_tensor._DISPATCH_META_HANDLERS[_ASKS_FOR_DEVICE] = lambda arguments: real(usual_answer(arguments))
    usual_dispatch = fake_tensor.FakeTensor.__torch_dispatch__.__func__

    def dispatch(kind: Any, operation: Any, *arguments: Any, **keywords: Any) -> Any:
        return real(usual_dispatch(kind, operation, *arguments, **keywords))

    fake_tensor.FakeTensor.__torch_dispatch__ = classmethod(dispatch)


def _keep_recording(recorder: CardRecorder) -> None:
    """The compiler turns every mode off, and then makes real tensors too: constants, and an optimizer's states."""

    @wrap(modes, "_disable_current_modes")
    @contextmanager
    def all_but_ours(usual: Any) -> Iterator[Any]:
        with usual() as disabled:
            if recorder in disabled:
                with recorder.watching():
                    yield disabled
            else:
                yield disabled


def _pass_higher_order_operators(recorder: CardRecorder) -> None:
    """Such an operator, as `cond` or `flex_attention`, wants a rule for each mode. We record what it is made of."""

    def other_mode() -> Any:
        mode = modes._get_current_dispatch_mode()
        return None if mode is recorder else mode

    @wrap(torch._ops.HigherOrderOperator, "dispatch")
    def dispatch(usual: Any, operator: Any, key: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if key != _PYTHON or modes._get_current_dispatch_mode() is not recorder:
            return usual(operator, key, *arguments, **keywords)
        if not is_tracing():
            # Some of their kernels assert that no mode is on.
            sys.modules[type(operator).__module__].__dict__["_get_current_dispatch_mode"] = other_mode
            return usual(operator, _CPU, *arguments, **keywords)
        with modes._pop_mode_temporarily():
            return usual(operator, key, *arguments, **keywords)
