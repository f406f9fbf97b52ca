"""Runs real steps with random weights, on a GPU or the CPU, and reads the allocator's peak."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from calc.errors import InputError
from calc.profiles.graph import Graph
from calc.trace.recording import grouping
from calc.trace.shape import Shape
from calc.trace.step import forward_backward
from calc.trace.trainee import prepare

_WARM_STEP = "vramplan: a step after the first"


def make_optimizer(name: str, named_parameters: list[tuple[str, Any]], embeddings: list[Any]) -> list[Any]:
    """As the Trainer makes it on CUDA, where torch picks foreach."""
    parameters = [parameter for _, parameter in named_parameters]
    if name == "muon":
        left = {id(embedding.weight) for embedding in embeddings}
        matrices = [p for key, p in named_parameters if p.dim() == 2 and id(p) not in left and "head" not in key]
        rest = [p for p in parameters if all(p is not matrix for matrix in matrices)]
        return [torch.optim.Muon(matrices), *([torch.optim.AdamW(rest, fused=True)] if rest else [])]
    if name == "adafactor":
        from transformers.optimization import Adafactor

        return [Adafactor(parameters, lr=1e-5, scale_parameter=False, relative_step=False)]
    if name == "adamw_torch_fused":
        return [torch.optim.AdamW(parameters, lr=1e-5, fused=True)]
    in_torch = {"adamw_torch": "AdamW", "sgd": "SGD", "adagrad": "Adagrad", "rmsprop": "RMSprop"}
    if name in in_torch:
        return [getattr(torch.optim, in_torch[name])(parameters, lr=1e-5, foreach=True)]
    return [_bitsandbytes_optimizer(name, parameters, embeddings)]


def _bitsandbytes_optimizer(name: str, parameters: list[Any], embeddings: list[Any]) -> Any:
    try:
        from bitsandbytes import optim
    except ImportError:
        raise InputError(f"Measuring {name} needs bitsandbytes: pip install bitsandbytes") from None
    if name == "lamb":
        return optim.LAMB(parameters, lr=1e-5)
    bits = 8 if "8bit" in name else 32
    kind = ("Paged" if name.startswith("paged") else "") + ("Lion" if "lion" in name else "AdamW") + f"{bits}bit"
    for embedding in embeddings:
        optim.GlobalOptimManager.get_instance().register_module_override(embedding, "weight", {"optim_bits": 32})
    return getattr(optim, kind)(parameters, lr=1e-5)


@contextmanager
def cpu_allocations() -> Iterator[Callable[[], int]]:
    """Gives a function that, after the block, reads the CPU allocator's peak within `warm_step`.

    The profiler sees only frees of what it saw allocated, so the model must be built inside.
    """
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True)

    def peak() -> int:
        events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
        step = [event for event in events if event.name() == _WARM_STEP][-1]
        held = highest = 0
        for event in events:
            if event.name() == "[memory]" and event.start_ns() <= step.end_ns():
                held += event.nbytes()
                highest = max(highest, held) if event.start_ns() >= step.start_ns() else held
        return highest

    with profiler:
        yield peak


def warm_step() -> Any:
    return torch.profiler.record_function(_WARM_STEP)


def device_description() -> dict[str, Any]:
    if not torch.cuda.is_available():
        return {"device": "cpu"}
    properties = torch.cuda.get_device_properties(0)
    return {"device": "cuda", "name": properties.name, "memory_bytes": properties.total_memory}


def measure(
    config: dict[str, Any],
    graph: dict[str, Any],
    batch: int,
    length: int,
    optimizer: str,
    grad_accum: int,
    device: str,
    steps: int = 3,
    expandable: bool = False,
    images: int = 0,
    image_grid: tuple[int, int] = (1, 1),
) -> dict[str, Any]:
    def start() -> Callable[[], None]:
        trainee = prepare(config, Graph.from_dict(graph), full_depth=True, device=device)
        trained = [(name, p) for name, p in trainee.model.named_parameters() if p.requires_grad]
        embeddings = [module for module in trainee.model.modules() if isinstance(module, torch.nn.Embedding)]
        optimizers = make_optimizer(optimizer, trained, embeddings)

        def step() -> None:
            for _ in range(grad_accum):
                kept = None
                with grouping(trainee.graph):
                    kept = forward_backward(trainee, Shape(batch, length, 0, None, images, image_grid))
            for each in optimizers:
                each.step()
                each.zero_grad()
            del kept

        step()  # the optimizer's states appear in the first
        return step

    if device == "cuda":
        torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{expandable}")
        return _on_gpu(start, steps)
    with cpu_allocations() as peak:
        step = start()
        with warm_step():
            step()
    return {"ran": True, "peak_allocated_bytes": peak(), "step_seconds": _median_seconds(step, steps, lambda: None)}


def _on_gpu(start: Callable[[], Callable[[], None]], steps: int) -> dict[str, Any]:
    try:
        step = start()
        torch.cuda.reset_peak_memory_stats()
        seconds = _median_seconds(step, steps, torch.cuda.synchronize)
    except torch.OutOfMemoryError:
        return {"ran": False}
    free, total = torch.cuda.mem_get_info()
    peaks = {
        "peak_allocated_bytes": torch.cuda.max_memory_allocated(),
        "peak_reserved_bytes": torch.cuda.max_memory_reserved(),
    }
    return {"ran": True, **peaks, "device_bytes": total - free, "step_seconds": seconds}


def _median_seconds(step: Callable[[], None], steps: int, wait: Callable[[], None]) -> float | None:
    times = []
    for _ in range(steps):
        wait()
        began = time.perf_counter()
        step()
        wait()
        times.append(time.perf_counter() - began)
    return sorted(times)[len(times) // 2] if times else None
