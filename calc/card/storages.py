"""Tensors on a card, and hollow ones on the host. What we know of each is kept as attributes of its storage."""

import ctypes
import mmap
import sys
from collections import defaultdict
from functools import cache
from typing import Any

import torch

from ..record.hollow import CPU, Geometry, layout_of
from ..record.vocabulary import FREE, FREE_LATE
from .ledger import Ledger

_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE, which Python names only from 3.13 on
_from_pointer = torch._C._construct_storage_from_data_pointer
real_nbytes = torch._C.StorageBase.nbytes


class Booking:
    """An allocation in a card's ledger, which is freed when the storage that holds this goes."""

    __slots__ = ("is_late", "ledger", "number")

    def __init__(self, ledger: Ledger, number: int) -> None:
        self.ledger, self.number = ledger, number
        self.is_late = False  # Another stream has used it.

    def __del__(self) -> None:
        self.ledger.add(FREE_LATE if self.is_late else FREE, self.number)


class Pages:
    """Addresses for a hollow storage. They read as zeros and take no RAM, so `numpy()` and `data_ptr()` work."""

    __slots__ = ("address", "host_bytes", "mapping")
    spare: defaultdict[int, list[tuple[mmap.mmap, int]]] = defaultdict(list)  # noqa: RUF012 - shared on purpose
    on_host = most_on_host = 0  # the bytes that the hollow tensors on the host stand for

    def __init__(self, size: int, *, is_on_host: bool) -> None:
        self.host_bytes = 0
        length = max(mmap.PAGESIZE, 1 << size.bit_length())
        spare = self.spare[length]
        self.mapping, self.address = spare.pop() if spare else _mapped(length)
        if is_on_host:
            self.host_bytes = size
            Pages.on_host += size
            Pages.most_on_host = max(Pages.most_on_host, Pages.on_host)

    def __del__(self) -> None:
        type(self).on_host -= self.host_bytes
        self.spare[len(self.mapping)].append((self.mapping, self.address))


def _mapped(length: int) -> tuple[mmap.mmap, int]:
    options = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE | _NO_RESERVE}
    mapping = mmap.mmap(-1, length, **options)
    return mapping, ctypes.addressof(ctypes.c_char.from_buffer(mapping))


class _OnAnyDevice(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        return NotImplemented

    __torch_function__ = torch._C._disabled_torch_function_impl


_make_wrapper = torch.Tensor._make_wrapper_subclass


@cache
def _seed(dtype: Any, device: Any) -> Any:
    """No factory makes a tensor on `cpu:0`. A wrapper can be there, and its view is a plain tensor that is too."""
    with torch._C._DisableTorchDispatch(), torch.inference_mode(False):
        return torch.ops.aten.alias(_make_wrapper(_OnAnyDevice, (0,), dtype=dtype, device=device)).data


def tensor_on(storage: Any, device: Any, layout: Geometry, offset: int = 0) -> Any:
    """Call it where no recorder is watching."""
    return _seed(layout.dtype, device).data.set_(storage, offset, layout.shape, layout.stride)


def hollow_storage(size: int, device: Any) -> Any:
    pages = Pages(size, is_on_host=device == CPU)
    storage = _from_pointer(pages.address, device, size)
    storage.pages, storage.is_hollow = pages, True
    return storage


def hollow_on(device: Any, layout: Geometry) -> Any:
    return tensor_on(hollow_storage(layout.storage_bytes, device), device, layout)


def placed(tensor: Any, device: Any) -> Any:
    """A real tensor of the host's, as one on the device that shares its memory."""
    if device == CPU:
        return tensor
    memory = tensor.untyped_storage()
    storage = _from_pointer(memory.data_ptr(), device, memory.nbytes())
    storage.memory = memory
    return tensor_on(storage, device, layout_of(tensor), tensor.storage_offset())


def on_host(tensor: Any) -> Any:
    """The reverse, for a CPU kernel to read or write. It is valid only while the tensor lives."""
    if tensor.get_device() < 0:
        return tensor
    memory = tensor.untyped_storage()
    storage = _from_pointer(memory.data_ptr(), CPU, real_nbytes(memory))
    return tensor_on(storage, CPU, layout_of(tensor), tensor.storage_offset())


def booking_of(tensor: Any) -> Booking | None:
    return getattr(tensor.untyped_storage(), "booking", None)


def assumption_in(tensor: Any) -> str:
    """What was made up on the way to a real tensor's values, if anything."""
    return getattr(tensor.untyped_storage(), "assumption", "")


def is_wrapper(kind: Any) -> bool:
    """Whether a class of tensors handles operations itself, as DTensor does."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_plain(tensor: Any) -> bool:
    """Whether it has one storage that holds its values, or stands for them."""
    return not is_wrapper(type(tensor)) and torch._C._has_storage(tensor) and not tensor.is_meta


def is_strided(tensor: Any) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def mark(tensor: Any, kind: int) -> None:
    """Says what its allocation is, in the words of `record/vocabulary.py`."""
    booking = booking_of(tensor) if is_strided(tensor) else None
    if booking:
        booking.ledger.kinds[booking.number] = kind
