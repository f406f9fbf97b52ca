"""FSDP2 under torch's pipelining, as torchtitan runs it: a stage keeps its weights and gradients whole for the step."""

from typing import Any

from calc.device.program import Buffer, Part, Writer
from calc.training.movement import Collective, Movement
from calc.training.shardings.base import Turn
from calc.training.shardings.fsdp2 import Fsdp2
from calc.training.stages import RankPasses
from calc.training.weights import Unit


class StagedFsdp2(Fsdp2):
    passes: RankPasses
    is_staged = True
    _splits_root = False

    @property
    def layout(self) -> tuple[Any, ...]:
        return *super().layout, self.run.grad_accum

    def turns(self) -> list[Turn]:
        return [Turn(True, True)]

    def _sums(self, unit: Unit) -> list[Buffer]:
        name = "accumulated gradient of "
        return [Buffer(name + own.name, Part.GRADIENTS, self.reduce_itemsize * own.elements) for own in unit.trained]

    def microbatch(self, program: Writer, turn: Turn) -> None:
        units = self.wrapped(self.weights)
        for unit in program.each(units):
            self._all_gather(program, unit)
            self._copy_out(program, unit)
            program.allocate(*self._sums(unit))
        self.passes.play(program, self.run.grad_accum)
        for unit in program.each(units):
            size = self._of(unit).gradient_elements * self.reduce_itemsize
            reducing = Buffer(f"reduce-scatter input of the {unit.name}", Part.COMMUNICATION, size)
            program.free(*self._of(unit).gathered)
            program.allocate(reducing)
            program.free(*self._sums(unit))
            if unit.trained:
                self._reduce_into_shard(program, unit, turn, [])
            program.free(reducing)

    def movement(self) -> Movement:
        movement, calls = super().movement(), self.passes.depth + 1
        movement.collectives = [
            Collective("all-gather", self.weights.bytes, calls, "first forward"),
            Collective("reduce-scatter", self.reduce_itemsize * self.weights.trainable, calls, "nothing"),
        ]
        return movement
