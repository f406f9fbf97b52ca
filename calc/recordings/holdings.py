"""What a replay holds: at its peak by the user's lines, and through the run by part."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from calc.device.program import Part
from calc.recordings.allocations import Allocations, Array
from calc.recordings.format import Span
from calc.recordings.recording import Recording
from calc.recordings.replay import Counters, Replay
from calc.recordings.roles import ROLES, Role, roles_of, seen_from
from calc.results.records import Record
from calc.results.words import joined
from calc.units import format_bytes

_LOADING_MOMENTS, _MOMENTS = 24, 280
_LEAST_NAMED_SHARE = 0.08  # of a line's bytes


@dataclass(frozen=True)
class Line(Record):
    file: str
    line: int
    bytes: int
    what: str


class Timeline(NamedTuple):
    """The highest moment of each interval of the run, so that no spike is lost."""

    parts: Array  # moments x parts
    reserved: Array
    spans: list[Span]


class Holdings(NamedTuple):
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    peak_span: Span
    lines: list[Line]  # These and the parts sum to the peak.
    parts: list[int]
    span_peaks: Array  # the most allocated in each
    timeline: Timeline


def holdings_of(recording: Recording, replay: Replay, room_bytes: float) -> Holdings:
    allocations, counters, roles = replay.allocations, replay.counters(room_bytes), roles_of(recording)
    # A block may be larger than its request, and the counter shows by how much.
    blocks = counters.allocated[allocations.births] - counters.allocated[allocations.births - 1]
    if allocations.births[0] == 0:
        blocks[0] = counters.allocated[0]
    peak = int(counters.allocated.argmax())
    live, span = allocations.live_after(peak), recording.contents.spans[recording.spans_at(peak)]
    parts = np.array([role.part for role in ROLES], np.int8)[roles]
    return Holdings(
        int(counters.allocated[peak]),
        int(counters.reserved.max()),
        span,
        _lines(recording, allocations.origins[live], seen_from(span.step, recording, live, roles), blocks[live]),
        np.bincount(parts[live], blocks[live], len(Part)).astype(int).tolist(),
        _span_peaks(recording, counters.allocated),
        _timeline(recording, allocations, counters, parts, blocks),
    )


def _lines(recording: Recording, origins: Array, roles: Array, sizes: Array) -> list[Line]:
    keys, groups = np.unique(origins.astype(np.int64) * len(ROLES) + roles, return_inverse=True)
    held: dict[tuple[str, int], Counter[Role]] = defaultdict(Counter)
    for key, size in zip(keys.tolist(), np.bincount(groups, sizes).tolist(), strict=True):
        origin = recording.contents.origins[key // len(ROLES)]
        held[origin.file, origin.line][ROLES[key % len(ROLES)]] += int(size)
    lines = [Line(*place, by_role.total(), _what(by_role)) for place, by_role in held.items() if by_role.total()]
    return sorted(lines, key=lambda line: -line.bytes)


def _what(by_role: Counter[Role]) -> str:
    """One line may hold several kinds, and a Trainer's `train()` holds nearly all."""
    largest, *others = by_role.most_common()
    named = [largest, *((role, size) for role, size in others if size >= _LEAST_NAMED_SHARE * by_role.total())]
    if len(named) == 1:
        return largest[0].title
    return joined([f"{role.title} ({format_bytes(size)})" for role, size in named])


def _span_peaks(recording: Recording, allocated: Array) -> Array:
    """A span starts with what the one before it left, which is all that a span without events holds."""
    starts, ends = recording.span_edges[:-1], recording.span_edges[1:]
    peaks = np.where(starts > 0, allocated[starts - 1], 0)
    has_events = ends > starts
    peaks[has_events] = np.maximum(peaks[has_events], np.maximum.reduceat(allocated, starts[has_events]))
    return peaks


def _timeline(
    recording: Recording, allocations: Allocations, counters: Counters, parts: Array, blocks: Array
) -> Timeline:
    count = len(counters.allocated)
    loaded = recording.span_edges[1]
    edges = np.unique(np.r_[np.linspace(0, loaded, _LOADING_MOMENTS), np.linspace(loaded, count, _MOMENTS)].astype(int))
    moments = np.array([start + counters.allocated[start:end].argmax() for start, end in pairwise(edges)])

    def summed_by_then(events: Array) -> Array:
        cells = np.searchsorted(moments, events) * len(Part) + parts
        sums = np.bincount(cells, blocks, (len(moments) + 1) * len(Part)).astype(np.int64)
        return sums.reshape(-1, len(Part))[:-1].cumsum(axis=0)

    return Timeline(
        summed_by_then(allocations.births) - summed_by_then(allocations.deaths),
        np.maximum.reduceat(counters.reserved, edges[:-1]),
        [recording.contents.spans[number] for number in recording.spans_at(moments)],
    )
