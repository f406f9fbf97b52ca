"""bitsandbytes runs as it is, with a library that does nothing in the place of its CUDA one."""

import logging
import sys
from functools import partial
from typing import Any

import torch

from ...record.hollow import CPU, contiguous_layout
from ...record.vocabulary import WEIGHT
from ..recorder import CardRecorder
from ..replacing import nothing, wrap
from ..storages import hollow_on
from .launches import launch, plain_values, tensors_at
from .operators import PYTHON_KERNELS

# By the start of a product's name, where its three sizes stand among its arguments (csrc/pythonInterface.cpp).
_PRODUCTS = {"cgemm_4bit_inference": 0, "cgemm_4bit": 8, "cigemmlt": 1}
# If the last says yes, bitsandbytes fetches a CPU kernel from the Hub.
_NO_KERNELS = ("get_context", "get_cusparse", "cprefetch", "has_avx512bf16_cpu")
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
        function = getattr(self._for_host, name) if "_cpu_" in name else partial(_call, self._recorder, name)
        setattr(self, name, function)
        return function

    __getitem__ = __getattr__


def _call(recorder: CardRecorder, name: str, *arguments: Any) -> int:
    """Gives 0, which is the code for success."""
    if name in _NO_KERNELS:
        return 0
    values = plain_values(arguments)
    tensors = tensors_at(values, sys._getframe(1))
    first = next((position for start, position in _PRODUCTS.items() if name.startswith(start)), None)
    if first is not None:
        recorder.add_work("fp32_flops" if name.endswith("fp32") else "half_flops", 2, *values[first : first + 3])
    if name.startswith("cquantize"):  # The scales of a packed weight are no Parameter, but are a part of it.
        for tensor in tensors:
            recorder.mark(tensor, WEIGHT)
    # An optimizer reads its weights and states, and writes them back. The others touch each tensor once.
    launch(recorder, tensors if "_grad_" in name else [], tensors)
    return 0


def hide_cuda(recorder: CardRecorder, specs: Any) -> None:
    """Where it finds no CUDA, bitsandbytes loads its CPU library."""
    specs.get_cuda_specs = nothing
    logging.getLogger("bitsandbytes.cextension").disabled = True  # It would warn that there is no GPU.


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
    kernels = PYTHON_KERNELS["bitsandbytes::int8_vectorwise_quant"]
    usual = kernels["CUDA"]

    def quantize(values: Any, threshold: float = 0.0) -> Any:
        rows, scales, columns = usual(values, 0.0)
        if threshold > 0:
            values.abs() >= threshold  # noqa: B015 - the search for them
            recorder.note_made_up(f"an int8 layer's input has {_OUTLIER_COLUMNS} columns with outliers")
            columns = torch.arange(min(_OUTLIER_COLUMNS, values.shape[-1]), device=values.device)
        return rows, scales, columns

    kernels["CUDA"] = quantize
