"""What a step moves beside its passes: between GPUs, over the host link, and in the optimizer."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

HiddenBehind = Literal["forward", "first forward", "backward", "last backward", "nothing"]
Across = Literal["all", "node", "nodes"]


class Collective(NamedTuple):
    """All of one kind in an optimizer step. `bytes` is the whole tensor's size, summed over the calls."""

    kind: Literal["all-reduce", "all-gather", "reduce-scatter"]
    bytes: float
    calls: float
    hidden_behind: HiddenBehind
    across: Across = "all"


@dataclass
class Movement:
    """For one GPU, in one optimizer step."""

    collectives: list[Collective] = field(default_factory=list)
    to_host: float = 0
    to_gpu: float = 0
    overlapped: float = 0  # the part of those two that runs beside the passes
    optimizer_bytes: float = 0  # that its kernels read and write on the GPU
    cpu_updates: float = 0  # elements that the host's optimizer updates
    cpu_fused: bool = True  # in one pass
