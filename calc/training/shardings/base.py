"""What every sharding must say."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from calc.device.program import NOTHING, Part, Writer
from calc.job.mesh import Mesh
from calc.results.notes import Note
from calc.scenario import Scenario
from calc.training.movement import Movement
from calc.training.optimizers import Groups, Optimizer, StateBytes, optimizer_named
from calc.training.passes import Pass, Passes
from calc.training.weights import Weights
from calc.units import DTYPE_BYTES

_SAVED_FILE_BYTES = 50 * 10**9  # save_pretrained's max_shard_size: one file's tensors are on the host at once


class Turn(NamedTuple):
    """A microbatch's place in its optimizer step."""

    first: bool
    last: bool


class Sharding(ABC):
    """A method that takes a `program` writes one GPU's allocations into it, whatever the batch and length."""

    fields: ClassVar[tuple[str, ...]] = ()  # the scenario fields that only some shardings read
    defaults: ClassVar[dict[str, Any]] = {}
    library: ClassVar[str] = "torch"
    shards_weights: ClassVar[bool] = False
    pins_host_memory: ClassVar[bool] = False  # for the weights and gradients that it offloads
    is_staged: ClassVar[bool] = False  # it plays a pipeline's schedule, if only one of a single stage
    replaces_linear: ClassVar[bool] = False  # with one that saves its input even for a frozen weight

    def __init__(self, run: Scenario, mesh: Mesh, passes: Passes, frozen_models: tuple[Weights, ...]) -> None:
        self.run, self.mesh, self.passes, self.frozen_models = run, mesh, passes, frozen_models
        self.weights = passes.weights
        self.models = (passes.weights, *frozen_models)
        self.offloads = run.offload != "none"
        self.loaded_itemsize = DTYPE_BYTES[run.weight_dtype]

    @classmethod
    def mesh_of(cls, run: Scenario) -> Mesh:
        return Mesh.of(run)

    @classmethod
    def precision(cls, run: Scenario) -> dict[str, Any]:
        """The fields of the traced graph that this library changes."""
        return {}

    @classmethod
    def refusals(cls, run: Scenario) -> Iterator[Note]:
        """Why the real run would stop, whatever the memory."""
        return iter(())

    def doubts(self) -> Iterator[Note]:
        return iter(())

    @abstractmethod
    def load(self, program: Writer) -> None: ...

    def forward(self, program: Writer, visits: Pass) -> None:
        """A pass that no backward follows."""
        for visit in program.each(visits):
            program.run(visit.playing())

    def generate(self, program: Writer, visits: Pass) -> None:
        """One of the passes of `generate`."""
        self.forward(program, visits)

    def gathers_to_generate(self, tokens: int) -> int:
        """How often all the weights are gathered for a completion of so many."""
        return tokens * self.shards_weights

    @abstractmethod
    def microbatch(self, program: Writer, turn: Turn) -> None: ...

    def turns(self) -> list[Turn]:
        """Those that differ in memory."""
        return [Turn(True, True)] if self.run.grad_accum == 1 else [Turn(True, False), Turn(False, True)]

    @property
    def layout(self) -> tuple[Any, ...]:
        """With the passes and its own fields, all that its allocations depend on."""
        return self.mesh.shards, self.mesh.gpus > 1, len(self.turns())

    @abstractmethod
    def update(self, program: Writer, first: bool) -> None:
        """The optimizer's step, and the end of the gradients."""

    def save(self, program: Writer) -> None:
        """What gathering a checkpoint takes on the GPU."""
        program.run(NOTHING)

    @property
    @abstractmethod
    def updated(self) -> Groups:
        """What the optimizer sees on the fullest rank."""

    @property
    def optimizer(self) -> Optimizer:
        return optimizer_named(self.run.optimizer, self.run.optimizer_state_dtype)

    @cached_property
    def state_bytes(self) -> StateBytes:
        return self.optimizer.state_bytes(self.updated)

    @property
    def master_bytes(self) -> float:
        """The fp32 copy that this rank's optimizer keeps of 16-bit weights."""
        return 0

    @abstractmethod
    def host_parts(self) -> dict[Part, float]:
        """What one process keeps in host RAM while it trains."""

    @abstractmethod
    def host_loading_bytes(self) -> float:
        """For one node."""

    def pinning_slack_bytes(self) -> float:
        """The most that pinning adds to `host_parts`, for one process.

        torch's CachingHostAllocator rounds each pinned buffer up to a power of two, and keeps those that are freed.
        """
        parts = self.host_parts() if self.pins_host_memory else {}
        return parts.get(Part.WEIGHTS, 0) + parts.get(Part.GRADIENTS, 0)

    def host_saving_bytes(self) -> float:
        """What a save adds on the first node."""
        return min(self.weights.trained_bytes, _SAVED_FILE_BYTES)

    @abstractmethod
    def movement(self) -> Movement: ...

    def notes(self) -> Iterator[Note]:
        return iter(())

    @property
    def forward_passes(self) -> float:
        """A teacher's counts by its size."""
        if teacher := self.passes.teacher:
            return 1 + teacher.through_depth("bytes") / self.passes.through_depth("bytes")
        return 2 if self.passes.reference else 1
