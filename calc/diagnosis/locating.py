"""Finds a failed request in a run's program, by its size."""

from collections.abc import Iterator
from typing import NamedTuple

from calc.device.program import Allocation, Part
from calc.training.gpu_memory import GpuMemory
from calc.training.holdings import described
from calc.training.program import PHASES
from calc.units import DTYPE_BYTES


class Match(NamedTuple):
    description: str
    part: Part
    phase: str
    held_bytes: float  # in tensors, just before it is made; 0 where that is not known


def matches(memory: GpuMemory, low: float, high: float) -> Iterator[Match]:
    """Each time that the program allocates a tensor with a size in this range."""
    names: dict[Allocation, str] = {}
    level = 0.0
    for section, subprograms in memory.demand.program:
        for subprogram in subprograms:
            places = [
                [
                    (allocation, size, float(routine.levels[number]) - size * count)
                    for number, (allocation, size, count) in enumerate(routine.events)
                    if count > 0 and low <= size <= high
                ]
                for routine in subprogram.routines
            ]
            for number in subprogram.order.tolist():
                for allocation, size, gained in places[number]:
                    if allocation not in names:
                        names[allocation] = described(allocation, size, memory)
                    yield Match(names[allocation], allocation.part, PHASES[section], level + gained)
                level += subprogram.routines[number].net


def gathered_logits(memory: GpuMemory, low: float, high: float) -> Match | None:
    """They grow batch by batch, and the program holds only the first and the last sizes."""
    length, vocabulary = memory.job.scenario.seq_len, memory.job.model.inventory.vocabulary
    for dtype in ("fp32", memory.job.scenario.weight_dtype):  # under autocast, accelerate hands them on in fp32
        row_bytes = length * vocabulary * DTYPE_BYTES[dtype]
        rows = int(high // row_bytes)
        if rows * row_bytes >= low:
            return Match(
                f"logits kept so far, {rows:,} x {length:,} x {vocabulary:,}, {dtype}",
                Part.ACTIVATIONS,
                "evaluation",
                0,
            )
    return None
