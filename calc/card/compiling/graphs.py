"""The CUDA graphs of `mode="reduce-overhead"`. Each replay allocates anew, from a pool that nothing else can use."""

from functools import partial
from typing import Any

import torch
from torch._inductor import cudagraph_trees

from ..card import Card
from ..recorder import CardRecorder
from ..storages import booking_of

_POOL = 33  # A stream that torch never hands out. Its cache stands for the pool that all CUDA graphs share.
_CALLS_TO_CAPTURE = 2  # One warms up, and the next is recorded.


def install(recorder: CardRecorder) -> None:
    cudagraph_trees.cudagraphify_impl = partial(_CudaGraph, recorder.card)


class _CudaGraph:
    """A graph's buffers, and copies of the inputs that may move, come from the pool."""

    def __init__(self, card: Card, run: Any, inputs: Any, static: Any, *, device_index: int, **_: Any) -> None:
        self._card, self._run, self._static, self._index = card, run, set(static), device_index
        self._calls, self._retries = 0, card.ledger(device_index).retries()

    def __call__(self, inputs: list[Any]) -> Any:
        card, ledger = self._card, self._card.ledger(self._index)
        self._calls += 1
        stream, first = card.current_streams.get(self._index, 0), len(ledger.sizes)
        span, kernels = card.timeline.span, card.timeline.span.work["kernels"]
        card.current_streams[self._index] = _POOL
        try:
            copies = [torch.empty_like(value) for place, value in enumerate(inputs) if self._is_copied(place, value)]
            outputs = self._run(inputs)
        finally:
            card.current_streams[self._index] = stream
        if self._calls > _CALLS_TO_CAPTURE and card.timeline.span is span:
            span.work["kernels"] = kernels + len(copies) + 1
        if ledger.retries() > self._retries:  # The allocator was short, and took back what a real pool would keep.
            text = "the pool of the CUDA graphs, which can't be given back when memory is short"
            card.note("not_played", text, bound_bytes=sum(ledger.sizes[first:]))
        return outputs

    def _is_copied(self, place: int, value: Any) -> bool:
        if place in self._static or not isinstance(value, torch.Tensor) or not value.is_cuda:
            return False
        booking = booking_of(value)
        return booking is None or booking.ledger.streams[booking.number] != _POOL
