"""What Inductor's wrapper calls as it runs. Its allocations are the card's, and its kernels only count their work."""

from functools import partial
from typing import Any

import torch
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.virtualized import V

from .. import guesses
from ..recorder import CardRecorder
from ..storages import on_host


def install(recorder: CardRecorder) -> None:
    guards = torch._C._dynamo.guards
    guards._empty_strided_cuda = partial(_buffer, "cuda")
    guards._empty_strided_cpu = guards._empty_strided_cpu_pinned = partial(_buffer, "cpu")
    extern_kernels.virtual_launch = partial(launch, recorder)


def _buffer(device: str, shape: Any, stride: Any, dtype: Any) -> Any:
    return torch.empty_strided(shape, stride, dtype=dtype, device=device)


def line(read: list[str], written: list[str], points: str | None) -> str:
    """The wrapper's line for one kernel. No real run has this function, so none could use a wrapper of ours."""
    builds_graph = not (V.graph.is_inference or V.graph.is_backward)
    return f"extern_kernels.virtual_launch([{', '.join(read)}], [{', '.join(written)}], {points}, {builds_graph})"


def launch(recorder: CardRecorder, read: list[Any], written: list[Any], points: int | None, builds_graph: bool) -> None:
    """A kernel moves at most one element of a buffer for each of its points, so a lookup reads only its rows."""
    tensors = [tensor for tensor in (*read, *written) if isinstance(tensor, torch.Tensor) and tensor.is_cuda]
    if tensors:
        recorder.observer.see_fused_kernel(builds_graph=builds_graph)
        counts = (min(tensor.numel(), points or tensor.numel()) * tensor.element_size() for tensor in tensors)
        recorder.add_work("bytes", sum(counts))
        recorder.add_work("kernels")
    for tensor in written:
        make_unknown(recorder, tensor)


def make_unknown(recorder: CardRecorder, tensor: Any) -> None:
    """A scalar gets the value that it would in an eager run."""
    storage = tensor.untyped_storage()
    if storage.nbytes() == tensor.element_size() and not hasattr(storage, "pages"):
        value, storage.assumption = guesses.scalar(tensor.dtype)
        with torch._C._DisableTorchDispatch():
            on_host(tensor).fill_(value)
    else:
        recorder.overwrite(tensor)
