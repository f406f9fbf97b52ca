"""Gives the libraries whose kernels need CUDA their stand-ins, as the script imports them."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from ...card.kernels.hiding import hide_cards_from_driver
from .patching import Patch

_recorders: list[Any] = []  # It has the card's, once torch is imported.
_waiting: list[Callable[[], None]] = []  # A library may be imported before torch, or by torch.
# These reach a GPU without torch. They start CUDA at their first use, after their import.
_OTHER_RUNTIMES = ("cupy_backends", "pycuda", "numba", "cuda.bindings", "jaxlib", "tensorflow", "onnxruntime", "warp")
_HUB_MODULES = ("_internals.load", "_internals.install", "_internals.layer.layer", "utils", "layer", "layer.layer")


def card_part(name: str) -> Any:
    """A module of `card/kernels`, which can't be imported before torch is."""
    return import_module(f"...card.kernels.{name}", __package__)


def recorder() -> Any:
    import_module("torch")
    return _recorders[0]


def _change(part: str, function: str, module: Any) -> None:
    if _recorders:
        getattr(card_part(part), function)(recorder(), module)
    else:
        _waiting.append(partial(_change, part, function, module))


def _start(_: Any) -> None:
    _recorders.append(import_module(".playing", __package__).PLAY.recorder)
    for change in _waiting:
        change()


# A library's module, and the part of `card/kernels` and the function that change it.
_CHANGES = [
    ("bitsandbytes.cuda_specs", "bitsandbytes", "hide_cuda"),
    ("bitsandbytes.cextension", "bitsandbytes", "replace_library"),
    ("bitsandbytes.functional", "bitsandbytes", "count_paged_memory"),
    ("bitsandbytes.backends.cuda.ops", "bitsandbytes", "assume_outliers"),
    ("triton.runtime.driver", "triton", "replace_driver"),
    ("triton.runtime.jit", "triton", "replace_launches"),
    ("triton.runtime.autotuner", "triton", "skip_tuning"),
    ("triton.backends.nvidia.driver", "triton", "find_no_fault"),
    ("triton", "triton", "refuse_compiling"),
    ("flash_attn.flash_attn_interface", "flash", "replace_version_2"),
    ("flash_attn_interface", "flash", "replace_version_3"),
    ("flash_attn_3.flash_attn_interface", "flash", "replace_version_3"),
    ("xformers.ops.fmha", "flash", "replace_xformers"),
    ("torch.utils.cpp_extension", "extensions", "skip_cuda_builds"),
    ("torchvision", "vision", "add_stand_ins"),
    *((f"kernels.{name}", "hub", "replace_loaders") for name in _HUB_MODULES),
]
PATCHES: list[Patch] = [
    ("torch", _start),
    *((name, partial(_change, *change)) for name, *change in _CHANGES),
    *((name, lambda _: hide_cards_from_driver()) for name in _OTHER_RUNTIMES),
]
