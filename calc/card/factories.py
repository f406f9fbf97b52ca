"""Lets the functions that make tensors and generators take the card, by any of its names."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils import _device as default_devices

from .devices import Device, Devices, is_card, real_device_of, shown
from .replacing import lookalike, wrap

_FROM_SHAPES = (
    *("empty", "empty_strided", "zeros", "ones", "full", "eye", "arange", "linspace", "logspace", "scalar_tensor"),
    *("rand", "randn", "randint", "randperm", "normal", "tril_indices", "triu_indices", "hann_window"),
    *("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "randint_like"),
)
_METHODS = ("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full")
_FROM_DATA = ("tensor", "as_tensor", "asarray")
_LEGACY_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


def install(devices: Devices) -> None:
    default_devices._device_constructors()  # It keeps the functions that it finds first, and must find torch's own.
    for owner, names in ((torch, _FROM_SHAPES), (Tensor, _METHODS)):
        for name in names:
            wrap(owner, name)(partial(_on_real_device, devices))
    for name in _FROM_DATA:
        wrap(torch, name)(partial(_from_data, devices))
    Tensor._make_wrapper_subclass = staticmethod(partial(_on_real_device, devices, Tensor._make_wrapper_subclass))
    _default_device(devices)
    _legacy_constructors()
    _generators(devices)
    _numbered_devices()


def _on_real_device(devices: Devices, usual: Any, *arguments: Any, **keywords: Any) -> Any:
    if keywords.get("device") is not None:
        keywords["device"] = devices.real(keywords["device"])
    return usual(*arguments, **keywords)


def _from_data(devices: Devices, usual: Any, data: Any, *arguments: Any, **keywords: Any) -> Any:
    """torch fills these with the recorder off, so they are made on the host and then moved."""
    named = keywords.get("device")
    if named is None and not isinstance(data, Tensor) and torch._C._len_torch_function_stack():
        named = torch.empty(0).device  # A mode on that stack may have set a default.
    device = None if named is None else devices.real(named)
    is_pinned = keywords.pop("pin_memory", False)
    if isinstance(data, Tensor) or not is_card(device):
        tensor = usual(data, *arguments, **keywords | {"device": device})
        return tensor.pin_memory() if is_pinned else tensor
    requires_grad = bool(keywords.pop("requires_grad", False))
    return usual(data, *arguments, **keywords | {"device": "cpu"}).to(device).requires_grad_(requires_grad)


def _default_device(devices: Devices) -> None:
    @wrap(default_devices.DeviceContext, "__init__")
    def init(usual: Any, self: Any, device: Any) -> None:
        usual(self, devices.real(device))

    @wrap(torch, "get_default_device")
    def get(usual: Any) -> Any:
        return shown(usual())


def _legacy_constructors() -> None:
    @wrap(Tensor, "new_tensor")
    def new_tensor(_: Any, self: Any, data: Any, dtype: Any = None, device: Any = None, **keywords: Any) -> Any:
        return torch.tensor(
            data, dtype=dtype or self.dtype, device=self.device if device is None else device, **keywords
        )

    @wrap(Tensor, "new")
    def new(usual: Any, self: Any, *arguments: Any, **keywords: Any) -> Any:
        device = real_device_of(self)
        if not is_card(device):
            return usual(self, *arguments, **keywords)
        return usual(self, *arguments).to(device)

    @wrap(torch, "set_default_tensor_type")
    def set_default_type(_: Any, kind: Any) -> None:
        name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
        torch.set_default_dtype(getattr(torch, name.rpartition(".")[2]).dtype)
        torch.set_default_device("cuda" if ".cuda." in name else None)

    for kind in _LEGACY_TYPES:
        setattr(torch.cuda, f"{kind}Tensor", _LegacyType(f"{kind}Tensor", (), {"__module__": "torch.cuda"}))


class _LegacyType(type):
    """As `torch.cuda.FloatTensor`."""

    is_cuda = True

    @property
    def dtype(cls) -> Any:
        return getattr(torch, cls.__name__).dtype

    def __call__(cls, *arguments: Any, device: Any = None) -> Any:
        return getattr(torch, cls.__name__)(*arguments).cuda(device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and instance.is_cuda and instance.dtype == cls.dtype


class CardGenerator(torch.Generator):
    """A generator of the CPU's that says that it is the card's."""

    device = Device("cuda")


def _generators(devices: Devices) -> None:
    usual = torch.Generator

    def make(device: Any = "cpu") -> Any:
        return CardGenerator() if is_card(devices.real(device)) else usual(device)

    torch.Generator = lookalike(usual, make)


def _numbered_devices() -> None:
    """`torch.device(0)` is a card only in a build for CUDA. Other builds raise an error, or give a Mac's GPU."""

    def make(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == 1 and isinstance(arguments[0], int):
            return Device("cuda", arguments[0])
        return Device(*arguments, **keywords)

    if not torch._C._has_cuda or torch._C._get_accelerator().type != "cuda":
        torch.device = lookalike(Device, make)
