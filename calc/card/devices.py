"""The two names of a card: `cuda:0` for Python, and `cpu:0` for torch's C++."""

import threading
from collections.abc import Callable
from typing import Any

import torch

from ..record.hollow import CPU

Device = torch.device  # The script may be given a lookalike under this name.
MOST_CARDS = 64
REAL = [Device("cpu", index) for index in range(MOST_CARDS)]
_SHOWN = {device: Device("cuda", device.index) for device in REAL}

real_device_of: Callable[[Any], Any] = torch._C.TensorBase.device.__get__


def shown(device: Any) -> Any:
    return _SHOWN.get(device, device)


def is_card(device: Any) -> bool:
    return device in _SHOWN


class Devices:
    """The cards of this process."""

    def __init__(self, count: Callable[[], int]) -> None:
        self.count = count
        self._thread = threading.local()

    @property
    def current(self) -> int:
        return getattr(self._thread, "index", 0)

    def real(self, named: Any) -> Any:
        """From whatever torch takes as a device."""
        if isinstance(named, str):
            named = Device(named)
            if named.type == "cpu":
                return CPU
        if isinstance(named, Device) and named.type != "cuda":
            return named
        return REAL[self.index(named)]

    def index(self, named: Any = None) -> int:
        if isinstance(named, str):
            named = Device(named)
        index = named.index if isinstance(named, Device) else named
        if index is None or index < 0:
            return self.current
        if index and index >= min(self.count(), MOST_CARDS):
            raise RuntimeError(f"CUDA error: invalid device ordinal. For cuda:{index}, give --gpus {index + 1}.")
        return int(index)

    def exchange(self, index: int) -> int:
        """Makes it the current one, and gives the one before. Like torch, it does nothing for -1."""
        before, self._thread.index = self.current, self.index(index)
        return before
