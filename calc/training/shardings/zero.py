"""What DeepSpeed's ZeRO stages share, after deepspeed/runtime/zero in DeepSpeed 0.20."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

from calc.device.program import MAIN_STREAM, Buffer, Part
from calc.results.notes import Note, remark, warning
from calc.scenario import Scenario
from calc.training.optimizers import FUSED_ADAMW, Optimizer
from calc.training.shardings.base import Sharding
from calc.units import DTYPE_BYTES

_ADAMW = ("adamw_torch", "adamw_torch_fused")


class Zero(Sharding):
    fields: ClassVar[tuple[str, ...]] = ("reduce_dtype", "reduce_bucket_size", "overlap_comm")
    library = "deepspeed"
    pins_host_memory = True

    @classmethod
    def precision(cls, run: Scenario) -> dict[str, Any]:
        """DeepSpeed casts the whole model, and runs it without autocast."""
        dtype = run.weight_dtype if run.autocast == "none" else run.autocast
        return {"weight_dtype": dtype, "adapter_dtype": dtype, "autocast": "none", "kbit_upcast": False}

    @cached_property
    def itemsize(self) -> int:
        return 4 if self.run.weight_dtype == "fp32" and self.run.autocast == "none" else 2

    @cached_property
    def reduce_itemsize(self) -> int:
        return DTYPE_BYTES.get(self.run.reduce_dtype, self.itemsize)

    @cached_property
    def elements(self) -> int:
        """That this rank updates."""
        return -(-self.weights.trainable // self.mesh.shards)

    @cached_property
    def in_flight(self) -> int:
        """The elements that one reduction takes. A tensor larger than the bucket goes alone."""
        return min(max(self.run.reduce_bucket_size, self.weights.largest_trained), self.weights.trainable)

    @property
    def bucket(self) -> Buffer:
        return Buffer("reduce bucket", Part.COMMUNICATION, self.run.reduce_bucket_size * self.itemsize)

    def side_stream(self, name: str) -> str:
        return name if self.run.overlap_comm else MAIN_STREAM

    @property
    def optimizer(self) -> Optimizer:
        return FUSED_ADAMW if self.offloads else super().optimizer

    @property
    def master_bytes(self) -> float:
        return 4 * self.elements

    def host_loading_bytes(self) -> float:
        widening = self.loaded_itemsize / self.itemsize if self.run.quantization == "none" else 1
        return self.mesh.per_node * self.weights.bytes * widening

    def host_saving_bytes(self) -> float:
        """The first rank takes the trained weights whole. Each rank writes its own optimizer states."""
        return self.weights.trained_bytes

    def optimizer_traffic(self) -> float:
        return self.optimizer.passes * (2 * self.state_bytes.counted + 12 * self.elements) + 16 * self.elements

    def notes(self) -> Iterator[Note]:
        run = self.run
        if self.itemsize == 2 and run.weight_dtype == "fp32":
            wording = "DeepSpeed holds the model in 16 bits with fp32 master weights, and uses no autocast."
            yield remark("deepspeed_precision", wording)
        if self.offloads and (run.optimizer not in _ADAMW or run.optimizer_state_dtype == "bf16"):
            yield warning(
                "cpu_adamw",
                "With offload, DeepSpeed swaps in its CPU AdamW, whose states are 32-bit: {asked} states are not kept.",
                asked=run.optimizer if run.optimizer not in _ADAMW else "16-bit",
            )
        elif self.optimizer.needs_matrices:
            yield warning(
                "flattened", "ZeRO flattens the weights, so {name} sees no matrices and saves less.", name=run.optimizer
            )
        if run.offload == "all" and not self.shards_weights:
            wording = "Only zero3 offloads parameters. {name} offloads the optimizer alone."
            yield warning("only_zero3_offloads", wording, name=run.sharding)
