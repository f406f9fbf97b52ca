"""What FSDP1 and FSDP2 share, as accelerate sets them up: a unit for each block, and fp32 shards under autocast."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from math import gcd
from typing import Any, ClassVar

from calc.device.program import Buffer, Part, Writer
from calc.job.mesh import Mesh
from calc.results.notes import Note, remark, warning
from calc.scenario import Scenario
from calc.training.movement import Across, Collective, HiddenBehind, Movement
from calc.training.passes import Pass
from calc.training.shardings.base import Sharding, Turn
from calc.training.weights import Unit, Weights
from calc.units import DTYPE_BYTES

GATHERING, REDUCING = "all-gather", "reduce-scatter"  # streams


class Fsdp(Sharding):
    fields: ClassVar[tuple[str, ...]] = ("reshard_after_forward", "hybrid_shard", "sync_each_batch", "reduce_dtype")
    library = "fsdp"
    pins_host_memory = True
    shards_weights = True

    @classmethod
    def mesh_of(cls, run: Scenario) -> Mesh:
        whole = Mesh.of(run)
        in_node = gcd(max(whole.per_node // whole.tensor, whole.context, whole.expert), whole.shards)
        return Mesh.of(run, in_node) if run.hybrid_shard else whole

    @classmethod
    def precision(cls, run: Scenario) -> dict[str, Any]:
        """Weights are gathered in the compute dtype."""
        return {} if run.autocast == "none" else {"weight_dtype": run.autocast, "adapter_dtype": run.autocast}

    @property
    def raises_trained(self) -> bool:
        return self.run.autocast != "none"

    @cached_property
    def own_itemsize(self) -> int:
        """Of the trained weights as they were loaded."""
        return DTYPE_BYTES[self.run.weight_dtype if self.run.method == "full" else self.run.adapter_dtype]

    @cached_property
    def trained_itemsize(self) -> int:
        return 4 if self.raises_trained else self.own_itemsize

    @cached_property
    def compute_itemsize(self) -> int:
        return self.own_itemsize if self.run.autocast == "none" else 2

    @cached_property
    def reduce_itemsize(self) -> int:
        return DTYPE_BYTES.get(self.run.reduce_dtype, self.compute_itemsize)

    @cached_property
    def frozen_widening(self) -> float:
        """A frozen shard stays as it was loaded, whatever it is gathered in."""
        return self.loaded_itemsize / 2 if self.run.autocast != "none" and not self.run.kbit_upcast else 1

    @cached_property
    def defers_reduction(self) -> bool:
        """With accumulation the Trainer reduces after the last microbatch only."""
        return self.run.grad_accum > 1 and not self.run.sync_each_batch

    def turns(self) -> list[Turn]:
        first, *rest = super().turns()
        return (
            [first, Turn(False, False), *rest] if self.defers_reduction and self.run.grad_accum > 2 else [first, *rest]
        )

    def wrapped(self, model: Weights) -> tuple[tuple[Unit, int], ...]:
        """The root comes last."""
        return *model.blocks, (model.outside, 1)

    def _root_of(self, visits: Pass) -> Unit:
        teacher = self.passes.teacher
        return (teacher.weights if teacher and visits is self.passes.reference else self.weights).outside

    @abstractmethod
    def shard_bytes(self, unit: Unit) -> float: ...

    @abstractmethod
    def gradient_shard_bytes(self, unit: Unit) -> float: ...

    def _gradient_shard(self, unit: Unit) -> Buffer:
        return Buffer(f"gradient shard of the {unit.name}", Part.GRADIENTS, self.gradient_shard_bytes(unit), REDUCING)

    @property
    def _outer_units(self) -> tuple[Unit, ...]:
        return (self.weights.outside,)

    def _reduce_into_shard(self, program: Writer, unit: Unit, turn: Turn, passing: list[Buffer]) -> None:
        """The shard stays, unless it goes to the host or is added to an earlier microbatch's."""
        shard = self._gradient_shard(unit)
        if self.offloads or not (turn.first or self.defers_reduction):
            program.briefly(*passing, shard._replace(part=Part.COMMUNICATION))
        else:
            program.allocate(*passing, shard)
            program.free(*passing)

    def update(self, program: Writer, first: bool) -> None:
        if self.offloads:
            return
        self.optimizer.step(program, self.updated, first)
        for visit in program.each(self.passes.backward):
            if visit.in_block and visit.owns and visit.unit.trained:
                program.free(self._gradient_shard(visit.unit))
        program.free(*(self._gradient_shard(unit) for unit in self._outer_units if unit.trained))

    @cached_property
    def _all_shards(self) -> float:
        return sum(self.shard_bytes(unit) * times for model in self.models for unit, times in self.wrapped(model))

    @cached_property
    def _all_gradient_shards(self) -> float:
        return sum(self.gradient_shard_bytes(unit) * times for unit, times in self.wrapped(self.weights))

    def host_parts(self) -> dict[Part, float]:
        if not self.offloads:
            return {}
        sizes = self._all_shards, self._all_gradient_shards, self.state_bytes.total
        return dict(zip((Part.WEIGHTS, Part.GRADIENTS, Part.OPTIMIZER), sizes, strict=True))

    def _whole_bytes(self, trained_itemsize: int) -> float:
        weights = self.weights
        frozen = weights.total(lambda unit: unit.bytes - unit.trained_bytes)
        return trained_itemsize * weights.trainable + frozen * (
            self.frozen_widening if self.run.quantization == "none" else 1
        )

    def host_loading_bytes(self) -> float:
        return self._whole_bytes(self.own_itemsize) * (1 if self.run.sharded_init else self.mesh.per_node)

    def host_saving_bytes(self) -> float:
        """A full state dict has every weight, frozen ones too. The optimizer's follows once that is written."""
        states = self.state_bytes.total * self.mesh.shards if self.run.saves == "all" else 0
        return max(self._whole_bytes(self.trained_itemsize), states)

    def movement(self) -> Movement:
        run, mesh = self.run, self.mesh
        units = self.passes.depth + 1
        gathered = run.grad_accum * self.passes.through_depth("bytes")
        reduced = self.reduce_itemsize * self.weights.trainable
        forwards = self.forward_passes if self.frozen_models or run.reshard_after_forward else 1
        reductions = 1 if self.defers_reduction else run.grad_accum
        across: Across = "node" if mesh.replicas > 1 else "all"
        hidden: HiddenBehind = "last backward" if self.defers_reduction else "backward"
        collectives = [
            Collective("all-gather", forwards * gathered, forwards * run.grad_accum * units, "forward", across),
            Collective("reduce-scatter", reductions * reduced, reductions * units, hidden, across),
        ]
        if run.reshard_after_forward:
            collectives.append(Collective("all-gather", gathered, run.grad_accum * units, "backward", across))
        if mesh.replicas > 1:
            own_part = reductions * reduced / mesh.shards
            collectives.append(Collective("all-reduce", own_part, reductions * units, hidden, "nodes"))
        if not self.offloads:
            moved = 2 * self.state_bytes.total + 3 * self._all_gradient_shards
            return Movement(collectives, optimizer_bytes=self.optimizer.passes * moved)
        down = reductions * self._all_gradient_shards
        up = run.grad_accum * (1 + run.reshard_after_forward) * self._all_shards
        updates = self.weights.trainable / mesh.shards
        return Movement(collectives, down, up, down + up, 0, updates, self.optimizer.passes == 1)

    def notes(self) -> Iterator[Note]:
        run = self.run
        if self.raises_trained and self.own_itemsize < 4:
            yield warning("fsdp_upcast", "Under FSDP with autocast, accelerate raises the trained weights to fp32.")
        if run.offload == "optimizer":
            wording = "FSDP can't offload the optimizer alone: weights and gradients go to the host with it."
            yield warning("fsdp_offloads_all", wording)
        if run.master_weights and run.autocast == "none":
            yield warning("fsdp_no_masters", "FSDP has no master_weights. Turn autocast on to get fp32 shards.")
        if self.defers_reduction:
            yield remark(
                "whole_gradients",
                "With accumulation FSDP skips the reduction on all but the last microbatch, so every GPU holds the "
                "whole gradient. sync_each_batch avoids that.",
            )
        if run.quantization != "none":
            wording = "FSDP shards 4-bit weights only if bnb_4bit_quant_storage is the weight dtype, as assumed."
            yield remark("quant_storage", wording)
