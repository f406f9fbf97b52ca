"""The ways in which GPUs share a run: each one's options, and what it can do.

Code asks a sharding for a capability and never compares its name. `training/shardings` writes each one's allocations.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd
from typing import Any, ClassVar, Literal

from calc.job.mesh import Mesh
from calc.job.optimizers import Optimizer
from calc.job.options import Options, Precision, option_names
from calc.results.notes import Note, refusal
from calc.scenario import Scenario


@dataclass(frozen=True)
class Sharding(Options):
    offload: str
    sharded_init: bool

    defaults: ClassVar[dict[str, Any]] = {}  # of its options, where they differ from the scenario's
    library: ClassVar[Literal["torch", "deepspeed", "fsdp", "megatron"]] = "torch"
    zero_stage: ClassVar[int] = 0  # DeepSpeed's, or 0 for another library
    fsdp_version: ClassVar[int] = 0  # 0 for another library
    exchanges_gradients: ClassVar[bool] = True
    shards_optimizer: ClassVar[bool] = False
    shards_gradients: ClassVar[bool] = False
    shards_weights: ClassVar[bool] = False
    offloads_optimizer_alone: ClassVar[bool] = True
    offloads_weights: ClassVar[bool] = True
    pins_host_memory: ClassVar[bool] = False  # for the weights and gradients that it offloads
    casts_whole_model: ClassVar[bool] = False  # It casts every weight to the compute dtype, and uses no autocast.
    plays_pipeline: ClassVar[bool] = False  # It runs a pipeline's schedule, even one of a single stage.
    saves_linear_inputs: ClassVar[bool] = False  # Its linear layers save their input even for a frozen weight.

    @classmethod
    def special_fields(cls) -> tuple[str, ...]:
        """The scenario fields that it reads, among those that only some shardings read."""
        return tuple(name for name in option_names(cls) if name not in option_names(Sharding))

    @property
    def offloads(self) -> bool:
        return self.offload != "none"

    def mesh_of(self, run: Scenario) -> Mesh:
        return Mesh.of(run) if self.shards_optimizer else Mesh.of(run, shards=1)

    def traced_precision(self, precision: Precision) -> Precision:
        """The dtypes that the model's own code sees, once this library has wrapped it."""
        if not self.casts_whole_model:
            return precision
        dtype = precision.autocast if precision.has_autocast else precision.weight_dtype
        return replace(precision, weight_dtype=dtype, adapter_dtype=dtype, autocast="none", kbit_upcast=False)

    def refusals(self, precision: Precision, optimizer: Optimizer) -> Iterator[Note]:
        """Why the real run would stop, whatever the memory."""
        return iter(())


@dataclass(frozen=True)
class Replicated(Sharding):
    """Every GPU has the whole model."""

    def refusals(self, precision: Precision, optimizer: Optimizer) -> Iterator[Note]:
        # torch's GradScaler unscales neither fp16 nor bf16 gradients.
        if precision.autocast == "fp16" and precision.trained_dtype != "fp32" and not precision.master_weights:
            field = "adapter_dtype" if precision.has_adapters else "weight_dtype"
            yield refusal(
                "fp16_scaler",
                "The Trainer refuses to train {dtype} weights under fp16 autocast: its scaler needs fp32 gradients. "
                "Set {field} to fp32.",
                dtype=precision.trained_dtype,
                field=field,
            ).mended_by(**{field: "fp32"})


@dataclass(frozen=True)
class Unsharded(Replicated):
    exchanges_gradients = False


@dataclass(frozen=True)
class Ddp(Replicated):
    gradient_as_bucket_view: bool


@dataclass(frozen=True)
class Zero(Sharding):
    reduce_dtype: str
    reduce_bucket_size: int
    overlap_comm: bool

    library = "deepspeed"
    shards_optimizer = True
    offloads_weights = False
    pins_host_memory = True
    casts_whole_model = True


@dataclass(frozen=True)
class Zero1(Zero):
    zero_stage = 1


@dataclass(frozen=True)
class Zero2(Zero):
    zero_stage = 2
    shards_gradients = True


@dataclass(frozen=True)
class Zero3(Zero):
    prefetch_bucket_size: int
    max_live_parameters: int
    max_reuse_distance: int
    sub_group_size: int

    defaults: ClassVar[dict[str, Any]] = {"overlap_comm": True}
    zero_stage = 3
    shards_gradients = True
    shards_weights = True
    offloads_weights = True
    saves_linear_inputs = True


@dataclass(frozen=True)
class Fsdp(Sharding):
    reshard_after_forward: bool
    hybrid_shard: bool
    sync_each_batch: bool
    reduce_dtype: str

    library = "fsdp"
    shards_optimizer = True
    shards_gradients = True
    shards_weights = True
    offloads_optimizer_alone = False
    pins_host_memory = True

    def mesh_of(self, run: Scenario) -> Mesh:
        whole = Mesh.of(run)
        if not self.hybrid_shard:
            return whole
        in_node = max(whole.per_node // whole.tensor, whole.context, whole.expert)
        return Mesh.of(run, shards=gcd(in_node, whole.shards))

    def traced_precision(self, precision: Precision) -> Precision:
        if not precision.has_autocast:
            return precision
        # The weights are gathered in the compute dtype.
        return replace(precision, weight_dtype=precision.autocast, adapter_dtype=precision.autocast)


@dataclass(frozen=True)
class Fsdp1(Fsdp):
    backward_prefetch: bool
    legacy_fsdp1: bool

    fsdp_version = 1


@dataclass(frozen=True)
class Fsdp2(Fsdp):
    shard_embeddings: bool

    fsdp_version = 2

    def refusals(self, precision: Precision, optimizer: Optimizer) -> Iterator[Note]:
        if optimizer.bitsandbytes:
            wording = "bitsandbytes' {name} can't update FSDP2's sharded tensors. Use another optimizer, or ZeRO."
            yield refusal("sharded_bitsandbytes", wording, name=optimizer.optim)


@dataclass(frozen=True)
class PipelinedFsdp2(Fsdp2):
    """FSDP2 under torch's pipelining, as torchtitan runs it."""

    plays_pipeline = True


@dataclass(frozen=True)
class MegatronDdp(Sharding):
    """Megatron-Core's own data parallelism, with flat buffers of weights and gradients."""

    reduce_dtype: str
    overlap_comm: bool

    library = "megatron"
    offloads_optimizer_alone = False
    offloads_weights = False
    plays_pipeline = True
    casts_whole_model = True


@dataclass(frozen=True)
class MegatronDistributedOptimizer(MegatronDdp):
    shards_optimizer = True


# By the scenario's names. A framework may run one of these with a class of its own: see `Framework.sharding`.
SHARDINGS: dict[str, type[Sharding]] = {
    "none": Unsharded,
    "ddp": Ddp,
    "zero1": Zero1,
    "zero2": Zero2,
    "zero3": Zero3,
    "fsdp1": Fsdp1,
    "fsdp2": Fsdp2,
}
