"""bitsandbytes runs as it is, with a library that does nothing in the place of its CUDA one."""

import ctypes
import inspect
import sys
from functools import partial
from types import FrameType
from typing import Any

import torch

from ...record.hollow import CPU, contiguous_layout
from ..recorder import CardRecorder
from ..replacing import nothing, wrap
from ..storages import hollow_on, is_plain
from .launches import launch
from .operators import PYTHON_KERNELS

# By the start of a product's name, where its three sizes stand among its arguments (csrc/pythonInterface.cpp).
_PRODUCTS = {"cgemm_4bit_inference": 0, "cgemm_4bit": 8, "cigemmlt": 1}
_NO_KERNELS = ("get_context", "get_cusparse", "cprefetch")
# Models of up to 13B weights have at most this many (Dettmers and others, "LLM.int8()", 2022, section 3.2).
_OUTLIER_COLUMNS = 7


class NativeLibrary:
    """The functions for the host's tensors are those of bitsandbytes' CPU library."""

    compiled_with_cuda = True

    def __init__(self, recorder: CardRecorder, for_host: Any) -> None:
        self._recorder, self._for_host = recorder, for_host

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        function = getattr(self._for_host, name) if "_cpu" in name else partial(_call, self._recorder, name)
        setattr(self, name, function)
        return function

    __getitem__ = __getattr__


def _call(recorder: CardRecorder, name: str, *arguments: Any) -> int:
    """Gives 0, which is the code for success."""
    if name in _NO_KERNELS:
        return 0
    values = [argument.value if isinstance(argument, ctypes._SimpleCData) else argument for argument in arguments]
    tensors = _tensors_at(values, sys._getframe(1))
    first = next((position for start, position in _PRODUCTS.items() if name.startswith(start)), None)
    if first is not None:
        recorder.add_work("fp32_flops" if name.endswith("fp32") else "half_flops", 2, *values[first : first + 3])
    moved_bytes = sum(tensor.nbytes for tensor in tensors)
    if "_grad_" in name:  # An optimizer reads its weights and states, and writes them back.
        moved_bytes *= 2
    launch(recorder, moved_bytes, tensors)
    return 0


def _tensors_at(addresses: list[Any], caller: FrameType) -> list[Any]:
    """The library is given addresses alone. Their tensors are among its caller's variables."""
    variables = caller.f_locals
    tensors = [value for value in variables.values() if isinstance(value, torch.Tensor) and is_plain(value)]
    # Before Python 3.13 they are a copy that stays with the frame, and would keep the tensors alive.
    if isinstance(variables, dict) and caller.f_code.co_flags & inspect.CO_OPTIMIZED:
        variables.clear()
    return list({tensor.data_ptr(): tensor for tensor in tensors if tensor.data_ptr() in addresses}.values())


def hide_cuda(recorder: CardRecorder, specs: Any) -> None:
    """Where it finds no CUDA, bitsandbytes loads its CPU library."""
    specs.get_cuda_specs = nothing


def replace_library(recorder: CardRecorder, extension: Any) -> None:
    extension.lib = NativeLibrary(recorder, extension.lib)


def count_paged_memory(recorder: CardRecorder, functional: Any) -> None:
    """CUDA's managed memory is a tensor of the host's to torch, and bitsandbytes never frees it."""

    @wrap(functional, "get_paged")
    def get_paged(_: Any, *shape: int, dtype: Any = torch.float32, device: Any = None) -> Any:
        with torch._C._DisableTorchDispatch():
            tensor = hollow_on(CPU, contiguous_layout(*shape, dtype=dtype))
        tensor.is_paged, tensor.page_deviceid = True, recorder.card.devices.index(device)
        recorder.card.paged_bytes += tensor.nbytes
        return tensor


def assume_outliers(recorder: CardRecorder, _: Any) -> None:
    """A language model's inputs have outliers, whose columns an int8 layer multiplies apart into a second output."""
    kernels = PYTHON_KERNELS[torch.ops.bitsandbytes.int8_vectorwise_quant.default]
    usual = kernels["CUDA"]

    def quantize(values: Any, threshold: float = 0.0) -> Any:
        rows, scales, columns = usual(values, 0.0)
        if threshold > 0:
            values.abs() >= threshold  # noqa: B015 - the search for them
            recorder.note_made_up(f"an int8 layer's input has {_OUTLIER_COLUMNS} columns with outliers")
            columns = torch.arange(min(_OUTLIER_COLUMNS, values.shape[-1]), device=values.device)
        return rows, scales, columns

    kernels["CUDA"] = quantize
