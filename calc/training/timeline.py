"""The run from loading to saving, for a chart: allocated memory by part, with the reserved above it."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from calc.device.program import Floats, Part, Passage
from calc.profiles.format import BACKWARD, FORWARD, OUTSIDE, REFERENCE
from calc.training.program import EVALUATION, FIRST_STEP, GENERATION, LOADING, SAVING, STEADY_STEP
from calc.training.workings import Workings

_MOMENTS = {LOADING: 24, FIRST_STEP: 72, GENERATION: 48, STEADY_STEP: 120, EVALUATION: 48, SAVING: 16}
UPDATE = "optimizer step"


class Timeline(NamedTuple):
    parts: Floats  # moments x parts
    reserved: Floats
    sections: list[str]
    doing: list[str]  # forward, backward or the optimizer step; else the section again


class Course(NamedTuple):
    """One section, routine by routine."""

    parts: Floats
    doing: list[str]
    in_block: list[bool]
    routines: slice  # among all that the program plays


def courses(workings: Workings) -> dict[str, Course]:
    by_passage, found, start, played = workings.demand.tally.parts_by_routine, {}, 0, 0
    for name, passages in workings.demand.program:
        own = range(start, start + len(passages))
        doing = [label for passage in passages for label in _doing(passage, name)]
        in_block = [inside for passage in passages for inside in _in_block(passage)]
        parts = np.vstack([by_passage[number] for number in own])
        found[name] = Course(parts, doing, in_block, slice(played, played + len(parts)))
        start, played = own.stop, played + len(parts)
    return found


def _in_block(passage: Passage) -> list[bool]:
    inside = np.array([bool(own.origin) and own.origin.unit != OUTSIDE for own in passage.routines], dtype=bool)
    return inside[passage.order].tolist()


def _doing(passage: Passage, section: str) -> list[str]:
    if section not in (FIRST_STEP, STEADY_STEP):
        return [section] * len(passage.order)
    phases = [own.origin and own.origin.phase for own in passage.routines]
    label, labels = FORWARD if FORWARD in phases else UPDATE, []
    for number in passage.order.tolist():
        label = phases[number] if phases[number] in (FORWARD, REFERENCE, BACKWARD) else label
        labels.append(label)
    return labels


def largest_parts(workings: Workings) -> dict[Part, float]:
    """Each part at its own highest moment of a steady step, which need not be the peak's."""
    return dict(zip(Part, courses(workings)[STEADY_STEP].parts.max(axis=0).tolist(), strict=True))


def timeline(workings: Workings) -> Timeline:
    """The highest moment of each stretch of the run, so that no spike is lost."""
    played = workings.fit.playback.reserved
    parts, reserved, sections, doing = [], [], [], []
    for name, course in courses(workings).items():
        if name not in _MOMENTS:
            continue
        heights = course.parts.sum(axis=1)
        held = played[course.routines].astype(float) if len(played) else heights
        edges = np.linspace(0, len(heights), _MOMENTS[name] + 1).astype(int).tolist()
        for start, end in pairwise(edges):
            stretch = slice(start, max(end, start + 1))
            highest = start + int(heights[stretch].argmax())
            parts.append(course.parts[highest])
            reserved.append(max(held[stretch].max(), heights[highest]))
            sections.append(name)
            doing.append(course.doing[highest])
    return Timeline(np.maximum(np.array(parts), 0), np.array(reserved), sections, doing)
