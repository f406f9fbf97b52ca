"""A profile's passes as a sharding walks them, and their tensors at one batch and length."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from calc.device.program import BLOCK_BYTES, MAIN_STREAM, Part, Passage, Routine
from calc.profiles.format import (
    ACTIVATION,
    BACKWARD,
    CHECKPOINT,
    DECODE,
    FORWARD,
    GRADIENT,
    MEDIA,
    OUTSIDE,
    REFERENCE,
    RELEASE,
    WEIGHT_CAST,
    WORKSPACE,
    Extent,
)
from calc.profiles.profile import Profile, Segment, Work
from calc.training.weights import Unit, Weights, owners, weights_of

_PART_OF = {**dict.fromkeys((ACTIVATION, CHECKPOINT, MEDIA), Part.ACTIVATIONS), GRADIENT: Part.GRADIENTS}
_NO_WEIGHTS = Unit("loss", (), "none")


class TracedTensor(NamedTuple):
    """A traced tensor as an allocation."""

    profile: Profile
    number: int
    term: int
    kind: int
    part: Part
    newest_first: bool
    stream: str = MAIN_STREAM


class Template:
    """A routine that lacks its sizes."""

    def __init__(self, events: Iterable[tuple[TracedTensor, int]], segment: Segment | None = None) -> None:
        listed = list(events)
        self.segment = segment
        self.tensors = [tensor for tensor, _ in listed]
        columns = np.array([(tensor.term, tensor.kind, count) for tensor, count in listed], dtype=np.intp).reshape(
            -1, 3
        )
        self.terms, self.kinds, self.counts = columns[:, 0], columns[:, 1], columns[:, 2].astype(float)
        self.makes_workspace = WORKSPACE in self.kinds

    @property
    def events(self) -> list[tuple[TracedTensor, int]]:
        return list(zip(self.tensors, map(int, self.counts), strict=True))

    @cached_property
    def again(self) -> "Template":
        """For a second time in one passage, when the workspaces are there."""
        return Template((event for event in self.events if event[0].kind != WORKSPACE), self.segment)


@dataclass(frozen=True, eq=False)
class Stretch:
    """A segment, with each way to play it."""

    plain: Template  # each gradient goes as soon as it is whole: into a sum, a bucket or the host
    keeping: Template  # the gradients stay
    gradient_frees: Template
    gradient_bytes: int


class Visit(NamedTuple):
    """A pass runs one unit."""

    stretch: Stretch
    unit: Unit
    in_block: bool
    at_head: bool  # after the last block, where the loss is too
    owns: bool  # false where a later block stands for the weights that the two share
    upcoming: Unit | None  # the block that this pass runs next
    previous: Unit | None  # and the one that it ran last, whose buffers may be around still

    def playing(self, keeps_gradients: bool = False) -> Template:
        return self.stretch.keeping if keeps_gradients and self.owns else self.stretch.plain


Pass = tuple[tuple[Visit, int], ...]  # runs of equal visits


def one_by_one(visits: Pass) -> list[Visit]:
    return [visit for visit, times in visits for _ in range(times)]


class Passes:
    def __init__(self, profile: Profile, weights: Weights, groups: int | None, teacher: "Passes | None") -> None:
        self.profile, self.weights, self.teacher = profile, weights, teacher
        self._tensors = [
            TracedTensor(
                profile,
                number,
                traced.term,
                traced.kind,
                _PART_OF.get(traced.kind, Part.TEMPORARY),
                traced.newest_first,
            )
            for number, traced in enumerate(profile.tensors)
        ]
        self._stretches = {segment: self._stretch(segment) for segment in dict.fromkeys(profile.order)}
        self._owns = self._ownership(groups)
        self.forward, self.reference, self.backward = (self._pass(phase) for phase in (FORWARD, REFERENCE, BACKWARD))
        self.decode = self._pass(DECODE)
        self._release = next(own for segment, own in self._stretches.items() if segment.phase == RELEASE)
        self.release = self._release.plain
        if teacher:  # its output stays until the student's loss, which is all of the student's own reference pass
            letting_go = Visit(teacher._release, _NO_WEIGHTS, False, True, True, None, None)
            self.reference = (*teacher.forward, *self.reference, (letting_go, 1))
        self.depth = sum(times for visit, times in self.forward if visit.in_block)
        self.scales = self._scales()

    def _stretch(self, segment: Segment) -> Stretch:
        events = [(self._tensors[number], count) for number, count in zip(segment.tensors, segment.counts, strict=True)]
        handed_over = [(tensor, count) for tensor, count in events if tensor.kind == GRADIENT and count < 0]
        passing = [(t._replace(part=Part.TEMPORARY) if t.kind == GRADIENT else t, count) for t, count in events]
        staying = [(tensor, count) for tensor, count in events if tensor.kind != GRADIENT or count > 0]
        size = sum(self.profile.terms[tensor.term][0] * -count for tensor, count in handed_over)
        return Stretch(Template(passing, segment), Template(staying, segment), Template(handed_over), size)

    def _ownership(self, groups: int | None) -> list[bool]:
        """For each block that forward runs. A tower that never runs is not among them."""
        ran = {segment.unit for segment in self.profile.order}
        stacks = [stack for stack in self.profile.stacks if ran & set(stack)]
        owned = [owners(len(stack), groups) for stack in stacks]
        return [place in own for stack, own in zip(stacks, owned, strict=True) for place in range(len(stack))]

    def _revisited(self, units: list[Unit]) -> list[bool]:
        """For each block of forward, whether backward comes to it. It skips a frozen tower, or its unused end."""
        order, by_number = self.profile.order, self.weights.by_number
        left = Counter(by_number[segment.unit] for segment in order if segment.phase == BACKWARD)
        found = []
        for unit in units:
            left[unit] -= 1
            found.append(left[unit] >= 0)
        return found

    def _pass(self, phase: str) -> Pass:
        segments = [segment for segment in self.profile.order if segment.phase == phase]
        units = [self.weights.by_number[segment.unit] for segment in segments if segment.unit != OUTSIDE]
        owns = self._owns if len(self._owns) == len(units) else [True] * len(units)
        if phase == FORWARD and len(self._owns) == len(units):
            owns = [own and is_revisited for own, is_revisited in zip(owns, self._revisited(units), strict=True)]
        owns = owns[::-1] if phase == BACKWARD else owns
        visits, done = [], 0
        for segment in segments:
            stretch, in_block = self._stretches[segment], segment.unit != OUTSIDE
            previous = units[done - 1] if done else None
            done += in_block
            upcoming = units[done] if done < len(units) else None
            if in_block:
                visits.append(Visit(stretch, units[done - 1], True, False, owns[done - 1], upcoming, previous))
                continue
            at_head = done == (0 if phase == BACKWARD else len(units))
            unit = self.weights.head if at_head and self.weights.head.tensors else self.weights.embeddings
            visits.append(Visit(stretch, unit, False, at_head, True, upcoming, previous))
        return tuple((visit, len(list(run))) for visit, run in groupby(visits))

    def _scales(self) -> dict[int, float]:
        """By kind, where the traced tensors are not quite the model's."""
        made = sum(visit.stretch.gradient_bytes * times for visit, times in self.backward if visit.owns)
        if self.profile.rough and made:  # its gradients and casts are its dense twin's
            return dict.fromkeys((GRADIENT, WEIGHT_CAST), self.weights.trained_bytes / made)
        if not all(self._owns):  # autocast copies a shared weight once
            return {WEIGHT_CAST: sum(self._owns) / len(self._owns)}
        return {}

    def through_depth(self, attribute: str) -> float:
        """A figure of the units, summed over one pass. A shared block counts each time it runs."""
        blocks = sum(getattr(visit.unit, attribute) * times for visit, times in self.forward if visit.in_block)
        return blocks + getattr(self.weights.outside, attribute)

    @cached_property
    def made_in_forward(self) -> set[TracedTensor]:
        return {tensor for visit, _ in self.forward for tensor, count in visit.playing().events if count > 0}

    @cached_property
    def left_by_forward(self) -> Template:
        """Makes at once all that a forward pass leaves behind."""
        held: Counter[TracedTensor] = Counter()
        for visit, times in self.forward:
            for tensor, count in visit.playing().events:
                held[tensor] += times * count
        return Template((+held).items())

    @lru_cache(maxsize=8)  # noqa: B019 - the passes are cached themselves
    def block_inputs(self, count: int) -> Template:
        """Allocates or frees further tensors as large as a checkpoint."""
        like = [tensor._replace(kind=ACTIVATION) for tensor in self._tensors if tensor.kind == CHECKPOINT][-1:]
        return Template((tensor, 1 if count > 0 else -1) for tensor in like for _ in range(abs(count)))


