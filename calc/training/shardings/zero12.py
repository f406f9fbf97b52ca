"""ZeRO stages 1 and 2, after deepspeed/runtime/zero/stage_1_and_2.py: every GPU keeps all the weights."""

from functools import cached_property, lru_cache

from calc.device.program import Buffer, Part, Writer
from calc.training.loading import load_whole
from calc.training.movement import Collective, HiddenBehind, Movement
from calc.training.optimizers import Groups, vector
from calc.training.passes import Visit, one_by_one
from calc.training.shardings.base import Turn
from calc.training.shardings.zero import Zero
from calc.training.weights import Unit, weight_buffer


class Zero2(Zero):
    """Each microbatch's gradients pass through the bucket, and a rank keeps only its partition of them."""

    @cached_property
    def updated(self) -> Groups:
        return (((vector("the partition", self.elements, 4),), 1),)

    @cached_property
    def _partition(self) -> Buffer:
        return Buffer(
            "gradient partition", Part.GRADIENTS, self.itemsize * self.elements, self.side_stream("reduction")
        )

    @cached_property
    def _buckets(self) -> list[Buffer]:
        return [self.bucket] * (1 + self.run.overlap_comm)

    def load(self, program: Writer) -> None:
        for model in self.models:
            load_whole(program, model, self.itemsize, upcasts=False)
        # The trained weights move into one flat tensor: by way of the host, if the card can't hold them twice.
        for unit in program.each(self.weights.units):
            program.free(*_trained_buffers(unit))
        program.allocate(Buffer("flat weights", Part.WEIGHTS, self.weights.trained_bytes))
        clone = Buffer("clone of the partition", Part.TEMPORARY, self.itemsize * self.elements)
        if self.offloads:
            program.briefly(clone)
            program.allocate(
                Buffer("gradient on its way down", Part.COMMUNICATION, self.itemsize * self.weights.largest_trained)
            )
        else:
            program.allocate(clone)
            program.replace(clone, Buffer("master copy of the partition", Part.OPTIMIZER, self.master_bytes))

    def microbatch(self, program: Writer, turn: Turn) -> None:
        self.forward(program, self.passes.forward)
        self.forward(program, self.passes.reference)
        self._backward(program, turn)

    def _backward(self, program: Writer, turn: Turn) -> None:
        self._reduce_during_backward(program, held_before=False)
        if not turn.first and not self.offloads:  # it is added to the first microbatch's
            program.free(self._partition)

    def _reduce_during_backward(self, program: Writer, held_before: bool) -> None:
        """The buckets appear with the first gradient, and the partition with the first reduction."""
        capacity = self.bucket.bytes
        filled, has_buckets, has_partition = 0.0, False, self.offloads
        for visit in one_by_one(self.passes.backward):
            made = visit.stretch.gradient_bytes * visit.owns
            overflows = filled + made > capacity
            # Inside a block the gradients come early. At the head they follow the loss's peak.
            if not visit.in_block:
                program.run(visit.playing())
            if made and not has_buckets:
                program.allocate(*self._buckets)
                has_buckets = True
            copies = self._reduction_copies(visit) if overflows else []
            program.allocate(*copies)
            if visit.in_block:
                program.run(visit.playing())
            program.free(*copies)
            if held_before and made:
                program.run(visit.stretch.gradient_frees)
            if overflows and not has_partition:
                program.allocate(self._partition)
                has_partition = True
            filled = min(made, capacity) if overflows else filled + made
        program.briefly(*self._copies_of(filled / self.itemsize))
        if not has_partition:
            program.allocate(self._partition)
        program.free(*self._buckets * has_buckets)

    def _reduction_copies(self, visit: Visit) -> list[Buffer]:
        return self._copies_of(
            min(max(self.run.reduce_bucket_size, _largest_trained(visit.unit)), self.weights.trainable)
        )

    def _copies_of(self, elements: float) -> list[Buffer]:
        """A bucket is flattened into a copy, which is then converted to the dtype of the reduction."""
        sizes = dict.fromkeys((self.itemsize, self.reduce_itemsize))
        stream = self.side_stream("reduction")
        return [Buffer("bucket being reduced", Part.COMMUNICATION, elements * size, stream) for size in sizes]

    def update(self, program: Writer, first: bool) -> None:
        if self.offloads:
            return
        flat = Buffer("flat gradient partition", Part.TEMPORARY, self.itemsize * self.elements)
        wide = flat._replace(bytes=4 * self.elements)
        program.allocate(flat)
        if wide != flat:
            program.replace(flat, wide)
        program.free(self._partition)
        self.optimizer.step(program, self.updated, first)
        program.free(wide)

    def host_parts(self) -> dict[Part, float]:
        if not self.offloads:
            return {}
        staged = self.itemsize * self.elements
        return {
            Part.WEIGHTS: staged,  # on their way up
            Part.GRADIENTS: 4 * self.elements + staged * (self.run.grad_accum > 1),
            Part.OPTIMIZER: self.master_bytes + self.state_bytes.total,
        }

    @property
    def _reductions(self) -> int:
        return self.run.grad_accum

    @property
    def _reduction_hides_behind(self) -> HiddenBehind:
        return "backward" if self.run.overlap_comm else "nothing"

    def movement(self) -> Movement:
        trainable, reductions = self.weights.trainable, self._reductions
        calls = reductions * (trainable / max(self.in_flight, 1) + 1)
        collectives = [
            Collective(
                "all-reduce", reductions * self.reduce_itemsize * trainable, calls, self._reduction_hides_behind
            ),
            Collective("all-gather", self.itemsize * trainable, 1, "nothing"),
        ]
        if not self.offloads:
            return Movement(collectives, optimizer_bytes=self.optimizer_traffic())
        partition = self.itemsize * self.elements
        accumulated = reductions * partition * (reductions > 1)
        down, up = 4 * self.elements + accumulated, max(partition, accumulated)
        return Movement(collectives, down, up, down + up - partition, cpu_updates=self.elements)


