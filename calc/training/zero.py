"""DeepSpeed's ZeRO, stages 1 to 3, after deepspeed/runtime/zero in DeepSpeed 0.20."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from calc.profiles.format import OUTSIDE
from calc.profiles.profile import Floats
from calc.results import Record
from calc.training.layout import Collective, HiddenBehind, Layout, Setting
from calc.training.optimizers import RULES, OptimizerMemory, memory_for_flat
from calc.training.weights import Weights
from calc.units import DTYPE_BYTES

_PERSISTENT_ELEMENTS = 100_000  # stage3_param_persistence_threshold: smaller tensors stay gathered
_ADAM = ("adamw_torch", "adamw_torch_fused")


def zero_layout(setting: Setting, gradients_made: Floats) -> Layout:
    run, weights = setting.run, setting.weights
    itemsize = 4 if run.weight_dtype == "fp32" and run.autocast == "none" else 2
    elements = weights.trainable / run.gpus
    piece = min(elements, run.sub_group_size or elements) if run.sharding == "zero3" else elements
    offloaded = run.offload != "none"
    name, state_dtype = ("adamw_torch_fused", "auto") if offloaded else (run.optimizer, run.optimizer_state_dtype)
    optimizer = memory_for_flat(name, state_dtype, elements, piece, 4)

    layout = Layout(weights=weights.bytes + setting.reference_bytes)
    if offloaded:
        layout.host = {"weights": 0, "gradients": 4 * elements, "optimizer": 4 * elements + optimizer.state}
        layout.cpu_optimizer, layout.cpu_updated_elements = "deepspeed", elements
    else:
        layout.optimizer, layout.paged = 4 * elements + optimizer.state, optimizer.paged
        layout.step_traffic = optimizer.passes * (2 * layout.optimizer + 4 * elements) + 16 * elements
    loaded = weights.bytes * (DTYPE_BYTES[run.weight_dtype] / itemsize if run.quantization == "none" else 1)
    layout.host_loading = setting.gpus_per_node * loaded
    if run.sharding == "zero3":
        _shard_weights(layout, setting, itemsize, piece, optimizer)
    else:
        _keep_weights(layout, setting, gradients_made, itemsize, optimizer)
    _explain(layout, setting, itemsize)
    return layout


def _reduce_size(setting: Setting, itemsize: int) -> int:
    return DTYPE_BYTES.get(setting.run.reduce_dtype, itemsize)


def _keep_weights(layout: Layout, setting: Setting, made: Floats, itemsize: int, optimizer: OptimizerMemory) -> None:
    """Stages 1 and 2: stage_1_and_2.py."""
    run, weights, profile = setting.run, setting.weights, setting.profile
    elements, whole = weights.trainable / run.gpus, itemsize * weights.trainable
    partition = itemsize * elements
    buckets = run.reduce_bucket_size * itemsize * (1 + run.overlap_comm)
    # A full bucket is flattened into a copy for its reduction. A larger tensor goes alone.
    in_flight = min(max(run.reduce_bucket_size, weights.largest_trained), weights.trainable)
    flattened = in_flight * _reduce_size(setting, itemsize)
    held = partition * (run.offload == "none")  # where the reduced gradients are copied to
    closing = np.zeros(len(profile.unit))
    # The bucket appears with the first gradient, and the partition when the bucket first fills.
    before, capacity = setting.summed_in_backward(made), run.reduce_bucket_size * itemsize
    started = profile.in_backward & (before > 0)
    if run.sharding == "zero1":
        layout.keeps_new_gradients = setting.share * (run.grad_accum == 1)
        so_far = setting.summed_in_backward(made * setting.share[profile.unit])
        layout.gradients = whole if run.grad_accum > 1 else so_far
        layout.communication = buckets * (started | (run.grad_accum > 1)).astype(float)
        closing[-1] = max(max(flattened, held) - itemsize * min(run.reduce_bucket_size, weights.trainable), 0)
    else:
        fills = before + made > capacity
        reducing = profile.in_backward & (before > capacity)
        layout.gradients = held * (1.0 * reducing + (run.grad_accum > 1))
        layout.communication = buckets * started + flattened * reducing
        fills[-1] = True
        closing = (buckets * ~started + max(flattened, held) * (fills & ~reducing)) * profile.in_backward
    layout.closing_communication = closing

    reductions = run.grad_accum if run.sharding == "zero2" else 1
    reduced = reductions * _reduce_size(setting, itemsize) * weights.trainable
    calls = reductions * (weights.trainable / max(in_flight, 1) + 1)
    hidden: HiddenBehind = "backward" if run.overlap_comm and run.sharding == "zero2" else "nothing"
    layout.collectives = [
        Collective("all-reduce", reduced, calls, hidden),
        Collective("all-gather", whole, 1, "nothing"),
    ]
    if run.offload == "none":
        # The partition is flattened, raised to fp32, and then freed before the optimizer's own temporaries.
        layout.step_gradients = partition
        raised = 4 * elements * (itemsize < 4)
        layout.step_temporary = max(partition + raised, 4 * elements + optimizer.temporary - partition)
        return
    layout.host["weights"] = partition  # the staging copy on its way up
    layout.host["gradients"] += partition * (run.grad_accum > 1)
    layout.communication += itemsize * weights.largest_trained
    layout.step_communication = itemsize * weights.largest_trained
    accumulated = reductions * partition * (reductions > 1)
    layout.to_host = 4 * elements + accumulated
    layout.to_gpu = max(partition, accumulated)
    layout.overlapped_transfer = layout.to_host + layout.to_gpu - partition


def _shard_weights(layout: Layout, setting: Setting, itemsize: int, piece: float, optimizer: OptimizerMemory) -> None:
    """Stage 3: stage3.py and partitioned_param_coordinator.py."""
    run, weights, profile = setting.run, setting.weights, setting.profile
    elements = weights.trainable / run.gpus
    partition = itemsize * elements
    shard = (weights.total(weights.unit_bytes) + setting.reference_bytes) / run.gpus
    layout.weights = weights.total(weights.scale_bytes) + shard * (run.offload != "all")
    persistent = itemsize * _persistent_elements(weights)
    bucket = run.reduce_bucket_size * itemsize
    in_flight = min(max(run.reduce_bucket_size, weights.largest_trained), weights.trainable)
    reduce_size = _reduce_size(setting, itemsize)
    copied = in_flight * reduce_size * (reduce_size != itemsize or weights.largest_trained > run.reduce_bucket_size)
    layout.step_communication = bucket
    layout.communication = bucket + _gathered(setting, itemsize, persistent) + copied * profile.in_backward
    if run.sharded_init:
        layout.host_loading = setting.gpus_per_node * 4 * weights.largest_elements
    else:
        layout.gpu_loading = weights.bytes  # the engine moves the whole model to the GPU before it partitions

    units = run.grad_accum * float(weights.uses.sum())
    gathered = run.grad_accum * weights.through_depth(weights.unit_bytes)
    forwards = setting.passes_over_weights - 1
    hidden: HiddenBehind = "backward" if run.overlap_comm else "nothing"
    layout.collectives = [
        Collective("all-gather", forwards * gathered, forwards * units, "forward" if run.overlap_comm else hidden),
        Collective("all-gather", gathered, units, hidden),
        Collective("reduce-scatter", run.grad_accum * reduce_size * weights.trainable, units, hidden),
    ]
    if run.offload == "none":
        layout.optimizer -= 4 * elements * (itemsize == 4)  # fp32 shards are their own masters
        layout.gradients = layout.step_gradients = partition
        own_temporary = optimizer.whole_temporary * piece / max(elements, 1) + optimizer.tensor_temporary
        layout.step_temporary = 4 * piece + max(own_temporary, itemsize * piece * (itemsize < 4))  # flattened first
        return
    layout.host["gradients"] += partition
    layout.to_host = 4 * elements + run.grad_accum * partition
    layout.to_gpu = layout.overlapped_transfer = run.grad_accum * partition
    layout.overlapped_transfer += layout.to_host
    if run.offload == "all":
        layout.host["weights"] = shard
        layout.to_gpu += 2 * run.grad_accum * shard
        layout.overlapped_transfer += 2 * run.grad_accum * shard
    else:
        layout.to_gpu += partition


@lru_cache(maxsize=64)
def _persistent_elements(weights: Weights) -> float:
    return weights.total(weights.per_unit(lambda tensor: tensor.elements * (tensor.elements <= _PERSISTENT_ELEMENTS)))


def _gathered(setting: Setting, itemsize: int, persistent: float) -> Floats:
    """What runs, what is prefetched, and what forward keeps because backward comes within the reuse distance."""
    run, weights, profile = setting.run, setting.weights, setting.profile
    outside, whole = weights.unit_bytes[OUTSIDE], weights.total(weights.unit_bytes)
    head = weights.head_bytes or outside
    blocks = setting.in_blocks(weights.unit_bytes * setting.share)
    up_to_here = np.cumsum(blocks * profile.in_forward) - setting.summed_in_backward(blocks) + head * profile.at_head
    beyond = whole - outside + head - up_to_here
    kept = np.clip(run.max_reuse_distance * itemsize / 2 - beyond, 0, up_to_here)
    running = np.where(profile.in_block, weights.unit_bytes[profile.unit], head)
    # Each module's call prefetches another bucket, so the lead grows until it reaches the limit on live parameters.
    prefetched = run.max_live_parameters * itemsize * (run.prefetch_bucket_size > 0)
    still_needed = np.where(profile.in_backward, up_to_here + (outside - weights.head_bytes) + persistent, whole)
    largest = itemsize * weights.largest_in_unit[profile.unit]  # the last one fetched may overshoot
    gathered = np.maximum(persistent + np.maximum(kept, running), prefetched + largest * (prefetched > 0))
    arriving = min(run.prefetch_bucket_size * itemsize, whole - persistent)  # a flat buffer, which is copied out
    return np.minimum(gathered, np.minimum(still_needed, whole)) + max(arriving, 0)


def _explain(layout: Layout, setting: Setting, itemsize: int) -> None:
    run = setting.run
    if itemsize == 2 and run.weight_dtype == "fp32":
        layout.notes.append("DeepSpeed holds the model in 16 bits with fp32 master weights, and uses no autocast.")
    if run.offload != "none" and (run.optimizer not in _ADAM or run.optimizer_state_dtype == "bf16"):
        asked = run.optimizer if run.optimizer not in _ADAM else "16-bit"
        layout.warnings.append(
            f"With offload, DeepSpeed swaps in its CPU AdamW, whose states are 32-bit: {asked} states are not kept."
        )
    elif RULES[run.optimizer].storage == "factored" or run.optimizer == "muon":
        layout.warnings.append(f"ZeRO flattens the weights, so {run.optimizer} sees no matrices and saves less.")
    if run.offload == "all" and run.sharding != "zero3":
        layout.warnings.append(f"Only zero3 offloads parameters. {run.sharding} offloads the optimizer alone.")


@dataclass(frozen=True)
class DeepSpeedEstimate(Record):
    """What DeepSpeed's estimate_zero*_model_states_mem_needs prints: model states only, all weights trained."""

    gpu_bytes: int
    host_bytes: int


def deepspeed_estimate(
    stage: str, parameters: int, largest: int, gpus: int, nodes: int, offload: str, zero_init: bool
) -> DeepSpeedEstimate | None:
    per_node = gpus // nodes
    if stage == "zero2":
        gpu = 2 * parameters + (18 * parameters / gpus if offload == "none" else 0)
        host = 4 * parameters * per_node if offload == "none" else parameters * max(4 * gpus, 16)
    elif stage == "zero3":
        on_gpu, on_host = {"none": (18, 0), "optimizer": (2, 16), "all": (0, 18)}[offload]
        gpu = 4 * largest + on_gpu * parameters / gpus
        if zero_init:
            host = int(on_host * parameters / nodes) or 4 * largest * per_node
        else:
            host = int(parameters * max(4 * per_node, on_host / nodes))
    else:
        return None  # it has no estimator for stage 1
    return DeepSpeedEstimate(int(gpu), int(1.5 * host))
