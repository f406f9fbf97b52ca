"""Gives the libraries whose kernels need CUDA their stand-ins, as the script imports them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from .patching import Patch


def _change(part: str, function: str) -> Callable[[Any], None]:
    """A function of `card/kernels`, which can't be imported before torch is."""

    def change(module: Any) -> None:
        import_module("torch")
        recorder = import_module(".playing", __package__).PLAY.recorder
        getattr(import_module(f"...card.kernels.{part}", __package__), function)(recorder, module)

    return change


PATCHES: list[Patch] = [
    ("bitsandbytes.cuda_specs", _change("bitsandbytes", "hide_cuda")),
    ("bitsandbytes.cextension", _change("bitsandbytes", "replace_library")),
    ("bitsandbytes.functional", _change("bitsandbytes", "count_paged_memory")),
    ("bitsandbytes.backends.cuda.ops", _change("bitsandbytes", "assume_outliers")),
]
