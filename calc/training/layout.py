"""Where a strategy keeps weights, gradients and optimizer at each stage of the step, and what it moves."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from calc.profiles.format import OUTSIDE
from calc.profiles.profile import Floats, Profile
from calc.scenario import Scenario
from calc.training.weights import Weights

COMPONENTS = ("weights", "gradients", "optimizer", "activations", "temporary", "communication")
HiddenBehind = Literal["forward", "backward", "last backward", "nothing"]
Across = Literal["all", "node", "nodes"]


@dataclass(frozen=True)
class Collective:
    """All of one kind in an optimizer step. `bytes` is the whole tensor's size, summed over the calls."""

    kind: Literal["all-reduce", "all-gather", "reduce-scatter"]
    bytes: float
    calls: float
    hidden_behind: HiddenBehind
    across: Across = "all"


@dataclass
class Layout:
    """Bytes on one GPU. A figure is either constant through the passes or has one entry for each stage."""

    weights: float
    optimizer: float = 0
    paged: float = 0
    gradients: Floats | float = 0  # held as the stage starts
    keeps_new_gradients: Floats | float = 0  # by unit: the share of a stage's own gradients that adds to them
    communication: Floats | float = 0
    closing_communication: Floats | float = 0  # more, for a moment, as the stage ends
    stale_checkpoints: Floats | float = 0  # how many tensors of a block's input size outlive their use
    # At the optimizer step:
    step_gradients: float = 0
    step_temporary: float = 0
    step_communication: float = 0
    step_traffic: float = 0  # bytes that its kernels read and write
    cpu_optimizer: Literal["torch", "deepspeed"] | None = None
    cpu_updated_elements: float = 0

    host: dict[str, float] = field(default_factory=dict)  # for one process, by component
    host_loading: float = 0  # for one node
    gpu_loading: float = 0
    to_host: float = 0  # in one optimizer step
    to_gpu: float = 0
    overlapped_transfer: float = 0  # the part of those two that runs beside the passes
    collectives: list[Collective] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # where the real tool overrides what was asked


@dataclass(frozen=True)
class Setting:
    """What every strategy starts from."""

    run: Scenario
    profile: Profile
    weights: Weights

    @property
    def gpus_per_node(self) -> int:
        return self.run.gpus // self.run.nodes

    @cached_property
    def share(self) -> Floats:
        """By unit: distinct blocks over blocks run. Under 1 where blocks share their weights."""
        return self.weights.distinct / np.maximum(self.weights.uses, 1)

    @property
    def reference_bytes(self) -> float:
        """DPO's frozen copy of the model. With adapters, switching them off gives the reference."""
        return self.weights.bytes if self.run.objective == "dpo" and self.run.method == "full" else 0

    @property
    def passes_over_weights(self) -> int:
        return 3 if self.run.objective == "dpo" else 2

    def in_blocks(self, per_unit: Floats) -> Floats:
        """For each stage, its block's figure; 0 outside the blocks."""
        return per_unit[self.profile.unit] * self.profile.in_block

    def summed_in_backward(self, per_stage: Floats) -> Floats:
        """For each stage, the sum over the backward stages before it."""
        own = per_stage * self.profile.in_backward
        return np.cumsum(own) - own

    def of_neighbour(self, per_unit: Floats, step: int) -> Floats:
        """For each stage, the figure of the block that runs next (+1) or ran last (-1) in the same direction."""
        units = self.profile.neighbours[step]
        return per_unit[units] * (units != OUTSIDE)
