"""torch.load, which reads no large tensor of floats and can put tensors on the card."""

import io
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import serialization

from ...card.recorder import MOST_NEW_FLOATS
from ...card.replacing import wrap
from ...card.storages import hollow_storage
from ...record.hollow import CPU
from .guards import file_or_stand_in
from .unread import Unread, is_unread


def is_too_large_to_read(dtype: Any, count: int) -> bool:
    """Token ids and labels are integers, and stay real at any size."""
    return dtype.is_floating_point and count > MOST_NEW_FLOATS


def load_hollow(_: Any) -> None:
    @wrap(torch, "load")
    def load(usual: Any, f: Any, map_location: Any = None, *arguments: Any, **keywords: Any) -> Any:
        f = file_or_stand_in(f)
        if is_unread(f):
            return Unread(Path(f).name, map_location)
        return usual(f, map_location, *arguments, **keywords)

    @wrap(serialization, "_load")
    def load_archive(usual: Any, archive: Any, map_location: Any, pickle_module: Any, *rest: Any, **more: Any) -> Any:
        if str(map_location) == "meta":
            return usual(archive, map_location, pickle_module, *rest, **more)
        unpickler = _hollow_unpickler(pickle_module.Unpickler, map_location)
        return usual(archive, "cpu", SimpleNamespace(Unpickler=unpickler), *rest, **more)

    @wrap(serialization, "_legacy_load")
    def load_legacy(usual: Any, file: Any, map_location: Any, *arguments: Any, **keywords: Any) -> Any:
        """The format of torch 1.5 fills its storages last, so it is read whole, and then loaded as a newer file."""
        if isinstance(file, io.BytesIO) and map_location is None:  # pickle sends a worker's batch so, and it is data.
            return usual(file, None, *arguments, **keywords)
        newer = io.BytesIO()
        serialization.save(usual(file, "cpu", *arguments, **keywords), newer)
        newer.seek(0)
        return serialization.load(newer, map_location, weights_only=False)

    @wrap(torch.storage, "_to")
    def move(usual: Any, storage: Any, device: Any, non_blocking: bool = False) -> Any:
        if "cuda" not in (storage.device.type, device.type):
            return usual(storage, device, non_blocking)
        whole = torch.empty(0, dtype=getattr(storage, "element_dtype", torch.uint8), device=storage.device)
        return whole.set_(storage).to(device).untyped_storage()


def _hollow_unpickler(usual: Any, map_location: Any) -> type:
    """torch gives an unpickler its `persistent_load`, which reads one storage, and then calls `load`."""
    restore = serialization._get_restore_location(map_location)

    class Unpickler(usual):
        persistent_load: Any

        def load(self) -> Any:
            read, storages = self.persistent_load, {}

            def persistent_load(saved_id: tuple[Any, ...]) -> Any:
                _, kind, key, location, count = saved_id
                if key not in storages:
                    dtype = torch.uint8 if kind is torch.UntypedStorage else kind.dtype
                    if is_too_large_to_read(dtype, count):
                        storage = hollow_storage(count * dtype.itemsize, CPU)
                    else:
                        storage = read(saved_id)._untyped_storage
                    storage.element_dtype = dtype  # The card keeps the values of ids, and not those of bytes.
                    storages[key] = torch.TypedStorage(
                        wrap_storage=restore(storage, location), dtype=dtype, _internal=True
                    )
                return storages[key]

            self.persistent_load = persistent_load
            serialization._serialization_tls.map_location = map_location
            try:
                return super().load()
            finally:
                storages.clear()  # The unpickler may outlive this call, in a cycle.

    return Unpickler
