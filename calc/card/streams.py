"""Streams, events and graphs. Nothing runs beside the script, but each stream has a cache of its own."""

import time
from collections import Counter
from itertools import count
from typing import Any, ClassVar

import torch

from .card import Card
from .devices import Device
from .replacing import always, nothing, replace

_POOLED_STREAMS = 32  # torch hands these out in turn (c10/cuda/CUDAStream.cpp).


class Stream:
    card: ClassVar[Card]
    _numbers = count()
    device_type, priority = 1, 0

    def __init__(self, device: Any = None, priority: int = 0, *, stream_id: int | None = None, **ids: Any) -> None:
        self.device_index = self.card.devices.index(ids.get("device_index", device))
        self.stream_id = 1 + next(self._numbers) % _POOLED_STREAMS if stream_id is None else stream_id
        self.cuda_stream = self.native_handle = self.stream_id
        self.device = Device("cuda", self.device_index)
        self._before: list[Stream] = []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.stream_id) == (other.device, other.stream_id)

    def __hash__(self) -> int:
        return hash((self.device, self.stream_id))

    def __enter__(self) -> "Stream":
        self._before.append(current_stream(self.device))
        set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        set_stream(self._before.pop())

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        self.card.synchronize()

    wait_event = wait_stream = nothing
    query, is_capturing = always(True), always(False)


def current_stream(device: Any = None) -> Stream:
    index = Stream.card.devices.index(device)
    return Stream(index, stream_id=Stream.card.current_streams.get(index, 0))


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        Stream.card.current_streams[stream.device_index] = stream.stream_id


class Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self._seconds = 0.0

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def synchronize(self) -> None:
        Stream.card.catch_up()

    def elapsed_time(self, end_event: "Event") -> float:
        Stream.card.note("made_up", "the time between two CUDA events is that of the dry run")
        return 1000 * (end_event._seconds - self._seconds)

    wait, query = nothing, always(True)


class Graph:
    """Its capture allocates on a stream of its own, which stands for its private pool. A replay allocates nothing."""

    def __init__(self, *_: Any, **__: Any) -> None:
        self._work: Counter[str] = Counter()

    def capture_begin(self, *_: Any, **__: Any) -> None:
        self._work = self._work_so_far()

    def capture_end(self) -> None:
        self._work = self._work_so_far() - self._work
        self._work["kernels"] = 1

    def replay(self) -> None:
        for kind, amount in self._work.items():
            Stream.card.add_work(kind, amount)

    @staticmethod
    def _work_so_far() -> Counter[str]:
        return sum((span.work for span in Stream.card.timeline.spans), Counter())

    reset = instantiate = register_generator_state = nothing
    pool = always((0, 0))


def install(card: Card) -> None:
    Stream.card = card
    for owner in (torch, torch.cuda, torch.cuda.streams):
        owner.Stream, owner.Event = Stream, Event
    torch.cuda.CUDAGraph = torch.cuda.graphs.CUDAGraph = Graph
    replace(
        torch.cuda,
        current_stream=current_stream,
        default_stream=lambda device=None: Stream(device, stream_id=0),
        set_stream=set_stream,
    )
    replace(torch.cuda.graphs, _cuda_isCurrentStreamCapturing=always(False), _graph_pool_handle=always((0, 0)))
    replace(
        torch._C,
        _accelerator_getStream=current_stream,
        _accelerator_setStream=set_stream,
        _cuda_getCurrentRawStream=lambda index: current_stream(index).stream_id,
    )
