"""Puts the virtual card into a process that has just imported torch. It stays for the life of the process."""

import threading
from collections.abc import Callable
from typing import Any

import torch

from . import (
    batch_norm,
    collectives,
    composites,
    counters,
    data_parallel,
    factories,
    resizing,
    runtime,
    snapshots,
    streams,
    tensors,
)
from .card import Card, Model
from .kernels import extensions, operators
from .recorder import CardRecorder
from .replacing import wrap


def install(model: Model, count: Callable[[], int]) -> CardRecorder:
    """`count` gives the number of cards in the machine."""
    runtime.hide_real_cards()
    card = Card(model, count)
    recorder = CardRecorder(card)
    composites.install(recorder)
    tensors.install(recorder)
    resizing.install(recorder)
    factories.install(card.devices)
    runtime.install(card)
    streams.install(card)
    counters.install(card)
    snapshots.install(card)
    collectives.install(recorder)
    operators.install(recorder)
    extensions.install(recorder)
    batch_norm.install(recorder)
    data_parallel.install(card)
    _watch_every_thread(recorder)
    return recorder


def _watch_every_thread(recorder: CardRecorder) -> None:
    """A dispatch mode belongs to one thread."""
    torch._C._push_on_torch_dispatch_stack(recorder)

    @wrap(threading.Thread, "_bootstrap_inner")
    def run(usual: Any, thread: Any) -> None:
        with recorder.watching():
            usual(thread)
