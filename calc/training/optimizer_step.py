"""An optimizer's states as allocations, and what its step allocates on top."""

from functools import lru_cache
from typing import NamedTuple

from calc.device.program import Buffer, Part, Routine, Writer, rounded, routine
from calc.job.optimizers import Optimizer
from calc.profiles.profile import Parameter
from calc.units import DTYPE_BYTES

Group = tuple[Parameter, ...]
Groups = tuple[tuple[Group, int], ...]  # the tensors that it updates on one GPU, as runs of like units

_MIN_8BIT_ELEMENTS = 4096
_8BIT_BLOCK = 256
_MIN_PAGED_ELEMENTS = 100_000


class StateBytes(NamedTuple):
    counted: int
    paged: int  # in CUDA's managed memory, outside torch's counters

    @property
    def total(self) -> int:
        return self.counted + self.paged


def state_bytes(optimizer: Optimizer, groups: Groups) -> StateBytes:
    plans = [(_plan(optimizer, group), times) for group, times in groups]
    counted = sum(int(plan.states.net) * times for plan, times in plans)
    return StateBytes(counted, sum(plan.paged_bytes * times for plan, times in plans))


def write_step(program: Writer, optimizer: Optimizer, groups: Groups, first: bool) -> None:
    plans = [(_plan(optimizer, group), times) for group, times in groups if group]
    if first:  # The states appear in the first step.
        for plan in program.each(plans):
            program.run(plan.states)
    if optimizer.whole_copies:
        for plan in program.each(plans):
            program.allocate(*plan.whole_copies)
    if optimizer.tensor_copies:
        for plan in program.each(plans):
            program.run(plan.tensor_copies)
    if optimizer.whole_copies:
        for plan in program.each(plans):
            program.free(*plan.whole_copies)


def vector(name: str, elements: float, itemsize: int) -> Parameter:
    """ZeRO and FSDP1 hand the optimizer long vectors, in which it sees no matrices."""
    return Parameter(name, (int(elements),), itemsize, "other", "trained")


class _Plan(NamedTuple):
    states: Routine
    paged_bytes: int
    whole_copies: tuple[Buffer, ...]
    tensor_copies: Routine


@lru_cache(maxsize=2048)
def _plan(optimizer: Optimizer, group: Group) -> _Plan:
    states: list[Buffer] = []
    whole: list[Buffer] = []
    in_turn: list[tuple[Buffer, int]] = []
    paged = 0
    for tensor in group:
        is_left = len(tensor.shape) < 2 or tensor.role in ("embedding", "head")
        used = optimizer.beside_matrices if optimizer.beside_matrices and is_left else optimizer
        itemsize = DTYPE_BYTES.get(optimizer.state_dtype, tensor.itemsize)
        sizes = _moment_sizes(used, tensor, itemsize) * used.moments
        if used.paged and tensor.elements >= _MIN_PAGED_ELEMENTS:
            paged += sum(map(rounded, sizes))
        else:
            states += [Buffer(f"state of {tensor.name}", Part.OPTIMIZER, size) for size in sizes]

        name = f"the step's copy of {tensor.name}"
        whole += [Buffer(name, Part.TEMPORARY, tensor.elements * itemsize)] * used.whole_copies
        copies, copy_itemsize = used.tensor_copies, tensor.itemsize
        if used.storage == "factored" and tensor.itemsize < 4:
            # Adafactor works in fp32, on copies of a 16-bit weight and of its gradient.
            copies, copy_itemsize = copies + 2, 4
        copy = Buffer(name, Part.TEMPORARY, tensor.elements * copy_itemsize)
        in_turn += [(copy, 1)] * copies + [(copy, -1)] * copies
    return _Plan(routine(tuple((state, 1) for state in states)), paged, tuple(whole), routine(tuple(in_turn)))


def _moment_sizes(optimizer: Optimizer, tensor: Parameter, itemsize: int) -> list[int]:
    elements = tensor.elements
    if optimizer.storage == "like weights":
        return [elements * itemsize]
    if optimizer.storage == "factored":
        parts = [elements // max(size, 1) for size in tensor.shape[-2:]] if len(tensor.shape) >= 2 else [elements]
        return [4 * part for part in (*parts, 1)]  # and the weight's RMS
    # The Trainer keeps an embedding's states in 32 bits.
    if optimizer.storage == "8-bit" and elements >= _MIN_8BIT_ELEMENTS and tensor.role != "embedding":
        return [elements, 4 * -(-elements // _8BIT_BLOCK)]
    return [4 * elements]
