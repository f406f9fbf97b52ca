"""A recording that has been checked, and how one is read."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import ValidationError

from calc.configs.recordings import recording_json
from calc.errors import InputError, quoted
from calc.hardware.gpus import Gpu, find_gpu
from calc.record.vocabulary import RECORDING_FORMAT, RECORDING_VERSION, WORKSPACE
from calc.recordings.allocations import Allocations, Array, Damaged, allocations_of
from calc.recordings.format import PHASES, Contents, Play
from calc.recordings.replay import Replay


@dataclass(frozen=True, eq=False)
class Recording:
    contents: Contents
    allocations: Allocations
    _replays: dict[int, Replay] = field(default_factory=dict, repr=False)  # by the size of a workspace

    @cached_property
    def gpu(self) -> Gpu:
        """That it was played on."""
        return find_gpu(self.contents.gpu)

    @property
    def play(self) -> Play:
        """As it went on that card."""
        return self.contents.first_play or self.contents

    @cached_property
    def span_edges(self) -> Array:
        """Each span's first event, and then the number of events."""
        end = len(self.allocations.actions)
        return np.minimum([*(span.first_event for span in self.contents.spans), end], end)

    @cached_property
    def span_phases(self) -> Array:
        """As positions in `PHASES`."""
        return np.array([PHASES.index(span.phase) for span in self.contents.spans])

    @cached_property
    def span_steps(self) -> Array:
        return np.array([span.step for span in self.contents.spans])

    def spans_at(self, events: Any) -> Any:
        return np.searchsorted(self.span_edges[:-1], events, side="right") - 1

    def events_of(self, step: int) -> range:
        first, end = np.searchsorted(self.span_steps, [step, step + 1])
        return range(self.span_edges[first], self.span_edges[end])

    def replay_on(self, gpu: Gpu) -> Replay:
        """cuBLAS's workspaces take that card's size, unless the script chose their size."""
        size, sizes = gpu.traits.blas_workspace_bytes, self.allocations.sizes
        if size not in self._replays:
            usual = self.gpu.traits.blas_workspace_bytes
            if size != usual:
                sizes = np.where((self.allocations.kinds == WORKSPACE) & (sizes == usual), size, sizes)
            self._replays[size] = Replay(self.allocations, sizes, self.contents.expandable)
        return self._replays[size]

    def with_scenario(self, fields: dict[str, Any]) -> "Recording":
        return Recording(self.contents.model_copy(update={"scenario": fields}), self.allocations)

    def to_json(self) -> str:
        """The format comes first, so that a file that is cut short is still known."""
        start = {"format": RECORDING_FORMAT, "version": RECORDING_VERSION}
        return json.dumps(start | self.contents.model_dump(), separators=(",", ":"))


def read_recording(name: str, content: bytes) -> Recording:
    return checked(recording_json(name, content), f"The recording {quoted(name)}")


def checked(values: dict[str, Any], subject: str = "The recording") -> Recording:
    try:
        contents = Contents.model_validate(values)
        _check_counts(contents)
        return Recording(contents, allocations_of(contents))
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        key = quoted(".".join(map(str, first["loc"])))
        fault = f"{key} is missing" if first["type"] == "missing" else f"{key} is wrong ({first['msg'][:200]})"
    except Damaged as error:
        fault = str(error)
    raise InputError(f"{subject} is damaged: {fault}. Make it again with `vramplan dry-run --record`.")


def _check_counts(contents: Contents) -> None:
    spans = contents.spans
    if spans[0].first_event or any(a.first_event > b.first_event or a.step > b.step for a, b in pairwise(spans)):
        raise Damaged("its spans are out of order")
    if not contents.steps <= spans[-1].step <= contents.steps + 1:
        raise Damaged("its spans and its count of steps disagree")
    if contents.nodes > contents.gpus:
        raise Damaged("it has more machines than GPUs")
    if contents.first_play and contents.first_play.ending.reason != "out_of_memory":
        raise Damaged("it was played twice, though its first play had memory enough")
