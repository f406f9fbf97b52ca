"""Gives a recording's events to the allocator again, with any room."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from calc.device.allocator import REQUEST, Allocator
from calc.device.fit import Need
from calc.device.playback import Playback
from calc.errors import InputError
from calc.record.vocabulary import ALLOCATE, REFUSED
from calc.recordings.allocations import Allocations, Array

_EVENTS_AT_ONCE = 2**13
# The largest recording of a real script takes about a second. One that was made to be slow could take hours.
_MOST_SECONDS = 20
_RUN = "run"


class Counters(NamedTuple):
    """torch's two, after each event."""

    allocated: Array
    reserved: Array


class Replay(Need):
    def __init__(self, allocations: Allocations, sizes: Array, expandable: bool) -> None:
        self.allocations, self._expandable = replace(allocations, sizes=sizes), expandable
        self._first_refused: dict[int, int | None] = {}  # by the room
        super().__init__(int(self.allocations.held_bytes().max()))

    @property
    def ample_bytes(self) -> int:
        """With this much it never has to give back its cache."""
        return self.on(inf).peak

    @cached_property
    def squeezed(self) -> list[int]:
        """The variations are the two directions in which a driver may hand out addresses."""
        return [self.on(self.peak).peak, self._played(self.peak, descending=False).peak]

    def _played(self, limit: float, *, descending: bool = True) -> Playback:
        allocator = Allocator(limit, expandable=self._expandable, descending=descending)
        peak = max(int(part.reserved.max()) for part in self._served(allocator))
        state = allocator.state
        return Playback({_RUN: peak}, np.array([peak]), bool(state["releases"]), _RUN if state["failures"] else None)

    def same_room(self, limit: float) -> float:
        """Rooms in which it plays alike have the same."""
        return max(limit, self.peak) if self.on(limit).was_short else inf

    def counters(self, limit: float) -> Counters:
        allocator = Allocator(self.same_room(limit), expandable=self._expandable, descending=True)
        whole, start = Counters(*np.empty((2, len(self.allocations.actions)), np.int64)), 0
        for allocated, reserved in self._served(allocator):
            end = start + len(allocated)
            whole.allocated[start:end], whole.reserved[start:end] = allocated, reserved
            start = end
        return whole

    def first_refused(self, limit: int) -> int | None:
        """The event at which a card with so much room runs out."""
        if limit not in self._first_refused:
            allocator = Allocator(limit, expandable=self._expandable, descending=True)
            served = sum(len(part.reserved) for part in self._served(allocator, may_refuse=True))
            self._first_refused[limit] = served if served < len(self.allocations.actions) else None
        return self._first_refused[limit]

    def _served(self, allocator: Allocator, *, may_refuse: bool = False) -> Iterator[Counters]:
        allocations, deadline = self.allocations, time.thread_time() + _MOST_SECONDS
        for start in range(0, len(allocations.actions), _EVENTS_AT_ONCE):
            events = slice(start, start + _EVENTS_AT_ONCE)
            actions, numbers = allocations.actions[events], allocations.numbers[events]
            sizes = allocations.sizes[numbers]
            # A Mac's workspace has no bytes, and the allocator passes over a request that is marked as refused.
            actions = np.where((actions == ALLOCATE) & (sizes == 0), REFUSED, actions)
            requests = np.zeros((len(numbers), len(REQUEST)), np.int64)
            requests[:, :4] = np.column_stack((actions, numbers, sizes, allocations.streams[numbers]))
            answers = np.frombuffer(allocator.serve(requests.tobytes(), may_refuse=may_refuse), np.int64)
            yield Counters(*answers.reshape(-1, len(REQUEST)).T[-2:])
            if answers.size < requests.size:
                return
            if time.thread_time() > deadline:
                raise InputError(f"The recording takes over {_MOST_SECONDS} s to replay. Record fewer --steps.")
