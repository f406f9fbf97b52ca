"""Plays a program through the allocator."""

from typing import NamedTuple

import numpy as np

from calc.device.allocator import Allocator
from calc.device.tape import Integers, Tape

# Habits: loading with a device map, which warms the cache up; and the transformers and peft of early 2026.
DEVICE_MAP, OLDER_STACK = "device map", "older stack"


class Variation(NamedTuple):
    """One plausible way in which the same settings run. Fragmentation is chaotic, so a verdict tries several."""

    habit: str | None = None
    descending: bool = True  # the driver hands out lower addresses each time, as Linux's mmap does


USUAL = Variation()
VARIATIONS = (USUAL, Variation(DEVICE_MAP, descending=False), Variation(OLDER_STACK, descending=False))


class MemorySegment(NamedTuple):
    stream: str
    bytes: int
    holes: tuple[tuple[int, int], ...]  # offset and size


class Failure(NamedTuple):
    request_bytes: int
    segments: tuple[MemorySegment, ...]  # after all that could be released was

    @property
    def stranded_bytes(self) -> int:
        return sum(size for segment in self.segments for _, size in segment.holes)


class Playback(NamedTuple):
    peaks: dict[str, int]  # the most reserved in each section
    reserved: Integers  # the most during each routine, as they play
    was_short: bool  # it had to give back its cache to go on
    failed_in: str | None  # the first section that went past the limit

    @property
    def peak(self) -> int:
        return max(self.peaks.values())


def variations_of(tape: Tape) -> list[Variation]:
    """Those that differ for this program."""
    effective = (Variation(habit if habit in tape.habits else None, descending) for habit, descending in VARIATIONS)
    return list(dict.fromkeys(effective))


def play(tape: Tape, limit: float, expandable: bool, variation: Variation = USUAL, *, sketch: bool = False) -> Playback:
    """In a `sketch`, a routine places its temporaries only the first and the last time that it plays."""
    allocator = Allocator(limit, expandable=expandable, descending=variation.descending)
    levels = _played(allocator, tape, tape.order(variation.habit, sketch))
    state, peaks, failed_in, end = allocator.state, {}, None, 0
    for name, subprograms in tape.program:
        first, end = end, end + sum(len(subprogram.order) for subprogram in subprograms)
        peaks[name] = int(levels[first:end].max(initial=0))
        if state["failures"] and first <= state["first_failed_entry"] < end:
            failed_in = name
    return Playback(peaks, levels, bool(state["releases"]), failed_in)


def last_failure(
    tape: Tape, limit: float, expandable: bool, variation: Variation = USUAL, *, sketch: bool = False
) -> Failure | None:
    """One play counts the failures, and a second watches the last."""
    order, failures = tape.order(variation.habit, sketch), 0
    for _ in range(2):
        allocator = Allocator(limit, expandable=expandable, descending=variation.descending, watched_failure=failures)
        _played(allocator, tape, order)
        failures = allocator.state["failures"]
    return Failure(allocator.state["listed_request"], _listed_segments(allocator, tape)) if failures else None


def _played(allocator: Allocator, tape: Tape, order: Integers) -> Integers:
    tables = [allocator.write(table.tobytes()) for table in (tape.events, tape.cues, order)]
    return np.array(allocator.read(allocator.call("play", *tables, len(order), len(tape.allocations)), len(order)))


def _listed_segments(allocator: Allocator, tape: Tape) -> tuple[MemorySegment, ...]:
    streams = list(tape.streams)
    segments: list[MemorySegment] = []
    for stream, starts_segment, is_free, size, _ in allocator.listed_blocks():
        so_far = MemorySegment(streams[stream], 0, ()) if starts_segment else segments.pop()
        holes = (*so_far.holes, (so_far.bytes, size)) if is_free else so_far.holes
        segments.append(MemorySegment(so_far.stream, so_far.bytes + size, holes))
    return tuple(reversed(segments))  # the oldest first
