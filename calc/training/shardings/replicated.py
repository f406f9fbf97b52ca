"""One GPU, and DDP: every GPU has the whole model, and offload keeps the chosen optimizer and dtypes."""

from collections.abc import Iterator
from functools import cached_property, lru_cache

from calc.device.program import Buffer, Part, Writer
from calc.job.shardings import Ddp
from calc.results.notes import Bound, Note, doubt, remark, warning
from calc.training.loading import load_whole
from calc.training.movement import Collective, Movement
from calc.training.optimizer_step import Group, Groups, write_step
from calc.training.shardings.base import Microbatch, Wrapper
from calc.training.weights import Unit, Weights
from calc.units import MIB

_DDP_BUCKET_BYTES = 25 * MIB  # torch/nn/parallel/distributed.py


class UnshardedWrapper(Wrapper):
    @cached_property
    def master_bytes(self) -> float:
        is_narrow = self.weights.trained_bytes < 4 * self.weights.trainable
        return 4 * self.weights.trainable if self.precision.master_weights and is_narrow else 0

    @cached_property
    def _streams_blocks(self) -> bool:
        return self.sharding.offload == "all" and self.passes.depth > 0

    @cached_property
    def updated(self) -> Groups:
        return tuple(
            (_in_fp32(unit) if self.master_bytes else unit.trained, times) for unit, times in self.weights.units
        )

    def load(self, program: Writer) -> None:
        for model in self.models:
            quantized = model.embeddings.quantization != "none"
            resident = Weights(model.embeddings, model.head, (), ()) if self._streams_blocks else model
            load_whole(program, resident, self.loaded_itemsize, upcasts=quantized and self.precision.kbit_upcast)
        if self._streams_blocks:  # one is running, and one arriving
            sizes = sorted(
                unit.bytes + unit.scale_bytes for unit, times in self.weights.blocks for _ in range(min(times, 2))
            )
            program.allocate(*[Buffer("streamed block", Part.WEIGHTS, sizes[-1])] * min(len(sizes), 2))
        if self.master_bytes and not self.offloads:
            for unit in program.each(self.weights.units):
                program.allocate(*_fp32_copies(unit, "master copy", Part.OPTIMIZER))

    def microbatch(self, program: Writer, microbatch: Microbatch) -> None:
        self.forward(program, self.passes.forward)
        self.forward(program, self.passes.reference)
        self._backward(program, microbatch)

    def _backward(self, program: Writer, microbatch: Microbatch) -> None:
        # Offloaded, a gradient goes down as soon as it is whole. A shared block's is whole only after its last use.
        shared = [call.unit.trained_bytes for call, _ in self.passes.backward if not call.owns and self.offloads]
        waiting = [Buffer("gradient of a shared block", Part.GRADIENTS, max(shared))] if shared else []
        program.allocate(*waiting)
        for call in program.each(self.passes.backward):
            program.run(call.template(keeps_gradients=microbatch.first and not self.offloads))
        program.free(*waiting)

    def update(self, program: Writer, first: bool) -> None:
        if self.offloads:
            return
        with_masters = self.weights.units if self.master_bytes else ()
        for unit in program.each(with_masters):
            program.allocate(*_fp32_copies(unit, "fp32 gradient", Part.TEMPORARY))
        # A split embedding's gradient is whole, unless a tied head's joined it, and the step cuts its part out.
        is_whole = self.mesh.tensor > 1 and self.weights.head.tensors
        split = [tensor for tensor in self.weights.embeddings.trained if tensor.role == "embedding" and is_whole]
        parts = [Buffer(f"part of the gradient of {t.name}", Part.TEMPORARY, t.elements * t.itemsize) for t in split]
        program.allocate(*parts)
        write_step(program, self.optimizer, self.updated, first)
        program.free(*parts)
        for unit in program.each(with_masters):
            program.free(*_fp32_copies(unit, "fp32 gradient", Part.TEMPORARY))
        self._zero_grad(program)

    def _zero_grad(self, program: Writer) -> None:
        for call in program.each(self.passes.backward):
            if call.owns:
                program.run(call.templates.gradient_frees)

    def host_parts(self) -> dict[Part, float]:
        if not self.offloads:
            return {}
        updated = self.master_bytes or self.weights.trained_bytes
        weights = sum(model.bytes for model in self.models) + self.master_bytes if self._streams_blocks else updated
        return {Part.WEIGHTS: weights, Part.GRADIENTS: updated, Part.OPTIMIZER: self.state_bytes.total}

    def host_loading_bytes(self) -> float:
        one_at_a_time = self.sharding.sharded_init or self.precision.is_quantized
        each = 4 * self.weights.largest_elements if one_at_a_time else sum(model.bytes for model in self.models)
        return self.mesh.per_node * each

    def movement(self) -> Movement:
        gradients, masters = self.weights.trained_bytes, self.master_bytes
        if not self.offloads:
            states = self.state_bytes.total + (masters or gradients)
            return Movement(optimizer_bytes=self.optimizer.passes * (2 * states + gradients) + 2 * masters)
        down = self.setup.grad_accum * gradients
        movement = Movement([], down, gradients, down, 0, self.weights.trainable, self.optimizer.passes == 1)
        if self._streams_blocks:
            blocks = sum((unit.bytes + unit.scale_bytes) * times for unit, times in self.weights.blocks)
            streamed = self.setup.grad_accum * (self.forward_passes + 1) * blocks
            movement.to_gpu = streamed + self.weights.outside.trained_bytes
            movement.overlapped += streamed
        return movement

    def notes(self) -> Iterator[Note]:
        if self.mesh.replicas > 1 and not self.sharding.exchanges_gradients:
            wording = "With sharding none, the {gpus} GPUs never exchange gradients. Use ddp for one run."
            yield warning("no_gradient_exchange", wording, gpus=self.mesh.gpus)
        if self.precision.master_weights and not self.master_bytes:
            yield remark("idle_masters", "The trained weights are fp32 already, so master_weights adds nothing.")
        if self._streams_blocks:
            wording = "Offloaded blocks are streamed two at a time; the embeddings and the head stay on the GPU."
            yield remark("streamed_blocks", wording)

    def doubts(self) -> Iterator[Note]:
        if self.sharding.offload == "all" and self.precision.is_quantized:
            yield doubt(
                "streamed_quantized",
                ("whether your tool streams quantised weights",),
                Bound(more_bytes=self.weights.bytes),
                "bitsandbytes does not stream quantised weights from the host; these figures assume a tool that does.",
            )


