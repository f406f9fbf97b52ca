"""torch.cuda and torch.accelerator, answered for the virtual card.

What lies beneath their Python code is replaced, so that code runs as it is, and nothing reaches a real card.
"""

import os
import uuid
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import torch

from .card import Card
from .devices import MOST_CARDS, Device
from .replacing import always, nothing, replace, wrap

# An H100's, from NVIDIA's whitepaper. Libraries read them only to size small buffers and to choose tiles.
_PROCESSORS = {
    **{"multi_processor_count": 132, "max_threads_per_multi_processor": 2048, "regs_per_multiprocessor": 65_536},
    **{"max_threads_per_block": 1024, "warp_size": 32, "L2_cache_size": 50 * 2**20},
    **{"shared_memory_per_block": 48 * 1024, "shared_memory_per_block_optin": 227 * 1024},
    "shared_memory_per_multiprocessor": 228 * 1024,
}
_BUS_BITS = 5120  # an H100's too; the clock is in kHz, and moves two bits in each cycle
_CUDA_VERSION = "12.8"  # for a build that has none
_SWAPPED = {"cuda": "cpu", "cpu": "cuda"}


def hide_real_cards() -> None:
    """The driver reads the variable once, as it starts. The script may then read and set it as it likes."""
    if torch._C._has_cuda:
        before = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        with suppress(RuntimeError):
            torch._C._cuda_getDeviceCount()
        if before is None:
            del os.environ["CUDA_VISIBLE_DEVICES"]
        else:
            os.environ["CUDA_VISIBLE_DEVICES"] = before


def install(card: Card) -> None:
    _devices(card)
    _properties(card)
    _autocast()
    _profiler()
    torch.version.cuda = torch.version.cuda or _CUDA_VERSION
    torch.cuda._initialized = True
    torch.cuda.default_generators = tuple(torch.Generator("cuda") for _ in range(MOST_CARDS))
    marks = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA")
    torch.cuda.nvtx._nvtx = SimpleNamespace(**dict.fromkeys(marks, always(0)))
    replace(torch.backends.cuda, is_built=always(True))
    replace(torch._C, _mps_is_available=always(False))
    replace(torch.backends.cudnn, is_acceptable=always(False))  # An RNN would hand cuDNN its weights.
    # These are the CPU's own kernels, or fused ones whose buffers we can't see.
    torch._C._set_mkldnn_enabled(False)
    torch.backends.mha.set_fastpath_enabled(False)


def _devices(card: Card) -> None:
    devices = card.devices

    def current() -> int:
        return devices.current

    def synchronize(*_: Any) -> None:
        card.synchronize()

    replace(
        torch._C,
        _cuda_getDeviceCount=always(1),  # This one only says whether there is any.
        _cuda_getDevice=current,
        _cuda_setDevice=devices.exchange,
        _cuda_exchangeDevice=devices.exchange,
        _cuda_maybeExchangeDevice=devices.exchange,
        _cuda_synchronize=synchronize,
        _cuda_canDeviceAccessPeer=always(True),
        _cuda_ipc_collect=nothing,
        _cuda_sleep=nothing,
        _cuda_getArchFlags=always("sm_{}{}".format(*card.model.capability)),
        _get_accelerator=always(Device("cuda")),
        _accelerator_getAccelerator=always(Device("cuda")),
        _accelerator_deviceCount=devices.count,
        _accelerator_getDeviceIndex=current,
        _accelerator_setDeviceIndex=devices.exchange,
        _accelerator_exchangeDevice=devices.exchange,
        _accelerator_maybeExchangeDevice=devices.exchange,
        _accelerator_synchronizeDevice=synchronize,
    )
    replace(
        torch.cuda,
        is_available=always(True),
        device_count=devices.count,
        _exchange_device=devices.exchange,
        _maybe_exchange_device=devices.exchange,
        _is_in_bad_fork=always(False),
        utilization=always(0),
    )


class DeviceProperties(SimpleNamespace):
    """A class of its own, so that dynamo can take it for a constant."""


def _properties(card: Card) -> None:
    model = card.model
    major, minor = model.capability

    def properties(device: Any = None) -> Any:
        identity = uuid.UUID(int=card.devices.index(device))
        named = {"name": model.name, "gcnArchName": model.name, "uuid": identity, "is_integrated": 0}
        # Only their product is known: the bandwidth, by which transformers picks a kernel for experts.
        named |= {"memory_bus_width": _BUS_BITS, "memory_clock_rate": int(model.bandwidth_gbs * 4e6 / _BUS_BITS)}
        return DeviceProperties(total_memory=model.memory_bytes, major=major, minor=minor, **named, **_PROCESSORS)

    replace(torch.cuda, get_device_properties=properties)


def _profiler() -> None:
    """It watches only the CPU, since there are no kernels for it to time."""

    @wrap(torch.autograd.profiler.profile, "__init__")
    def init(usual: Any, *arguments: Any, **keywords: Any) -> None:
        keywords.pop("use_cuda", None)
        usual(*arguments, **keywords | {"use_cpu": True, "use_device": None})


def _autocast() -> None:
    """The CPU's autocast has CUDA's rules here, so the two trade their settings."""

    def swapped(usual: Any, *arguments: Any, **keywords: Any) -> Any:
        device_type, *rest = (*keywords.values(), *arguments) or ("cuda",)
        if not isinstance(device_type, str):  # The older form names no device, and means CUDA.
            device_type, rest = "cuda", [device_type]
        return usual(_SWAPPED.get(device_type, device_type), *rest)

    torch.set_autocast_dtype("cpu", torch.float16)
    torch.set_autocast_dtype("cuda", torch.bfloat16)
    for name in ("is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype"):
        wrap(torch, name)(swapped)
    replace(
        torch,
        get_autocast_gpu_dtype=lambda: torch.get_autocast_dtype("cuda"),
        set_autocast_gpu_dtype=lambda dtype: torch.set_autocast_dtype("cuda", dtype),
        get_autocast_cpu_dtype=lambda: torch.get_autocast_dtype("cpu"),
        is_autocast_cpu_enabled=lambda: torch.is_autocast_enabled("cpu"),
    )