class Zero1(Zero2):
    """Whole gradients build up, and only the last microbatch reduces them."""

    def _backward(self, program: Writer, turn: Turn) -> None:
        if turn.last and self.run.overlap_comm:
            self._reduce_during_backward(program, held_before=not turn.first)
            return
        (head, _), *rest = self.passes.backward
        program.run(head.playing(keeps_gradients=turn.first))
        # Without overlap_comm nothing lets go of the bucket until the reduction.
        program.allocate(*self._buckets * (turn.first or self.run.overlap_comm))
        for visit in program.each(rest):
            program.run(visit.playing(keeps_gradients=turn.first))
        if turn.last:
            self._reduce_afterwards(program)
        program.free(*self._buckets * (turn.last or self.run.overlap_comm))

    def _reduce_afterwards(self, program: Writer) -> None:
        """A gradient that enters the bucket gives up its own memory."""
        moved, is_reducing = 0, False
        for visit in reversed(one_by_one(self.passes.backward)):
            if visit.owns:
                program.run(visit.stretch.gradient_frees)
                moved += visit.stretch.gradient_bytes
            if moved > self.bucket.bytes and not is_reducing:
                self._begin_reducing(program)
                is_reducing = True
        if not is_reducing:
            self._begin_reducing(program)
        if not self.offloads:
            program.free(self._partition._replace(part=Part.COMMUNICATION))
            program.allocate(self._partition)

    def _begin_reducing(self, program: Writer) -> None:
        program.briefly(*self._copies_of(self.in_flight))
        if not self.offloads:  # it counts among the gradients once it is all that is left of them
            program.allocate(self._partition._replace(part=Part.COMMUNICATION))

    @property
    def _reductions(self) -> int:
        return 1

    @property
    def _reduction_hides_behind(self) -> HiddenBehind:
        return "nothing"


@lru_cache(maxsize=512)
def _trained_buffers(unit: Unit) -> tuple[Buffer, ...]:
    return tuple(weight_buffer(tensor, "none") for tensor in unit.trained)


@lru_cache(maxsize=512)
def _largest_trained(unit: Unit) -> int:
    return max((tensor.elements for tensor in unit.trained), default=0)
