"""The wastes that the allocations show. The card finds those that only autograd's graph shows."""

from typing import NamedTuple

import numpy as np

from calc.record.vocabulary import BACKWARD, FORWARD, GRADIENT, OPTIMIZER
from calc.recordings.allocations import Array, rounded
from calc.recordings.format import PHASES, Origin
from calc.recordings.recording import Recording

STEPS_TO_SEE_GROWTH = 3
_LAYERS = ("mm", "addmm", "bmm", "baddbmm", "convolution", "embedding")


class Growth(NamedTuple):
    kept_bytes: int  # more at the end of each step
    peak_bytes: int  # more at each step's peak, where a tensor that grows is also copied
    origin: Origin  # that makes most of it


class KeptGradients(NamedTuple):
    bytes: int
    saving_bytes: int  # off the step's peak
    are_zeroed: bool  # in place, and never freed


def growth_in(recording: Recording) -> Growth | None:
    """What each of the last two steps left more of. One rise alone may be a buffer that is made late."""
    allocations, last = recording.allocations, recording.contents.steps
    if last < STEPS_TO_SEE_GROWTH:
        return None
    steps = [recording.events_of(step) for step in range(last - 2, last + 1)]
    if not all(steps):
        return None

    def by_origin(numbers: Array, weights: Array | None) -> Array:
        return np.bincount(allocations.origins[numbers], weights, len(recording.contents.origins))

    def bytes_by_origin(numbers: Array) -> Array:
        return by_origin(numbers, rounded(allocations.sizes[numbers]))

    left = [allocations.live_after(events[-1]) for events in steps]
    counts, sizes = np.array([by_origin(live, None) for live in left]), np.array(list(map(bytes_by_origin, left)))
    more_tensors, more_bytes = np.diff(counts, axis=0).min(axis=0), np.diff(sizes, axis=0).min(axis=0)
    rates = np.maximum(more_tensors, 0) * sizes[-1] / np.maximum(counts[-1], 1)

    # One tensor may grow too, as by `cat`. So do all in a longer batch, but then so does what the step frees again.
    made = [np.arange(*np.searchsorted(allocations.births, [events.start, events.stop])) for events in steps[1:]]
    before, after = map(bytes_by_origin, made)
    is_made_in_both = (before > 0) & (after > 0)
    are_alike = np.array_equal(before[is_made_in_both & (more_bytes <= 0)], after[is_made_in_both & (more_bytes <= 0)])
    copied = np.where((more_tensors <= 0) & (more_bytes > 0) & are_alike, more_bytes, 0)
    rates += copied
    if not rates.any():
        return None
    return Growth(int(rates.sum()), int(rates.sum() + copied.sum()), recording.contents.origins[rates.argmax()])


def kept_gradients_in(recording: Recording) -> KeptGradients | None:
    """Those of the step before, which the last step's forward pass has no use for.

    A step with several backward passes adds its gradients up, and so must keep them.
    """
    allocations, step, edges = recording.allocations, recording.contents.steps, recording.span_edges
    spans = np.flatnonzero(recording.span_steps == step)
    phases = [PHASES[number] for number in recording.span_phases[spans]]
    if step < 2 or phases.count(BACKWARD) != 1 or phases.count(OPTIMIZER) != 1:
        return None
    backward = spans[phases.index(BACKWARD)]
    if recording.span_phases[backward - 1] != PHASES.index(FORWARD):
        return None
    is_layer = np.array([origin.operation in _LAYERS for origin in recording.contents.origins])
    made = np.arange(*np.searchsorted(allocations.births, edges[backward - 1 : backward + 1]))
    layers = allocations.births[made[is_layer[allocations.origins[made]]]]
    if not len(layers):
        return None

    start, end = edges[backward - 1], edges[spans[-1] + 1]
    old = allocations.live_after(layers[-1])
    born_in = recording.spans_at(allocations.births[old])
    is_gradient = (allocations.kinds[old] == GRADIENT) & (recording.span_phases[born_in] == PHASES.index(BACKWARD))
    is_old = is_gradient & (allocations.births[old] < start)
    old, born_in = old[is_old], born_in[is_old]
    if not len(old):
        return None

    # One that is never freed would be made anew, as far into this backward pass as it was into its first.
    share = (allocations.births[old] - edges[born_in]) / (edges[born_in + 1] - edges[born_in])
    remade = edges[backward] + (share * (edges[backward + 1] - edges[backward])).astype(int)
    sizes = rounded(allocations.sizes[old])
    needless_until = np.minimum(allocations.deaths[old], remade) - start
    needless = sizes.sum() - np.bincount(needless_until, sizes, end - start + 1).cumsum()[: end - start]
    held = allocations.held_bytes()[start:end]
    saving = int(held.max() - (held - needless).max())
    return KeptGradients(int(sizes.sum()), saving, bool(np.all(allocations.deaths[old] >= end)))


def carried_bytes(recording: Recording) -> int:
    """All that the first step leaves behind, such as states and gradients. The second can peak no more above it."""
    allocations, events = recording.allocations, recording.events_of(1)
    left = allocations.live_after(events.stop - 1)
    after_loading = allocations.births[left] >= recording.span_edges[1]
    return int(rounded(allocations.sizes[left[after_loading]]).sum())
