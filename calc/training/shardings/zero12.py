"""ZeRO stages 1 and 2, after deepspeed/runtime/zero/stage_1_and_2.py: every GPU keeps all the weights."""

from functools import cached_property, lru_cache

from calc.device.program import Buffer, Part, Writer
from calc.training.loading import load_whole
from calc.training.movement import Collective, HiddenBehind, Movement
from calc.training.optimizer_step import Groups, vector, write_step
from calc.training.passes import ModuleCall, one_by_one
from calc.training.shardings.base import Microbatch
from calc.training.shardings.zero import ZeroWrapper
from calc.training.weights import Unit, weight_buffer


class Zero2Wrapper(ZeroWrapper):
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
        return [self.bucket, self.bucket] if self.sharding.overlap_comm else [self.bucket]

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

    def microbatch(self, program: Writer, microbatch: Microbatch) -> None:
        self.forward(program, self.passes.forward)
        self.forward(program, self.passes.reference)
        self._backward(program, microbatch)

    def _backward(self, program: Writer, microbatch: Microbatch) -> None:
        self._reduce_during_backward(program, held_before=False)
        if not microbatch.first and not self.offloads:  # it is added to the first microbatch's
            program.free(self._partition)

    def _reduce_during_backward(self, program: Writer, held_before: bool) -> None:
        """The buckets appear with the first gradient, and the partition with the first reduction."""
        capacity = self.bucket.bytes
        filled, has_buckets, has_partition = 0.0, False, self.offloads
        for call in one_by_one(self.passes.backward):
            made = call.templates.gradient_bytes if call.owns else 0
            overflows = filled + made > capacity
            # Inside a block the gradients come early. At the head they follow the loss's peak.
            if not call.in_block:
                program.run(call.template())
            if made and not has_buckets:
                program.allocate(*self._buckets)
                has_buckets = True
            copies = self._reduction_copies(call) if overflows else []
            program.allocate(*copies)
            if call.in_block:
                program.run(call.template())
            program.free(*copies)
            if held_before and made:
                program.run(call.templates.gradient_frees)
            if overflows and not has_partition:
                program.allocate(self._partition)
                has_partition = True
            filled = min(made, capacity) if overflows else filled + made
        program.briefly(*self._copies_of(filled / self.itemsize))
        if not has_partition:
            program.allocate(self._partition)
        if has_buckets:
            program.free(*self._buckets)

    def _reduction_copies(self, call: ModuleCall) -> list[Buffer]:
        return self._copies_of(
            min(max(self.sharding.reduce_bucket_size, call.unit.largest_trained), self.weights.trainable)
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
        write_step(program, self.optimizer, self.updated, first)
        program.free(wide)

    def host_parts(self) -> dict[Part, float]:
        if not self.offloads:
            return {}
        staged = self.itemsize * self.elements
        accumulated = staged if self.setup.grad_accum > 1 else 0
        return {
            Part.WEIGHTS: staged,  # on their way up
            Part.GRADIENTS: 4 * self.elements + accumulated,
            Part.OPTIMIZER: self.master_bytes + self.state_bytes.total,
        }

    @property
    def _reductions(self) -> int:
        return self.setup.grad_accum

    @property
    def _reduction_hides_behind(self) -> HiddenBehind:
        return "backward" if self.sharding.overlap_comm else "nothing"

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
        accumulated = reductions * partition if reductions > 1 else 0
        down, up = 4 * self.elements + accumulated, max(partition, accumulated)
        return Movement(collectives, down, up, down + up - partition, cpu_updates=self.elements)


class Zero1Wrapper(Zero2Wrapper):
    """Whole gradients build up, and only the last microbatch reduces them."""

    def _backward(self, program: Writer, microbatch: Microbatch) -> None:
        if microbatch.last and self.sharding.overlap_comm:
            self._reduce_during_backward(program, held_before=not microbatch.first)
            return
        (head, _), *rest = self.passes.backward
        program.run(head.template(keeps_gradients=microbatch.first))
        # Without overlap_comm nothing lets go of the bucket until the reduction.
        if microbatch.first or self.sharding.overlap_comm:
            program.allocate(*self._buckets)
        for call in program.each(rest):
            program.run(call.template(keeps_gradients=microbatch.first))
        if microbatch.last:
            self._reduce_afterwards(program)
        if microbatch.last or self.sharding.overlap_comm:
            program.free(*self._buckets)

    def _reduce_afterwards(self, program: Writer) -> None:
        """A gradient that enters the bucket gives up its own memory."""
        moved, is_reducing = 0, False
        for call in reversed(one_by_one(self.passes.backward)):
            if call.owns:
                program.run(call.templates.gradient_frees)
                moved += call.templates.gradient_bytes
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
