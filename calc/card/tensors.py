"""Makes a tensor's methods speak of the card as CUDA's."""

from typing import Any

import torch
from torch import Tensor

from ..record.hollow import is_hollow, layout_of
from .devices import Device, Devices, is_card, real_device_of, shown
from .recorder import CardRecorder
from .replacing import wrap
from .storages import booking_of, hollow_on, is_plain, on_host


def install(recorder: CardRecorder) -> None:
    _show_devices()
    _move(recorder)
    _read(recorder)
    _pin_and_share()
    _pickle()
    _lazy_parameters()


def _lazy_parameters() -> None:
    """Such a parameter takes only the methods that it lists, and would refuse the recorder its shape."""
    lazy = torch.nn.parameter.UninitializedTensorMixin
    lazy._allowed_methods += [Tensor.to, Tensor.cuda, Tensor.share_memory_]
    del lazy.shape


def _show_devices() -> None:
    Tensor.device = property(lambda self: shown(real_device_of(self)))
    Tensor.is_cuda = property(lambda self: self.device.type == "cuda")
    Tensor.is_cpu = property(lambda self: self.device.type == "cpu")

    @wrap(torch._C, "_group_tensors_by_device_and_dtype")
    def grouped(usual: Any, *arguments: Any) -> Any:
        return {(shown(device), dtype): group for (device, dtype), group in usual(*arguments).items()}


def _is_device(value: Any) -> bool:
    return isinstance(value, Device | str | int) and not isinstance(value, bool)


def _with_real_device(devices: Devices, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any]:
    """The arguments of `Tensor.to`, which takes a device first or by name."""
    if arguments and _is_device(arguments[0]):
        return (devices.real(arguments[0]), *arguments[1:]), keywords
    if keywords.get("device") is not None:
        return arguments, keywords | {"device": devices.real(keywords["device"])}
    return arguments, keywords


def _move(recorder: CardRecorder) -> None:
    devices = recorder.card.devices

    @wrap(Tensor, "to")
    def to(usual: Any, self: Any, *arguments: Any, **keywords: Any) -> Any:
        arguments, keywords = _with_real_device(devices, arguments, keywords)
        return usual(self, *arguments, **keywords)

    @wrap(torch._C._nn, "_parse_to")
    def parse_to(usual: Any, *arguments: Any, **keywords: Any) -> Any:
        arguments, keywords = _with_real_device(devices, arguments, keywords)
        device, *rest = usual(*arguments, **keywords)
        return shown(device), *rest

    @wrap(Tensor, "cuda")
    def cuda(_: Any, self: Any, device: Any = None, non_blocking: bool = False, **keywords: Any) -> Any:
        return Tensor.to(self, devices.index(device), non_blocking=non_blocking, **keywords)

    @wrap(Tensor, "type")
    def type_(usual: Any, self: Any, dtype: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if dtype is None:
            return usual(self).replace("torch.", "torch.cuda.") if self.is_cuda else usual(self)
        if isinstance(dtype, torch.dtype):
            return usual(self, dtype, *arguments, **keywords)
        name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
        moved = self.cuda() if ".cuda." in name else self.cpu()
        return usual(moved, name.replace(".cuda.", "."), *arguments, **keywords)

    @wrap(Tensor, "record_stream")
    def record_stream(_: Any, self: Any, stream: Any) -> None:
        booking = booking_of(self)
        if booking and booking.ledger.streams[booking.number] != stream.stream_id:
            booking.is_late = True


def _read(recorder: CardRecorder) -> None:
    """These read a tensor's memory behind the dispatcher's back."""

    def note(tensor: Any) -> None:
        if is_plain(tensor):
            recorder.note_reading(tensor)

    @wrap(Tensor, "tolist")
    def tolist(usual: Any, self: Any) -> Any:
        note(self)
        return usual(self)

    @wrap(Tensor, "__float__")
    def to_float(usual: Any, self: Any) -> float:
        if is_plain(self) and not is_hollow(self):  # `torch.tensor(losses)` reads each with the recorder off.
            recorder.note_reading(self)
        return usual(self)

    @wrap(Tensor, "numpy")
    def numpy(usual: Any, self: Any, *, force: bool = False) -> Any:
        if self.is_cuda and not force:
            wording = f"can't convert {self.device} device type tensor to numpy."
            advice = "Use Tensor.cpu() to copy the tensor to host memory first."
            raise recorder.card.noted_as_mixing(TypeError(f"{wording} {advice}"))
        note(self)
        return usual(self.cpu(), force=force)

    @wrap(Tensor, "__repr__")
    def text(usual: Any, self: Any, **keywords: Any) -> str:
        note(self)
        if not (is_plain(self) and self.is_cuda):
            return usual(self, **keywords)
        with torch._C._DisableTorchDispatch():
            return f"{usual(on_host(self), **keywords)[:-1]}, device='{self.device}')"


def _pin_and_share() -> None:
    @wrap(Tensor, "is_pinned")
    def is_pinned(_: Any, self: Any, device: Any = None) -> bool:
        return is_plain(self) and getattr(self.untyped_storage(), "is_pinned_memory", False)

    @wrap(Tensor, "pin_memory")
    def pin_memory(_: Any, self: Any, device: Any = None) -> Any:
        if self.is_pinned():
            return self
        pinned = self.clone()
        pinned.untyped_storage().is_pinned_memory = True
        return pinned

    @wrap(Tensor, "share_memory_")
    def share_memory(usual: Any, self: Any) -> Any:
        return self if self.is_cuda or is_hollow(self) else usual(self)


def restored(shape: Any, stride: Any, dtype: Any, device: str, requires_grad: bool) -> Any:
    """A hollow tensor, from what was saved of it."""
    layout = layout_of(torch.empty_strided(shape, stride, dtype=dtype, device="meta"))
    with torch._C._DisableTorchDispatch():
        tensor = hollow_on(Device("cpu"), layout)
    return moved(tensor, device).requires_grad_(requires_grad)


def moved(tensor: Any, device: str) -> Any:
    """To the device from which it was saved, or to where torch.load's `map_location` sends that."""
    restore = torch.serialization._get_restore_location(torch.serialization._serialization_tls.map_location)
    return tensor.to(restore(torch.UntypedStorage(0), device).device)


def _pickle() -> None:
    """A hollow tensor is saved as its shape, or a checkpoint would fill the disk with zeros."""
    torch.serialization.add_safe_globals([restored, moved])

    @wrap(Tensor, "__reduce_ex__")
    def reduce(usual: Any, self: Any, protocol: int) -> Any:
        if is_plain(self) and is_hollow(self):
            return restored, (tuple(self.shape), self.stride(), self.dtype, str(self.device), self.requires_grad)
        if is_plain(self) and is_card(real_device_of(self)):
            return moved, (self.detach().cpu(), str(self.device))
        return usual(self, protocol)