@lru_cache(maxsize=256)
def passes_of(profile: Profile, quantization: str, groups: int | None, teacher: Passes | None = None) -> Passes:
    return Passes(profile, weights_of(profile, quantization, groups), groups, teacher)


class Sizes:
    """Gives templates their sizes at one extent."""

    def __init__(
        self, passes: Passes, extent: Extent, offloads_checkpoints: bool, block_bytes: int = BLOCK_BYTES
    ) -> None:
        self.passes, self.extent = passes, extent
        self._block_bytes = block_bytes
        self.values = passes.profile.values(extent)
        self._bytes = np.ceil(self.values / block_bytes) * block_bytes
        self._scales = passes.scales | ({CHECKPOINT: 0} if offloads_checkpoints else {})
        self._routines: dict[tuple[Template, int], Routine] = {}
        self.teacher = sizes_at(passes.teacher, extent, False, block_bytes) if passes.teacher else None

    @cached_property
    def work(self) -> Work:
        work = self.passes.profile.work(self.extent)
        return work + self.teacher.work_as_reference if self.teacher else work

    @property
    def work_as_reference(self) -> Work:
        """For a profile that is one forward pass."""
        return Counter({(REFERENCE, kind): amount for (_, kind), amount in self.work.items()})

    def made_by_forward(self, kind: int) -> int:
        """The bytes of one kind, in all blocks together."""
        templates = [(visit.stretch.plain, times) for visit, times in self.passes.forward]
        return int(sum(times * self._bytes[own.terms] @ (own.counts * (own.kinds == kind)) for own, times in templates))

    def sized(self, passage: Passage, workspace_bytes: int = 0) -> Passage:
        """Only the first passage that a process plays makes cuBLAS's workspaces."""
        return passage.sized(lambda template: self.routine(template, workspace_bytes * template.makes_workspace))

    def routine(self, template: Template, workspace_bytes: int = 0) -> Routine:
        if self.teacher and template.tensors and template.tensors[0].profile is self.teacher.passes.profile:
            return self.teacher.routine(template)
        key = template, workspace_bytes
        if key not in self._routines:
            sizes = self._bytes[template.terms]
            if template.makes_workspace:
                sizes[template.kinds == WORKSPACE] = workspace_bytes
            for kind, scale in self._scales.items():
                scaled = template.kinds == kind
                sizes[scaled] = sizes[scaled] * scale // self._block_bytes * self._block_bytes
            self._routines[key] = Routine(template.tensors, template.counts, sizes, origin=template.segment)
        return self._routines[key]


sizes_at = lru_cache(maxsize=64)(Sizes)  # a search tries many shardings at one shape
