"""FSDP2, after torch/distributed/fsdp/_fully_shard: each parameter is sharded along its first dimension."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from calc.device.program import Buffer, Part, Routine, Writer, routine
from calc.profiles.profile import Parameter
from calc.results.notes import Note, refusal, remark, warning
from calc.scenario import Scenario
from calc.training.optimizers import OPTIMIZERS, Group, Groups
from calc.training.passes import Pass, Visit
from calc.training.shardings.base import Turn
from calc.training.shardings.fsdp import GATHERING, REDUCING, Fsdp
from calc.training.weights import Unit, Weights, stored_bytes

_NOTICEABLE_PADDING = 1.05


class _Wrapped(NamedTuple):
    """One unit's buffers."""

    loading: Routine
    shards: tuple[Buffer, ...]
    updated: Group
    copy_in: Buffer  # this rank's shard, in the compute dtype
    arriving: Buffer  # all the shards, flat
    gathered: tuple[Buffer, ...]  # copied out of that
    gradient_elements: int  # padded to divide among the ranks


@lru_cache(maxsize=1024)
def _wrap(unit: Unit, ways: int, expert_ways: int, trained_itemsize: int, frozen_widening: float) -> _Wrapped:
    loading, shards, updated, gathered, reduced = [], [], [], [], 0
    for tensor in unit.tensors:
        own_ways = expert_ways if tensor.role == "experts" else ways
        share = _share(tensor, own_ways)
        traced = stored_bytes(tensor, unit.quantization)
        kept = traced * (1 if tensor.state == "quantized" else frozen_widening)
        if tensor.state == "trained":
            kept = tensor.elements * trained_itemsize
            rows = tensor.shape[:1] and (round(tensor.shape[0] * share),)
            updated.append(tensor._replace(shape=(*rows, *tensor.shape[1:]), itemsize=trained_itemsize))
            reduced += own_ways * updated[-1].elements
        whole, shard = (
            Buffer(tensor.name, Part.TEMPORARY, kept),
            Buffer(f"shard of {tensor.name}", Part.WEIGHTS, kept * share),
        )
        loading += [(whole, 1), (shard, 1), (whole, -1)]
        shards.append(shard)
        gathered.append(Buffer(f"gathered {tensor.name}", Part.COMMUNICATION, traced * share * own_ways))
    flat = sum(buffer.bytes for buffer in gathered) if ways > 1 else 0  # one rank copies straight from its shard
    return _Wrapped(
        routine(tuple(loading)),
        tuple(shards),
        tuple(updated),
        Buffer(f"all-gather input of the {unit.name}", Part.COMMUNICATION, flat / ways, GATHERING),
        Buffer(f"all-gather output of the {unit.name}", Part.COMMUNICATION, flat, GATHERING),
        tuple(gathered),
        reduced,
    )


