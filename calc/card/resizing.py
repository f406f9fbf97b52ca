"""A storage's own methods. FSDP frees and remakes its weights by resizing them, and `deepcopy` clones them."""

from typing import Any

import torch
from torch import UntypedStorage

from ..record.hollow import contiguous_layout
from .devices import is_card, shown
from .recorder import CardRecorder
from .replacing import wrap
from .storages import real_nbytes, tensor_on

_real_device_of = torch._C.StorageBase.device.__get__


def _is_ours(storage: Any) -> bool:
    return hasattr(storage, "pages") or hasattr(storage, "memory")


def install(recorder: CardRecorder) -> None:
    UntypedStorage.device = property(lambda self: shown(_real_device_of(self)))
    UntypedStorage.nbytes = lambda self: getattr(self, "resized_bytes", real_nbytes(self))
    UntypedStorage.size = lambda self: self.nbytes()

    @wrap(UntypedStorage, "resize_")
    def resize(usual: Any, self: Any, size: int) -> Any:
        """Its addresses stay as they are. Only the books and its size in Python's eyes change."""
        if not _is_ours(self):
            return usual(self, size)
        device = _real_device_of(self)
        if is_card(device):
            self.booking = recorder.card.book(size, device.index, "resize_") if size else None
        self.resized_bytes = size
        return self

    @wrap(UntypedStorage, "clone")
    def clone(usual: Any, self: Any) -> Any:
        if not _is_ours(self):
            return usual(self)
        with torch._C._DisableTorchDispatch():
            whole = tensor_on(self, _real_device_of(self), contiguous_layout(real_nbytes(self), dtype=torch.uint8))
        return whole.clone().untyped_storage()
