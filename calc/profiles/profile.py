"""A traced step, as arrays that can be replayed at any batch and length."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from calc.profiles.format import BACKWARD, FORWARD, OUTSIDE, TEMPORARY, loss_rows

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Parameter:
    shape: tuple[int, ...]
    itemsize: int
    role: str  # an inventory's role, or "adapter", or "copy" for a module that peft saves whole
    state: Literal["trained", "frozen", "quantized"]

    @cached_property
    def elements(self) -> int:
        return prod(self.shape)


class Terms:
    def __init__(self, terms: list[list[int]]) -> None:
        self._columns = np.array(terms, dtype=float).reshape(-1, 6).T

    def at(self, batch: int, length: int, rows: int) -> Floats:
        constant, batches, lengths, offset, offsets, chunks = self._columns
        return constant * batch**batches * length**lengths * np.maximum(length + offset, 0) ** offsets * rows**chunks


class Profile:
    """A segment is stored once. `order` plays the segments through the full depth; each playing is a stage."""

    def __init__(self, data: dict[str, Any], loss: str = "standard") -> None:
        self.exact: bool = data["exact"]
        self.scans: bool = data["scans"]
        self.rough: str | None = data.get("rough")  # why the model itself could not be traced
        self.expert_row_bytes: int = data["expert_row_bytes"]
        self.notes: tuple[str, ...] = tuple(data["notes"])
        self.units = tuple(tuple(Parameter(tuple(shape), *rest) for shape, *rest in unit) for unit in data["units"])
        self.stacks: tuple[tuple[int, ...], ...] = tuple(map(tuple, data["stacks"]))
        self._loss = loss
        self._vocabulary, self._width = data["head_shape"]

        self._sizes = Terms(data["sizes"])
        # Each segment opens with an empty event, which stands for the moment that it starts.
        events = [np.array([0, 0, TEMPORARY, *flat], dtype=np.intp).reshape(-1, 3) for *_, flat in data["segments"]]
        self.event_size, self.event_count, self.event_channel = np.concatenate(events).T.copy()
        self.lengths: Indices = np.array([len(own) for own in events])
        self.starts: Indices = np.cumsum(self.lengths) - self.lengths
        self.event_segment: Indices = np.repeat(np.arange(len(events)), self.lengths)
        self.segment_unit: Indices = np.array([unit for _, unit, _ in data["segments"]])

        self.order: Indices = np.array(data["order"])
        self.phase = np.array([phase for phase, *_ in data["segments"]])[self.order]
        self.unit: Indices = self.segment_unit[self.order]
        self.in_forward: Mask = self.phase == FORWARD
        self.in_backward: Mask = self.phase == BACKWARD
        self.in_block: Mask = self.unit != OUTSIDE
        # Blocks entered so far, less those whose backward has ended: 0 at the embeddings, all of them at the head.
        left = self.in_block & self.in_backward
        self.height: Indices = np.cumsum(self.in_block & self.in_forward) - np.cumsum(left) + left
        self.depth = int(self.height.max())
        self.at_head: Mask = ~self.in_block & (self.height == self.depth)

        names: dict[tuple[str, str], int] = {}
        self._work_index = np.array([names.setdefault((phase, kind), len(names)) for phase, kind, _ in data["work"]])
        self._work_names = list(names)
        self._work = Terms([term for *_, term in data["work"]])

    @cached_property
    def has_experts(self) -> bool:
        return any(tensor.role == "experts" for unit in self.units for tensor in unit)

    @cached_property
    def neighbours(self) -> dict[int, Indices]:
        """For each stage, the unit of the block that runs next (+1) or ran last (-1) in its direction, or `OUTSIDE`."""
        found = {step: np.full(len(self.unit), OUTSIDE) for step in (1, -1)}
        for part in (self.in_backward, ~self.in_backward):
            blocks, stages = np.flatnonzero(part & self.in_block), np.flatnonzero(part)
            units = np.append(self.unit[blocks], OUTSIDE)
            found[1][stages] = units[np.searchsorted(blocks, stages, "right")]
            found[-1][stages] = units[np.searchsorted(blocks, stages) - 1]
        return found

    def _variables(self, batch: int, length: int) -> tuple[int, int, int]:
        return batch, length, loss_rows(self._loss, batch * length, self._width, self._vocabulary)

    def sizes(self, batch: int, length: int) -> Floats:
        return self._sizes.at(*self._variables(batch, length))

    def work(self, batch: int, length: int) -> Counter[tuple[str, str]]:
        """One microbatch's work, by phase and kind."""
        totals = np.bincount(self._work_index, self._work.at(*self._variables(batch, length)))
        return Counter(dict(zip(self._work_names, totals.tolist(), strict=True)))