class DdpWrapper(UnshardedWrapper):
    """torch/csrc/distributed/c10d/reducer.cpp. The buckets are a second, permanent copy of the gradients."""

    sharding: Ddp

    @property
    def _uses_views(self) -> bool:
        return self.sharding.gradient_as_bucket_view and not self.offloads

    def load(self, program: Writer) -> None:
        super().load(program)
        part = Part.GRADIENTS if self._uses_views else Part.COMMUNICATION
        program.allocate(Buffer("gradient buckets", part, self.weights.trained_bytes))

    def _backward(self, program: Writer, microbatch: Microbatch) -> None:
        """A gradient becomes a view of its bucket only when it is reduced. Until then it has memory of its own."""
        if not (self._uses_views and microbatch.last):
            super()._backward(program, microbatch)
            return
        for call in program.each(self.passes.backward):
            program.run(call.template())
            if call.owns and not microbatch.first:
                program.run(call.templates.gradient_frees)

    @property
    def _middle_microbatch_differs(self) -> bool:
        return self._uses_views

    def _zero_grad(self, program: Writer) -> None:
        if not self._uses_views:
            super()._zero_grad(program)

    def movement(self) -> Movement:
        movement, gradients = super().movement(), self.weights.trained_bytes
        buckets = min(gradients / _DDP_BUCKET_BYTES + 1, self.weights.total(lambda unit: len(unit.trained)))
        movement.collectives.append(Collective("all-reduce", gradients, buckets, "last backward"))
        return movement

    def notes(self) -> Iterator[Note]:
        yield from super().notes()
        if self._uses_views and self.setup.grad_accum > 1:
            wording = (
                "With accumulation, gradient_as_bucket_view saves nothing: only the last microbatch uses the views."
            )
            yield remark("idle_bucket_views", wording)


@lru_cache(maxsize=512)
def _in_fp32(unit: Unit) -> Group:
    return tuple(tensor._replace(itemsize=4) for tensor in unit.trained)


def _fp32_copies(unit: Unit, name: str, part: Part) -> list[Buffer]:
    return [Buffer(f"{name} of {tensor.name}", part, 4 * tensor.elements) for tensor in unit.trained]
