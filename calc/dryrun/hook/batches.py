"""A few batches stand for a whole run, so a DataLoader gives the largest that it could, and ends early.

That holds only while a limited number of an optimizer's steps is played. Otherwise a loader is left as it is.
"""

import copy
import time
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any
from weakref import WeakKeyDictionary

from torch.utils.data import DataLoader, IterableDataset

from ...card.replacing import wrap
from .playing import PLAY
from .rows import ALIKE_AFTER_BATCHES, MOST_ROWS, MOST_SECONDS, RowSizes, are_alike, row_sizes, size_of

_EVALUATED_BATCHES = 3  # The last two show whether an evaluation keeps something of each batch.
_LARGER_ROWS = "rows that were not read, which may be larger"
_known_sizes: WeakKeyDictionary[Any, RowSizes | None] = WeakKeyDictionary()


def install() -> None:
    usual_sampler = DataLoader._index_sampler.fget

    def index_sampler(loader: Any) -> Any:
        sampler = usual_sampler(loader)
        return sampler if isinstance(loader.dataset, IterableDataset) else _LargestBatches(loader, sampler)

    DataLoader._index_sampler = property(index_sampler)

    @wrap(DataLoader, "__iter__")
    def iterate(usual: Any, loader: Any) -> Any:
        return _Batches(loader, usual(loader))


def _is_sampled() -> bool:
    return PLAY.wanted_steps is not None and PLAY.steps.has_optimizer


class _LargestBatches:
    """A sampler that gives the rows of the largest batch, as many times as the loader's own gives any."""

    def __init__(self, loader: Any, sampler: Any) -> None:
        self._loader, self._sampler = loader, sampler

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self._sampler)
        found = self._sizes() if _is_sampled() else None
        if found is None:
            return batches
        listed = list(islice(batches, MOST_ROWS))
        if not listed:
            return batches
        largest = self._largest(listed, found.sizes)
        PLAY.card.note("remark", "Its rows differ in size, so each batch that was played is the loader's largest.")
        if not found.has_largest:
            PLAY.card.note("not_played", _LARGER_ROWS)
        return (largest for _ in chain(listed, batches))

    def _collated(self, *rows: Any) -> Any:
        return self._loader.collate_fn(list(rows) if self._loader.batch_sampler is not None else rows[0])

    def _sizes(self) -> RowSizes | None:
        if self._loader not in _known_sizes:
            try:
                _known_sizes[self._loader] = row_sizes(self._loader.dataset, self._collated)
            except Exception:  # The dataset has keys of its own, or works only in a worker.
                _known_sizes[self._loader] = None
        return _known_sizes[self._loader]

    def _largest(self, listed: list[Any], sizes: dict[int, int]) -> Any:
        rising = sorted(sizes, key=sizes.__getitem__)
        if self._loader.batch_sampler is None:
            return rising[-1]
        counts = {len(batch) for batch in listed[:-1] or listed}
        if len(counts) == 1:
            # With the shortest row a batch is padded, and its mask may take another kernel.
            largest = rising[-counts.pop() :]
            candidates = [[*largest[1:], rising[0]], largest]
        else:  # The sampler fits each batch's count of rows to their sizes.
            candidates = [
                max(listed, key=lambda batch: len(batch) * max(sizes.get(index, 0) for index in batch)),
                max(listed, key=lambda batch: sum(sizes.get(index, 0) for index in batch)),
            ]
        return max(candidates, key=lambda batch: size_of(self._collated(*(self._loader.dataset[row] for row in batch))))


def _largest_of_stream(batches: Iterator[Any]) -> Iterator[Any]:
    """A stream can only be read ahead."""
    first = list(islice(batches, ALIKE_AFTER_BATCHES))
    sizes = [size_of(batch) for batch in first]
    if are_alike(sizes):
        yield from chain(first, batches)
        return
    largest, deadline = max(first, key=size_of), time.monotonic() + MOST_SECONDS
    has_ended = True
    for batch in batches:
        largest = max(largest, batch, key=size_of)
        sizes.append(size_of(batch))
        if len(sizes) >= MOST_ROWS or time.monotonic() > deadline:
            has_ended = False
            break
    PLAY.card.note("remark", f"Each batch that was played is the largest of its stream's first {len(sizes):,}.")
    if not has_ended and sizes.count(max(sizes)) == 1:
        PLAY.card.note("not_played", _LARGER_ROWS)
    for _ in sizes:
        yield copy.deepcopy(largest)


class _Batches:
    """One pass over a loader."""

    def __init__(self, loader: Any, batches: Any) -> None:
        self._loader, self._usual = loader, batches
        is_stream = isinstance(loader.dataset, IterableDataset)
        self._batches = _largest_of_stream(batches) if is_stream and _is_sampled() else batches
        self._backward_passes = PLAY.card.backward_passes
        self._held: list[int] = []  # the card's allocated bytes, as each batch of an evaluation was asked for
        self._layers = PLAY.card.layers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def __len__(self) -> int:
        return len(self._usual)

    def __iter__(self) -> "_Batches":
        return self

    def __next__(self) -> Any:
        if _is_sampled() and self._has_played_enough():
            raise StopIteration
        return next(self._batches)

    def _has_played_enough(self) -> bool:
        card = PLAY.card
        if card.backward_passes > self._backward_passes:
            if PLAY.has_played_steps and next(self._batches, None) is not None:
                PLAY.has_ended_loop = True
            return PLAY.has_played_steps
        # Before the first step, a pass may prepare what training needs.
        if not card.timeline.steps or card.layers == self._layers:
            return False
        self._held.append(card.allocated_bytes)
        if len(self._held) < _EVALUATED_BATCHES:
            return False
        self._note_growth(self._held[-1] - self._held[-2])
        return True

    def _note_growth(self, growth: int) -> None:
        try:
            left = len(self._loader) - len(self._held)
        except TypeError:
            left = None
        if growth > 0 and left != 0:
            # What was gathered is usually joined in the end, which takes as much again.
            bound = None if left is None else 2 * growth * left
            PLAY.card.note("not_played", "the rest of an evaluation that keeps a part of each batch", bound_bytes=bound)
