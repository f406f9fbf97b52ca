"""The CUDA graphs of `mode="reduce-overhead"`. Each replay allocates anew, from a pool that nothing else can use."""

from collections import Counter
from functools import partial
from typing import Any

import torch
from torch._inductor import cudagraph_trees

from ..card import Card
from ..places import NOWHERE
from ..recorder import CardRecorder
from ..storages import booking_of

_POOL = 33  # A stream that torch never hands out. Its cache stands for the pool that all CUDA graphs share.
_CALLS_TO_CAPTURE = 2  # One warms up, and the next is recorded.
# Our allocator gives back the cache of any stream when it runs short, and the real one keeps a graph's.
_KEPT_POOL = "the cache that CUDA graphs keep for themselves when memory is short"


def install(recorder: CardRecorder) -> None:
    cudagraph_trees.cudagraphify_impl = partial(_CudaGraph, recorder.card, Counter())


class _CudaGraph:
    """A graph's buffers, and copies of the inputs that may move, come from the pool."""

    def __init__(
        self, card: Card, pool_bytes: Counter[int], run: Any, inputs: Any, static: Any, *, device_index: int, **_: Any
    ) -> None:
        self._card, self._pool_bytes, self._index = card, pool_bytes, device_index
        self._run, self._static = run, set(static)
        self._calls = 0

    def __call__(self, inputs: list[Any]) -> Any:
        self._calls += 1
        if self._calls <= _CALLS_TO_CAPTURE:
            return self._capture(inputs)
        span = self._card.timeline.span
        kernels = span.work["kernels"]
        outputs, copies = self._run_in_pool(inputs)
        if self._card.timeline.span is span:
            span.work["kernels"] = kernels + copies + 1
        return outputs

    def _capture(self, inputs: list[Any]) -> Any:
        before = torch.cuda.memory_reserved(self._index)
        outputs, _ = self._run_in_pool(inputs)
        self._pool_bytes[self._index] += max(torch.cuda.memory_reserved(self._index) - before, 0)
        self._card.note("not_played", _KEPT_POOL, place=NOWHERE, bound_bytes=self._pool_bytes[self._index])
        return outputs

    def _run_in_pool(self, inputs: list[Any]) -> tuple[Any, int]:
        """Its outputs, and how many of its inputs it has copied."""
        streams = self._card.current_streams
        stream, streams[self._index] = streams.get(self._index, 0), _POOL
        try:
            copies = [torch.empty_like(value) for place, value in enumerate(inputs) if self._is_copied(place, value)]
            return self._run(inputs), len(copies)
        finally:
            streams[self._index] = stream

    def _is_copied(self, place: int, value: Any) -> bool:
        if place in self._static or not isinstance(value, torch.Tensor) or not value.is_cuda:
            return False
        booking = booking_of(value)
        return booking is None or booking.ledger.streams[booking.number] != _POOL
