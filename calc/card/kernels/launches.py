"""What a kernel that does not run leaves behind: its work, and values that we don't know."""

import ctypes
import inspect
from collections.abc import Iterable
from math import prod
from types import FrameType
from typing import Any, NoReturn

import torch

from ...record.hollow import tensors_in
from ...record.vocabulary import WEIGHT
from ..recorder import CardRecorder, Unplayable
from ..storages import is_plain


def launch(recorder: CardRecorder, read: list[Any], written: list[Any]) -> None:
    """A tensor that is changed in place is among both."""
    timeline = recorder.card.timeline
    if timeline.running_optimizers and not torch.is_grad_enabled():
        timeline.see_update()
    for tensor in read:
        if isinstance(tensor, torch.nn.Parameter):
            recorder.mark(tensor, WEIGHT)
    for tensor in written:
        recorder.overwrite(tensor)
        if tensor.is_floating_point():  # A single number, too, is a result and not a flag.
            tensor.untyped_storage().is_hollow = True
    recorder.add_work("bytes", sum(map(_distinct_bytes, (*read, *written))))
    recorder.add_work("kernels")


def _distinct_bytes(tensor: Any) -> int:
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return prod(sizes) * tensor.element_size()


def refuse(recorder: CardRecorder, name: str) -> NoReturn:
    """The finding stays even if the script catches the error and takes another path."""
    recorder.card.note("unknown_kernel", name)
    raise Unplayable(f"The kernel {name} needs a real GPU, and nothing tells what it returns.")


def on_card(args: Any, kwargs: dict[str, Any]) -> list[Any]:
    return [tensor for tensor in tensors_in((*args, *kwargs.values())) if is_plain(tensor) and tensor.is_cuda]


def plain_values(arguments: Iterable[Any]) -> list[Any]:
    """Of a call through ctypes."""
    return [argument.value if isinstance(argument, ctypes._SimpleCData) else argument for argument in arguments]


def tensors_at(values: list[Any], caller: FrameType) -> list[Any]:
    """A C function is given addresses alone. Their tensors are among its caller's variables."""
    addresses = {value for value in values if isinstance(value, int)}
    variables = caller.f_locals
    tensors = [value for value in variables.values() if isinstance(value, torch.Tensor) and is_plain(value)]
    # Before Python 3.13 they are a copy that stays with the frame, and would keep the tensors alive.
    if isinstance(variables, dict) and caller.f_code.co_flags & inspect.CO_OPTIMIZED:
        variables.clear()
    return list({tensor.data_ptr(): tensor for tensor in tensors if tensor.data_ptr() in addresses}.values())
