"""A recording's allocations and events as arrays, checked so that the allocator can be trusted with them."""

import base64
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calc.access import current_access
from calc.device.program import BLOCK_BYTES
from calc.errors import InputError
from calc.record.vocabulary import (
    ACTION_BITS,
    ALLOCATE,
    EMPTY_CACHE,
    FREE,
    FREE_LATE,
    MOST_ALLOCATIONS,
    REFUSED,
    STATE,
)
from calc.recordings.format import MOST_BYTES, Contents

Array = NDArray[Any]
MOST_EVENTS = 3 * MOST_ALLOCATIONS  # Each is made and freed, and the rest are for streams and `empty_cache`.
NEVER = 2**31 - 1
_STRANGERS_SHARE = 4  # Of each limit a stranger gets a quarter, since a server holds each visitor's recording.
_MOST_STREAMS = 256  # torch has 129 on a card. The allocator looks through them at each request.


class Damaged(ValueError):
    """Its text finishes the sentence "This recording is damaged: "."""


@dataclass(frozen=True, eq=False)
class Allocations:
    actions: Array  # by event
    numbers: Array  # by event: the allocation that it is about
    sizes: Array  # This and the rest are by allocation.
    streams: Array
    origins: Array
    kinds: Array
    births: Array  # The event that made it. They ascend.
    deaths: Array  # The event that freed it, or NEVER. One that was refused dies at its birth.

    def live_after(self, event: int) -> Array:
        """The numbers of those that are held once the event has happened."""
        born = np.searchsorted(self.births, event, side="right")
        return np.flatnonzero(self.deaths[:born] > event)

    def held_bytes(self) -> Array:
        """After each event, without what the allocator leaves unsplit."""
        changes = np.zeros(len(self.actions), np.int64)
        made = self.deaths > self.births
        freed = made & (self.deaths != NEVER)
        changes[self.births[made]] = rounded(self.sizes[made])
        changes[self.deaths[freed]] = -rounded(self.sizes[freed])
        return np.cumsum(changes, out=changes)


def rounded(sizes: Array) -> Array:
    return (sizes + BLOCK_BYTES - 1) // BLOCK_BYTES * BLOCK_BYTES


def allocations_of(contents: Contents) -> Allocations:
    """A run that died for lack of memory ends with the request that it died of, as if that had been granted."""
    columns = contents.allocations
    sizes = _unpacked("sizes", columns.sizes, "<i8", MOST_ALLOCATIONS)
    streams = _unpacked("streams", columns.streams, "<i2", MOST_ALLOCATIONS)
    origins = _unpacked("origins", columns.origins, "<i4", MOST_ALLOCATIONS)
    kinds = _unpacked("kinds", columns.kinds, "i1", MOST_ALLOCATIONS)
    events = _unpacked("events", contents.events, "<i4", MOST_EVENTS)
    _require(len(sizes) > 0, "it has no allocation")
    _require(len(sizes) == len(streams) == len(origins) == len(kinds), "its allocations' columns differ in length")
    _require(_within(sizes, MOST_BYTES), "an allocation has an impossible size")
    _require(_within(streams, 2**15) and len(np.unique(streams)) <= _MOST_STREAMS, "its streams are impossible")
    _require(_within(origins, len(contents.origins) - 1), "an allocation has no origin")
    _require(_within(kinds, STATE), "an allocation is of no known kind")
    actions, numbers = (events & 2**ACTION_BITS - 1).astype(np.int8), events >> ACTION_BITS
    _require(_within(actions, REFUSED) and _within(numbers, len(sizes) - 1), "an event is of no known allocation")
    _require(contents.spans[-1].first_event <= len(events), "a span begins after its last event")

    births, deaths = _lives(actions, numbers, len(sizes))
    refused = np.flatnonzero(actions == REFUSED)
    if contents.ending.reason == "out_of_memory" and len(refused):
        last, refused = refused[-1], refused[:-1]
        actions, numbers = actions[: last + 1], np.minimum(numbers[: last + 1], numbers[last])
        actions[last] = ALLOCATE
        deaths[deaths >= last] = NEVER
    # All that a refused request did was to empty the cache.
    actions[refused] = EMPTY_CACHE
    count = np.searchsorted(births, len(actions))
    allocations = Allocations(
        actions, numbers, *(column[:count] for column in (sizes, streams, origins, kinds, births, deaths))
    )
    _check_peaks(contents, allocations)
    return allocations


def _check_peaks(contents: Contents, allocations: Allocations) -> None:
    held = allocations.held_bytes()
    # No one size is large enough to overflow the sum before it has passed the limit.
    _require(held.max() <= MOST_BYTES, "it holds more bytes than any machine has")
    granted = (held[:-1] if contents.ending.reason == "out_of_memory" else held).max(initial=0)
    is_sound = granted <= contents.peak_allocated_bytes <= contents.peak_reserved_bytes
    if contents.ending.reason != "out_of_memory":  # Otherwise events have been cut off.
        # A block is split unless under 1 MiB would be left, and a small one always is. So none is twice its request.
        is_sound = is_sound and contents.peak_allocated_bytes <= 2 * granted + BLOCK_BYTES
    _require(is_sound, "its peaks are not those of its events")


def _lives(actions: Array, numbers: Array, count: int) -> tuple[Array, Array]:
    births = np.flatnonzero((actions == ALLOCATE) | (actions == REFUSED)).astype(np.int32)
    _require(np.array_equal(numbers[births], np.arange(count)), "its events don't make each allocation once, in order")
    ends = np.flatnonzero((actions == FREE) | (actions == FREE_LATE) | (actions == REFUSED))
    deaths = np.full(count, NEVER, np.int32)
    deaths[numbers[ends]] = ends
    _require(np.count_nonzero(deaths != NEVER) == len(ends), "an allocation is freed twice")
    _require(np.all(deaths >= births), "an allocation is freed before it is made")
    return births, deaths


def _unpacked(name: str, packed: str, dtype: str, most: int) -> Array:
    width, reader = np.dtype(dtype).itemsize, zlib.decompressobj()
    is_owner = current_access().owner
    most = most if is_owner else most // _STRANGERS_SHARE
    try:
        content = reader.decompress(base64.b64decode(packed, validate=True), most * width + 1)
    except (ValueError, zlib.error):
        raise Damaged(f"its {name} can't be unpacked") from None
    if len(content) > most * width and not is_owner:
        raise InputError(
            f"This server opens recordings of up to {MOST_ALLOCATIONS // _STRANGERS_SHARE:,} allocations. Record "
            "fewer --steps, or open it with `vramplan app` on your own machine."
        )
    _require(len(content) <= most * width, f"it has over {most:,} {name}, which is the limit")
    _require(reader.eof and not reader.unused_data and len(content) % width == 0, f"its {name} are cut short")
    return np.frombuffer(content, dtype)


def _within(column: Array, most: int) -> bool:
    return len(column) > 0 and bool(column.min() >= 0 and column.max() <= most)


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise Damaged(fault)