def _share(tensor: Parameter, ways: int) -> float:
    """Of the fullest rank. Rows that don't divide are padded; packed 4-bit weights are one long column."""
    rows = tensor.elements if tensor.state == "quantized" or not tensor.shape else tensor.shape[0]
    return -(-rows // ways) / max(rows, 1)


class Fsdp2(Fsdp):
    fields = (*Fsdp.fields, "shard_embeddings")

    @classmethod
    def refusals(cls, run: Scenario) -> Iterator[Note]:
        if OPTIMIZERS[run.optimizer].bitsandbytes:
            wording = "bitsandbytes' {name} can't update FSDP2's sharded tensors. Use another optimizer, or ZeRO."
            yield refusal("sharded_bitsandbytes", wording, name=run.optimizer)

    @property
    def raises_trained(self) -> bool:
        """accelerate leaves the adapters of a 4-bit model as they are (utils/fsdp_utils.py)."""
        return self.run.autocast != "none" and self.run.quantization == "none"

    @cached_property
    def _could_split_root(self) -> bool:
        return bool(self.weights.head.tensors) and self.passes.depth > 0

    @cached_property
    def _splits_root(self) -> bool:
        """Otherwise the embedding and the head make up the root, which stays gathered through the step."""
        return self.run.shard_embeddings and self._could_split_root

    def wrapped(self, model: Weights) -> tuple[tuple[Unit, int], ...]:
        return model.units if self._splits_root else super().wrapped(model)

    @property
    def _outer_units(self) -> tuple[Unit, ...]:
        return (self.weights.embeddings, self.weights.head) if self._splits_root else super()._outer_units

    @cached_property
    def _expert_ways(self) -> int:
        """Experts that are shared out are not split by tensor, so they are sharded over those ranks too."""
        mesh = self.mesh
        return max(mesh.shards * mesh.tensor // mesh.expert, 1) if mesh.expert > 1 else mesh.shards

    @property
    def layout(self) -> tuple[Any, ...]:
        return *super().layout, self._expert_ways

    def _of(self, unit: Unit) -> _Wrapped:
        return _wrap(unit, self.mesh.shards, self._expert_ways, self.trained_itemsize, self.frozen_widening)

    def shard_bytes(self, unit: Unit) -> float:
        return sum(shard.bytes for shard in self._of(unit).shards)

    def gradient_shard_bytes(self, unit: Unit) -> float:
        return sum(tensor.elements for tensor in self._of(unit).updated) * self.trained_itemsize

    @cached_property
    def updated(self) -> Groups:
        return tuple((self._of(unit).updated, times) for unit, times in self.wrapped(self.weights))

    def load(self, program: Writer) -> None:
        for model in self.models:
            for unit in program.each(self.wrapped(model)):
                program.allocate(*unit.scales)
                program.run(self._of(unit).loading)
                if self.offloads:
                    program.free(*self._of(unit).shards)

    def _has_own_unit(self, visit: Visit) -> bool:
        """Otherwise the root's weights serve."""
        return visit.in_block or self._splits_root

    def _all_gather(self, program: Writer, unit: Unit) -> None:
        buffers = self._of(unit)
        program.allocate(buffers.copy_in, buffers.arriving)
        program.free(buffers.copy_in)

    def _forward(self, program: Writer, visits: Pass, keeps: bool) -> list[Unit]:
        """Gives the units that are gathered still. A flat buffer lives on until the next unit's has arrived."""
        kept: list[Unit] = []
        previous: list[Buffer] = []

        def unshard(unit: Unit) -> None:
            self._all_gather(program, unit)
            program.free(*previous)
            program.allocate(*self._of(unit).gathered)
            previous[:] = [self._of(unit).arriving]

        if not self._splits_root:
            kept.append(self._root_of(visits))
            unshard(kept[0])
        for visit in program.each(visits):
            if not self._has_own_unit(visit) or visit.unit in kept:
                program.run(visit.playing())
                continue
            unshard(visit.unit)
            program.run(visit.playing())
            if not (visit.at_head or (keeps and visit.owns)):
                program.free(*self._of(visit.unit).gathered)
            elif not visit.in_block:
                kept.append(visit.unit)
        program.free(*previous)
        return kept

    def forward(self, program: Writer, visits: Pass) -> None:
        for unit in self._forward(program, visits, keeps=False) if visits else ():
            program.free(*self._of(unit).gathered)

    def microbatch(self, program: Writer, turn: Turn) -> None:
        kept = self._forward(program, self.passes.forward, keeps=not self.run.reshard_after_forward)
        self.forward(program, self.passes.reference)
        self._backward(program, turn, kept)

    def _backward(self, program: Writer, turn: Turn, kept: list[Unit]) -> None:
        """`kept` are the units outside the blocks that are gathered."""
        unfinished: list[Visit] = []  # of the root or the embeddings, whose backward ends last
        reducing: list[Buffer] = []
        if not self._splits_root:
            self._prefetch(program, self.passes.backward[0][0])
        for visit in program.each(self.passes.backward):
            self._pre_backward(program, visit, kept)
            program.run(visit.playing(self._holds_new_gradients(turn)))
            if visit.in_block:
                self._post_backward(program, visit.unit, [visit], turn, reducing)
            elif visit.at_head and self._splits_root:  # the head's backward starts after the loss's
                self._prefetch(program, visit)
                self._post_backward(program, visit.unit, [visit], turn, reducing)
                kept.remove(visit.unit)
            else:
                unfinished.append(visit)
        for unit in kept:
            self._post_backward(program, unit, unfinished, turn, reducing)
        program.free(*reducing)

    def _pre_backward(self, program: Writer, visit: Visit, kept: list[Unit]) -> None:
        if visit.in_block and self.run.reshard_after_forward:
            self._copy_out(program, visit.unit)
            self._prefetch(program, visit)
        elif self._has_own_unit(visit) and not (visit.owns if visit.in_block else visit.unit in kept):
            self._all_gather(program, visit.unit)
            self._copy_out(program, visit.unit)
            if not visit.in_block:
                kept.append(visit.unit)

    def _prefetch(self, program: Writer, visit: Visit) -> None:
        if self.run.reshard_after_forward and visit.upcoming:
            self._all_gather(program, visit.upcoming)

    def _copy_out(self, program: Writer, unit: Unit) -> None:
        program.allocate(*self._of(unit).gathered)
        program.free(self._of(unit).arriving)

    @property
    def _accumulates_wider(self) -> bool:
        return self.defers_reduction and self.reduce_itemsize > self.compute_itemsize

    def _holds_new_gradients(self, turn: Turn) -> bool:
        """Otherwise autograd adds them to those of the earlier microbatches."""
        return turn.first or not self.defers_reduction or self._accumulates_wider

    def _post_backward(
        self, program: Writer, unit: Unit, visits: list[Visit], turn: Turn, reducing: list[Buffer]
    ) -> None:
        """`reducing` holds the last reduction's input, which goes just before the next is made."""
        program.free(*self._of(unit).gathered)
        if not unit.trained or not all(visit.owns for visit in visits):
            return
        wider = [Buffer(f"accumulated gradient of {t.name}", Part.GRADIENTS, 4 * t.elements) for t in unit.trained]
        if self._accumulates_wider:
            program.allocate(*wider * turn.first)
            for visit in visits:
                program.run(visit.stretch.gradient_frees)
        if self.defers_reduction and not turn.last:
            return

        size = self._of(unit).gradient_elements * self.reduce_itemsize
        program.free(*reducing)
        reducing[:] = [Buffer(f"reduce-scatter input of the {unit.name}", Part.COMMUNICATION, size)]
        program.allocate(*reducing)
        if self._accumulates_wider:
            program.free(*wider)
        else:
            for visit in visits:
                program.run(visit.stretch.gradient_frees)
        output = Buffer("reduce-scatter output", Part.COMMUNICATION, size / self.mesh.shards, REDUCING)
        cast = [output] if self.reduce_itemsize != self.trained_itemsize else []
        self._reduce_into_shard(program, unit, turn, cast)

    def save(self, program: Writer) -> None:
        """Each tensor is gathered in turn, and moved to the host."""
        program.briefly(Buffer("tensor gathered for saving", Part.COMMUNICATION, 4 * self.weights.largest_elements))

    def notes(self) -> Iterator[Note]:
        yield from super().notes()
        if self._could_split_root and not self.run.shard_embeddings:
            yield remark(
                "root_unit",
                "This allows for the embedding and the head staying gathered, as when only the blocks are wrapped. "
                "accelerate 1.16 shards them apart, which takes less: there, turn shard_embeddings on.",
            )
        padded = self.weights.total(lambda unit: sum(buffer.bytes for buffer in self._of(unit).gathered))
        if (growth := padded / self.weights.bytes) > _NOTICEABLE_PADDING:
            yield warning(
                "padded_shards",
                "FSDP2 pads each tensor's first dimension to divide among {shards:,} GPUs, which makes the weights "
                "{growth:.1f} times as large. Stacked experts have few rows: hybrid_shard or zero3 avoids it.",
                shards=self.mesh.shards,
                growth=growth,
            )
