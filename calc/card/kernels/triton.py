"""Triton's kernels allocate in Python, so a launch that does nothing gives their real memory."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch

from ...record.work import flops_kind
from ..recorder import CardRecorder
from ..replacing import always, nothing, wrap
from .launches import launch, refuse
from .pointers import uses_of

_FLUSHED_BYTES = 256 * 2**20  # Triton clears the L2 cache with this before each timing (backends/nvidia/driver.py).


def replace_launches(recorder: CardRecorder, jit: Any) -> None:
    @wrap(jit.JITFunction, "run")
    def run(_: Any, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if not warmup:
            launch_kernel(recorder, kernel, *args, **kwargs)
        return _Compiled(partial(launch_kernel, recorder, kernel))


class _Compiled:
    """Scripts ask a compiled kernel for its registers and its shared memory only to choose a grid."""

    n_regs, n_spills, metadata = 32, 0, SimpleNamespace(shared=1024)
    _init_handles = nothing

    def __init__(self, run: Callable[..., None]) -> None:
        self._run = run

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return self._run


def launch_kernel(recorder: CardRecorder, kernel: Any, /, *args: Any, **kwargs: Any) -> None:
    given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
    tensors = [(name, tensor) for name, value in given.items() for tensor in _tensors(value)]
    for name, tensor in tensors:
        if tensor.is_cpu and tensor.numel() and not tensor.is_pinned():
            wording = f"Pointer argument ({name}) cannot be accessed from Triton (cpu tensor?)"
            raise recorder.card.noted_as_mixing(ValueError(wording))
    uses = uses_of(kernel.fn)
    read, written = ([tensor for name, tensor in tensors if name in names] for names in (uses.read, uses.written))
    if uses.has_product:
        _count_product(recorder, kernel.fn.__name__, given, read, written)
    launch(recorder, read, written)


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors(item)
    elif isinstance(getattr(value, "base", None), torch.Tensor):  # It is a descriptor, or has another dtype.
        yield value.base


def _count_product(recorder: CardRecorder, name: str, given: dict[str, Any], read: Any, written: Any) -> None:
    """By a custom that Triton's tutorials began, a matrix product is told its sizes as M, N and K."""
    if read and written and all(isinstance(given.get(size), int) for size in "MNK"):
        largest = max(read, key=torch.numel)
        recorder.add_work(flops_kind(largest.dtype), 2, given["K"], max(map(torch.numel, written)))
    else:
        recorder.card.note("remark", f"The step's time lacks the matrix products inside the Triton kernel {name}.")


def skip_tuning(recorder: CardRecorder, autotuner: Any) -> None:
    @wrap(autotuner.Autotuner, "_bench")
    def time_config(_: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> list[float]:
        """All configs tie, so the first wins. The buffers that a timing holds are real memory."""
        recorder.note_made_up("Triton's autotuner picks a kernel's first config")
        given = dict(zip(tuner.arg_names, args, strict=False)) | kwargs
        held = [torch.empty_like(given[name]) for name in tuner.restore_value if given.get(name) is not None]
        held.append(_flushing_buffer())
        return [1.0, 1.0, 1.0]

    def without_cache(tuner: Any, key: Any, configs: Any, tune: Callable[[], None]) -> bool:
        tune()
        return False

    autotuner.Autotuner.check_disk_cache = without_cache


def _flushing_buffer() -> Any:
    return torch.empty(_FLUSHED_BYTES, dtype=torch.int8, device="cuda")


def replace_driver(recorder: CardRecorder, module: Any) -> None:
    """The real one compiles a C module and loads CUDA's library."""
    major, minor = recorder.card.model.capability
    target = import_module("triton.backends.compiler").GPUTarget("cuda", 10 * major + minor, 32)
    driver = SimpleNamespace(
        utils=SimpleNamespace(get_device_properties=_properties),
        is_active=lambda: True,
        get_current_target=lambda: target,
        get_current_device=torch.cuda.current_device,
        set_current_device=torch.cuda.set_device,
        get_current_stream=torch._C._cuda_getCurrentRawStream,
        get_device_capability=torch.cuda.get_device_capability,
        get_device_interface=lambda: torch.cuda,
        get_active_torch_device=lambda: torch.device("cuda", torch.cuda.current_device()),
        get_benchmarker=lambda: import_module("triton.testing").do_bench,
        get_empty_cache_for_benchmark=_flushing_buffer,
        clear_cache=torch.Tensor.zero_,
    )
    for name in vars(module.driver):  # the default one and the active one, whose names differ with the version
        setattr(module.driver, name, driver)


def _properties(index: int) -> dict[str, int]:
    card = torch.cuda.get_device_properties(index)
    return {
        "max_shared_mem": card.shared_memory_per_block_optin,
        "max_num_regs": card.regs_per_multiprocessor,
        "multiprocessor_count": card.multi_processor_count,
        "warpSize": card.warp_size,
    }


def find_no_fault(recorder: CardRecorder, driver: Any) -> None:
    """Where this fails, a library may take CUDA for broken, and try to mend the machine."""
    driver.libcuda_dirs = always([])


def refuse_compiling(recorder: CardRecorder, triton: Any) -> None:
    def compile_kernel(source: Any, *_: Any, **__: Any) -> None:
        refuse(recorder, f"{getattr(source, 'name', 'a file')} (triton.compile)")

    triton.compile = triton.compiler.compile = compile_kernel
