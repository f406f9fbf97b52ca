"""Kernels from the Hugging Face Hub are neither fetched nor run. flash-attn's have our stand-ins."""

from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from ..recorder import CardRecorder, Unplayable
from .flash import attention_functions

_LOADERS = ("get_kernel", "get_local_kernel", "get_locked_kernel", "load_kernel", "install_kernel")
_PLAIN = "Plain PyTorch was played in the place of the Hub's fused kernels, which may take a little less memory."
_SCANS = ("scan", "delta")  # The plain form of such a layer keeps a state for each token or chunk, and is far larger.


class NotFetched(Unplayable, FileNotFoundError):
    """Libraries take the second for a kernel that has no build for this machine, and run their own code."""


def replace_loaders(recorder: CardRecorder, module: Any) -> None:
    if "-packages" not in (module.__file__ or ""):  # A project may have a package of the same name.
        return
    for name in _LOADERS:
        if hasattr(module, name):
            setattr(module, name, partial(_load, recorder))
    if hasattr(module, "_get_layer_memoize"):
        module._get_layer_memoize = partial(_keep_plain_layer, recorder)


def _load(recorder: CardRecorder, /, *args: Any, **kwargs: Any) -> Any:
    source = args[0] if args else kwargs.get("repo_id", kwargs.get("repo_path"))
    # A recording names no folder outside the project.
    name = source if isinstance(source, str) else getattr(source, "name", "a kernel")
    if "flash-attn" in name:
        module = ModuleType(name)
        vars(module).update(attention_functions(recorder, 3 if name.endswith(("3", "4")) else 2))
        return module
    recorder.card.note("unknown_kernel", f"{name}, from the Hub")
    raise NotFetched(f"The kernel {name} comes from the Hub, and needs a real GPU.")


def _keep_plain_layer(recorder: CardRecorder, repository: Any, layer_class: Any) -> NoReturn:
    """A fused layer does the job of a plain one, and holds no more."""
    name = getattr(layer_class, "kernel_layer_name", layer_class.__name__)
    if any(word in name for word in _SCANS):
        recorder.card.note("plain_scan", name)
    else:
        recorder.card.note("remark", _PLAIN)
    raise NotFetched(f"The kernel for {name} comes from the Hub, and needs a real GPU.")
