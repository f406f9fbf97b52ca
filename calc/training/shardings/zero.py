"""What DeepSpeed's ZeRO stages share, after deepspeed/runtime/zero in DeepSpeed 0.20."""

from collections.abc import Iterator
from functools import cached_property

from calc.device.program import MAIN_STREAM, Buffer, Part
from calc.job.optimizers import FUSED_ADAMW, Optimizer
from calc.job.shardings import Zero
from calc.results.notes import Note, remark, warning
from calc.training.shardings.base import Wrapper
from calc.units import DTYPE_BYTES


class ZeroWrapper(Wrapper):
    sharding: Zero

    @cached_property
    def itemsize(self) -> int:
        return 4 if self.precision.weight_dtype == "fp32" and not self.precision.has_autocast else 2

    @cached_property
    def reduce_itemsize(self) -> int:
        # Under Ulysses the engine reduces in seq_parallel_communication_data_type, which is fp32 by default.
        usual = 4 if self.mesh.context > 1 else self.itemsize
        return DTYPE_BYTES.get(self.sharding.reduce_dtype, usual)

    @cached_property
    def elements(self) -> int:
        """That this rank updates."""
        return -(-self.weights.trainable // self.mesh.shards)

    @cached_property
    def in_flight(self) -> int:
        """The elements that one reduction takes. A tensor larger than the bucket goes alone."""
        return min(max(self.sharding.reduce_bucket_size, self.weights.largest_trained), self.weights.trainable)

    @property
    def bucket(self) -> Buffer:
        return Buffer("reduce bucket", Part.COMMUNICATION, self.sharding.reduce_bucket_size * self.itemsize)

    def side_stream(self, name: str) -> str:
        return name if self.sharding.overlap_comm else MAIN_STREAM

    @property
    def optimizer(self) -> Optimizer:
        return FUSED_ADAMW if self.offloads else super().optimizer

    @property
    def master_bytes(self) -> float:
        return 4 * self.elements

    def host_loading_bytes(self) -> float:
        widening = self.loaded_itemsize / self.itemsize if not self.precision.is_quantized else 1
        return self.mesh.per_node * self.weights.bytes * widening

    def host_saving_bytes(self) -> float:
        """The first rank takes the trained weights whole. Each rank writes its own optimizer states."""
        return self.weights.trained_bytes

    def optimizer_traffic(self) -> float:
        return self.optimizer.passes * (2 * self.state_bytes.counted + 12 * self.elements) + 16 * self.elements

    def notes(self) -> Iterator[Note]:
        if self.itemsize == 2 and self.precision.weight_dtype == "fp32":
            wording = "DeepSpeed holds the model in 16 bits with fp32 master weights, and uses no autocast."
            yield remark("deepspeed_precision", wording)
        asked = self.setup.optimizer
        if self.offloads and (not asked.is_torch_adamw or asked.state_dtype == "bf16"):
            yield warning(
                "cpu_adamw",
                "With offload, DeepSpeed swaps in its CPU AdamW, whose states are 32-bit: {asked} states are not kept.",
                asked="16-bit" if asked.is_torch_adamw else asked.optim,
            )
        elif self.optimizer.needs_matrices:
            wording = "ZeRO flattens the weights, so {name} sees no matrices and saves less."
            yield warning("flattened", wording, name=asked.optim)
        if self.sharding.offload == "all" and not self.sharding.offloads_weights:
            wording = "Only zero3 offloads parameters. zero{stage} offloads the optimizer alone."
            yield warning("only_zero3_offloads", wording, stage=self.sharding.zero_stage)
