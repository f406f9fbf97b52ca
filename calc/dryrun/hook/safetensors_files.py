"""safetensors' files. A hollow tensor is saved as its shape, and a large tensor of floats is loaded hollow."""

import inspect
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ...card.replacing import wrap
from ...card.storages import hollow_on, is_plain
from ...record.hollow import CPU, contiguous_layout, is_hollow
from ..sandbox.inside import redirects
from .guards import HOLLOW_KEY, file_or_stand_in, refuse_weights
from .real_files import stop_before_weights
from .torch_files import is_too_large_to_read
from .unread import Unread, is_unread


class OpenFile:
    """What `safe_open` gives."""

    def __init__(self, safe_open: Any, filename: Any, device: Any = "cpu", **_: Any) -> None:
        filename = file_or_stand_in(filename)
        if is_unread(filename):
            refuse_weights(Path(filename).name)
        self._file = safe_open(redirects.turned(filename, "reading"), "pt")
        self._device, self._metadata = device, self._file.metadata()
        self._hollow = json.loads((self._metadata or {}).pop(HOLLOW_KEY, "{}"))

    def __enter__(self) -> "OpenFile":
        return self

    def __exit__(self, *details: object) -> None:
        self._file.__exit__(*details)

    def metadata(self) -> dict[str, str] | None:
        return self._metadata

    def keys(self) -> list[str]:
        return sorted([*self._file.keys(), *self._hollow])

    offset_keys = keys

    def get_slice(self, name: str) -> "_Slice":
        if name in self._hollow:
            shape, dtype_name = self._hollow[name]
            return _Slice(shape, dtype_name, self._device)
        stored = self._file.get_slice(name)
        return _Slice(stored.get_shape(), stored.get_dtype(), self._device, stored)

    def get_tensor(self, name: str) -> Any:
        return self.get_slice(name)[...]

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self.keys()}


class _Slice:
    def __init__(self, shape: list[int], dtype_name: str, device: Any, stored: Any = None) -> None:
        self._shape, self._dtype_name, self._device, self._stored = shape, dtype_name, device, stored

    def get_shape(self) -> list[int]:
        return self._shape

    def get_dtype(self) -> str:
        return self._dtype_name

    def __getitem__(self, index: Any) -> Any:
        dtype = _dtypes()[self._dtype_name]
        if self._stored is None or is_too_large_to_read(dtype, torch.Size(self._shape).numel()):
            with torch._C._DisableTorchDispatch():
                whole = hollow_on(CPU, contiguous_layout(*self._shape, dtype=dtype))
        else:
            whole = self._stored[...]
        return (whole if index is ... else whole[index]).to(self._device)


def _dtypes() -> dict[str, Any]:
    """By the format's names for them."""
    from safetensors.torch import _TYPES

    return _TYPES


def write(tensors: Mapping[str, Any], filename: Any, metadata: dict[str, str] | None) -> None:
    """Tensors without values go in the file's metadata, as shapes."""
    from safetensors.torch import save_file

    names = {dtype: name for name, dtype in _dtypes().items()}
    real = {name: tensor for name, tensor in tensors.items() if is_plain(tensor) and not is_hollow(tensor)}
    hollow = {name: (list(tensor.shape), names[tensor.dtype]) for name, tensor in tensors.items() if name not in real}
    if hollow:
        metadata = {**(metadata or {}), HOLLOW_KEY: json.dumps(hollow)}
    inspect.unwrap(save_file)(real, redirects.turned(filename, "writing", keeps_content=False), metadata)


def keep_hollow(module: Any) -> None:
    @wrap(module, "save_file")
    def save_file(_: Any, tensors: dict[str, Any], filename: Any, metadata: Any = None) -> None:
        stop_before_weights(tensors)
        write(tensors, filename, metadata)

    @wrap(module, "save")
    def save(usual: Any, tensors: dict[str, Any], *arguments: Any, **keywords: Any) -> bytes:
        stop_before_weights(tensors)
        return usual(tensors, *arguments, **keywords)

    @wrap(module, "load_file")
    def load_file(usual: Any, filename: Any, device: Any = "cpu", **keywords: Any) -> dict[str, Any]:
        filename = file_or_stand_in(filename)
        return Unread(Path(filename).name, device) if is_unread(filename) else usual(filename, device, **keywords)
