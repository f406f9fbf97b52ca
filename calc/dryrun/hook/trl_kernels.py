"""TRL's loss runs Triton kernels, and without Triton a fallback that takes gigabytes more.

torch's builds for CUDA bring Triton with them, and its builds for the CPU don't. So where it is absent, TRL alone is
given as much of it as a launch that does nothing needs.
"""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from importlib import reload
from importlib.util import find_spec
from typing import Any

import transformers.utils

from ...card.kernels.triton import launch_kernel
from ...card.replacing import always
from .patching import inert, replaced
from .playing import PLAY

_MODULES = ("triton", "triton.language", "triton.language.extra", "triton.language.extra.libdevice")
_IS_ABSENT = find_spec("triton") is None


class _Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.fn, self.arg_names = function, list(inspect.signature(function).parameters)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        PLAY.card.note("remark", "TRL's loss was played with Triton, which is absent here and comes with CUDA's torch.")
        return partial(launch_kernel, PLAY.recorder, self)


_TRITON = inert()
_TRITON.jit = _Kernel
_TRITON.cdiv = lambda size, block: -(-size // block)


def load_with_triton(package: Any) -> None:
    """The package has just been loaded without, and no other module has taken names from it yet."""
    log_probabilities = sys.modules.get("trl.kernels.chunked_logprob")
    if not _IS_ABSENT or not log_probabilities or "triton" in sys.modules:  # Reloading calls this again.
        return
    sys.modules.update(dict.fromkeys(_MODULES, _TRITON))
    try:
        with replaced(transformers.utils, is_triton_available=always(True)):
            reload(log_probabilities)
            reload(package)
    finally:
        for name in _MODULES:
            del sys.modules[name]


def use_triton(module: Any) -> None:
    """For a module that is loaded later, and has skipped its imports of Triton and of the kernels."""
    fused = getattr(sys.modules.get("trl.kernels"), "selective_log_softmax_and_entropy", None)
    if _IS_ABSENT and fused:
        vars(module).update(is_triton_available=always(True), _fused_logprob_entropy=fused)
        vars(module).update(triton=_TRITON, tl=_TRITON.language)
