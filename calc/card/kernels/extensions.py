"""Native code that we have no stand-in for. Given a card's tensor, it is named as a doubt or ends the play."""

import ctypes
import mmap
import os
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch

from ..recorder import CardRecorder, Unplayable
from ..replacing import wrap
from .hiding import hide_cards_from_driver
from .launches import launch, on_card, plain_values, refuse, tensors_at
from .operators import guard_new_operators

_TORCH_FOLDER = str(Path(torch.__file__).parent) + os.sep
_TORCH_SYMBOL = "aoti_torch_device_type_cpu"  # a C function of libtorch's, which has kept its name
_CUDA_LIBRARIES = ("libcuda", "libcublas", "libcudnn", "libnccl", "nvcuda", "cudart")
_CUDA_SECTION = b".nv_fatbin"  # nvcc puts a library's kernels there.


def install(recorder: CardRecorder) -> None:
    @wrap(ExtensionFileLoader, "exec_module")
    def load_module(usual: Any, loader: Any, module: Any) -> None:
        usual(loader, module)
        if _links_to_torch(loader.path):
            _guard_functions(recorder, module, module.__name__, _has_cuda_kernels(loader.path))
            guard_new_operators(recorder, has_cuda_kernels=_has_cuda_kernels(loader.path))

    @wrap(type(torch.ops), "load_library")
    def load_operators(usual: Any, operators: Any, path: Any) -> None:
        usual(operators, path)
        guard_new_operators(recorder, has_cuda_kernels=_has_cuda_kernels(path))

    @wrap(ctypes.CDLL, "__init__")
    def load_c_library(usual: Any, library: Any, name: Any, *args: Any, **kwargs: Any) -> None:
        if Path(str(name)).name.startswith(_CUDA_LIBRARIES):
            hide_cards_from_driver()
        usual(library, name, *args, **kwargs)

    @wrap(ctypes.CDLL, "__getitem__")
    def c_function(usual: Any, library: Any, name: Any) -> Any:
        function = usual(library, name)
        if not _has_cuda_kernels(library._name):
            return function
        return partial(_call_c, recorder, f"{Path(library._name).name}: {name}")

    _guard_exports(recorder)


def _links_to_torch(path: str) -> bool:
    """A library's handle also finds the symbols of those that it needs."""
    if path.startswith(_TORCH_FOLDER) or not hasattr(os, "RTLD_NOLOAD"):
        return False
    try:
        ctypes.c_char.in_dll(ctypes.CDLL(path, os.RTLD_NOLOAD), _TORCH_SYMBOL)
    except (OSError, ValueError):
        return False
    return True


@cache
def _has_cuda_kernels(path: Any) -> bool:
    if not path or not Path(path).is_file():
        return False
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.rfind(_CUDA_SECTION) >= 0


def _guard_functions(recorder: CardRecorder, owner: Any, prefix: str, has_cuda_kernels: bool) -> None:
    """Those of a module, and of the classes and modules that it defines."""
    for name, value in list(vars(owner).items()):
        if isinstance(value, BuiltinFunctionType) and isinstance(owner, ModuleType):
            setattr(owner, name, _guarded(recorder, value, f"{prefix}.{name}", has_cuda_kernels))
        elif type(value).__name__ == "instancemethod":  # as pybind11 makes them
            setattr(owner, name, _guarded(recorder, value.__func__, f"{prefix}.{name}", has_cuda_kernels))
        elif type(value).__name__ == "pybind11_type" or getattr(value, "__name__", "") == f"{prefix}.{name}":
            _guard_functions(recorder, value, f"{prefix}.{name}", has_cuda_kernels)


def _guarded(recorder: CardRecorder, function: Any, name: str, has_cuda_kernels: bool) -> Callable[..., Any]:
    # pybind11 starts a function's documentation with its signature.
    returns_nothing = (function.__doc__ or "").partition("\n")[0].endswith("-> None") and "__init__" not in name

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        tensors = on_card(args, kwargs)
        if has_cuda_kernels and not tensors:  # It may take their addresses.
            tensors = on_card(tensors_at([*args, *kwargs.values()], sys._getframe(1)), {})
        if not tensors:
            return function(*args, **kwargs)
        recorder.card.note("unknown_kernel", name)
        if has_cuda_kernels and not returns_nothing:
            refuse(recorder, name)
        if has_cuda_kernels:
            return launch(recorder, [], tensors)
        try:
            return function(*args, **kwargs)  # The recorder sees what it asks of torch.
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise Unplayable(f"The native function {name} fails on the virtual card's tensors.") from error

    return guarded


def _call_c(recorder: CardRecorder, name: str, *arguments: Any) -> int:
    """Gives 0, which is CUDA's code for success."""
    recorder.card.note("unknown_kernel", name)
    launch(recorder, [], on_card(tensors_at(plain_values(arguments), sys._getframe(1)), {}))
    return 0


def _guard_exports(recorder: CardRecorder) -> None:
    """CuPy, Numba and JAX take a tensor by one of these ways, and would then use a GPU themselves."""

    def export(way: str, usual: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if tensor.is_cuda:
            refuse(recorder, f"that takes a tensor through {way}")
        return usual(tensor, *args, **kwargs)

    interface = "__cuda_array_interface__"
    setattr(torch.Tensor, interface, property(partial(export, interface, getattr(torch.Tensor, interface).fget)))
    for owner, name in ((torch.Tensor, "__dlpack__"), (torch.utils.dlpack, "to_dlpack"), (torch, "to_dlpack")):
        wrap(owner, name)(partial(export, "DLPack"))


def fill_with_unknown_kernels(recorder: CardRecorder, module: Any) -> None:
    """Makes an empty module stand for an extension that is never built or loaded."""

    def attribute(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *_, **__: refuse(recorder, f"{module.__name__}.{name}")

    module.__getattr__ = attribute


def skip_cuda_builds(recorder: CardRecorder, cpp_extension: Any) -> None:
    @wrap(cpp_extension, "_jit_compile")
    def build(usual: Any, name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(usual.__code__.co_varnames[2:], args, strict=False)) | kwargs
        if not given.get("with_cuda") and not any(str(source).endswith((".cu", ".cuh")) for source in sources):
            return usual(name, sources, *args, **kwargs)
        if not given["is_python_module"]:  # Its operators would be missing.
            refuse(recorder, name)
        module = ModuleType(name)
        fill_with_unknown_kernels(recorder, module)
        return module
