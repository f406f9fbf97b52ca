"""Each optimizer's states, and what its step allocates on top."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from calc.device.program import Buffer, Part, Routine, Writer, rounded, routine
from calc.profiles.profile import Parameter
from calc.results.notes import Note, remark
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


class Optimizer(NamedTuple):
    moments: int
    storage: Literal["like weights", "fp32", "8-bit", "factored"] = "like weights"
    whole_copies: int = 0  # temporaries of every parameter at once, as torch's foreach kernels make
    tensor_copies: int = 0  # temporaries of one parameter at a time
    passes: int = 1  # over the states, for the step's time
    paged: bool = False
    bitsandbytes: bool = False
    beside_matrices: "Optimizer | None" = None  # for one that takes the blocks' matrices only
    state_dtype: str = "auto"

    @property
    def needs_matrices(self) -> bool:
        return self.storage == "factored" or self.beside_matrices is not None

    def state_bytes(self, groups: Groups) -> StateBytes:
        plans = [(_plan(self, group), times) for group, times in groups]
        counted = sum(int(plan.states.net) * times for plan, times in plans)
        return StateBytes(counted, sum(plan.paged_bytes * times for plan, times in plans))

    def step(self, program: Writer, groups: Groups, first: bool) -> None:
        """The states appear in the first."""
        plans = [(_plan(self, group), times) for group, times in groups if group]
        for plan in program.each(plans if first else ()):
            program.run(plan.states)
        for plan in program.each(plans if self.whole_copies else ()):
            program.allocate(*plan.whole_copies)
        for plan in program.each(plans if self.tensor_copies else ()):
            program.run(plan.tensor_copies)
        for plan in program.each(plans if self.whole_copies else ()):
            program.free(*plan.whole_copies)

    def notes(self, name: str, weight_dtype: str, on_gpu: bool) -> Iterator[Note]:
        if self.paged and on_gpu:
            yield remark(
                "paged_states",
                "Paged states lie outside torch's counters, so they count in the whole card and not in the allocated "
                "peak. The driver moves them to host RAM when the card is full.",
            )
        if self.state_dtype != "auto" and self.storage != "like weights":
            wording = "{name} has its own state format, so optimizer_state_dtype has no effect."
            yield remark("own_state_format", wording, name=name)
        elif self.state_dtype not in ("auto", weight_dtype):
            wording = "torch's optimizers keep states in the weights' dtype; another dtype needs one such as torchao's."
            yield remark("other_state_dtype", wording)


FUSED_ADAMW = Optimizer(2)
# From torch/optim, transformers/optimization.py and bitsandbytes/optim/optimizer.py, as the Trainer sets them up.
OPTIMIZERS = {
    "adamw_torch_fused": FUSED_ADAMW,
    "adamw_torch": Optimizer(2, whole_copies=1, passes=3),
    "adamw_bnb_8bit": Optimizer(2, "8-bit", bitsandbytes=True),
    "paged_adamw_8bit": Optimizer(2, "8-bit", paged=True, bitsandbytes=True),
    "paged_adamw_32bit": Optimizer(2, "fp32", paged=True, bitsandbytes=True),
    "adafactor": Optimizer(1, "factored", tensor_copies=2, passes=6),
    "sgd": Optimizer(0),
    "adagrad": Optimizer(1, whole_copies=2, passes=3),
    "rmsprop": Optimizer(1, whole_copies=1, passes=3),
    "lion_32bit": Optimizer(1, "fp32", bitsandbytes=True),
    "lion_8bit": Optimizer(1, "8-bit", bitsandbytes=True),
    "paged_lion_32bit": Optimizer(1, "fp32", paged=True, bitsandbytes=True),
    "paged_lion_8bit": Optimizer(1, "8-bit", paged=True, bitsandbytes=True),
    "lamb": Optimizer(2, tensor_copies=2, passes=2),
    "muon": Optimizer(1, tensor_copies=3, passes=6, beside_matrices=FUSED_ADAMW),
}


@lru_cache(maxsize=128)
def optimizer_named(name: str, state_dtype: str) -> Optimizer:
    return OPTIMIZERS[name]._replace(state_dtype=state_dtype)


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
        if used.storage == "factored":  # it works in fp32, on copies of a 16-bit weight and gradient
            copies, copy_itemsize = copies + 2 * (tensor.itemsize < 4), 4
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
