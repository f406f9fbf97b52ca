"""Puts each part of `card/compiling/` in as the part of torch that it changes is imported."""

import logging
import os
from functools import partial
from importlib import import_module
from typing import Any

from ...card.replacing import wrap
from .channel import FOLDER, mark, refuse
from .patching import Patch


def _install(name: str, _: Any) -> None:
    recorder = getattr(import_module(".playing", __package__).PLAY, "recorder", None)
    if recorder is None:
        refuse("torch imports its compiler before the dry run can step in. If TORCH_LOGS names a module, unset it.")
    import_module(f"...card.compiling.{name}", __package__).install(recorder)


def _keep_cache_private(folders: Any) -> None:
    """Whatever folder the script names, what is compiled here goes with the dry run."""

    def cache_dir() -> str:
        folder = FOLDER / f"inductor-{os.getpid()}"
        folder.mkdir(exist_ok=True)
        return str(folder)

    folders.cache_dir = folders.default_cache_dir = cache_dir


def _complete_cpu_build(torch: Any) -> None:
    """It now passes for a build for CUDA, of which the compiler imports two names and expects Triton."""
    for name, value in (("_cuda_CUDAAllocator_AllocatorState", object), ("_set_cached_tensors_enabled", bool)):
        vars(torch._C).setdefault(name, value)
    logging.getLogger("torch.utils.flop_counter").addFilter(
        lambda record: "triton not found" not in record.getMessage()
    )


def _mark_cuda_graphs(torch: Any) -> None:
    """A Trainer's scenario is written before anything is compiled."""

    @wrap(torch._TorchCompileInductorWrapper, "__init__")
    def init(usual: Any, backend: Any, *arguments: Any, **keywords: Any) -> None:
        usual(backend, *arguments, **keywords)
        if backend.config.get("triton.cudagraphs"):
            mark("cuda_graphs")


PATCHES: list[Patch] = [
    ("torch", partial(_install, "fakes")),
    ("torch", partial(_install, "attention")),
    ("torch", _complete_cpu_build),
    ("torch", _mark_cuda_graphs),
    ("torch._dynamo", partial(_install, "frames")),
    ("torch._inductor.runtime.cache_dir_utils", _keep_cache_private),
    ("torch._inductor.compile_fx", partial(_install, "inductor")),
    ("torch._inductor.cudagraph_trees", partial(_install, "graphs")),
]
