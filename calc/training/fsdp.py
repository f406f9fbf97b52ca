"""FSDP1 and FSDP2 as accelerate sets them up: one unit for each block, and fp32 shards under mixed precision."""

import numpy as np

from calc.profiles.format import OUTSIDE
from calc.profiles.profile import Floats
from calc.training.layout import Across, Collective, HiddenBehind, Layout, Setting
from calc.training.optimizers import RULES, OptimizerMemory, memory_for, memory_for_flat
from calc.training.settings import applies
from calc.units import DTYPE_BYTES


def fsdp_layout(setting: Setting, gradients_made: Floats) -> Layout:
    run, weights = setting.run, setting.weights
    ways = setting.gpus_per_node if run.hybrid_shard else run.gpus
    mixed = run.autocast != "none"
    # accelerate leaves the adapters of a 4-bit model as they are under FSDP2 (utils/fsdp_utils.py).
    raised = mixed and not (run.sharding == "fsdp2" and run.quantization != "none")
    own_size = DTYPE_BYTES[run.weight_dtype if run.method == "full" else run.adapter_dtype]
    itemsize = 4 if raised else own_size
    trained = itemsize * weights.trained_elements if mixed else weights.trained_bytes
    frozen = weights.frozen_bytes * (DTYPE_BYTES[run.weight_dtype] / 2 if mixed and not run.kbit_upcast else 1)
    loaded = weights.total(own_size * weights.trained_elements + frozen + weights.packed_bytes)
    shard = (weights.total(trained + frozen + weights.packed_bytes) + setting.reference_bytes) / ways
    gradient_shard = weights.total(trained) / ways
    optimizer = _optimizer(setting, ways, itemsize)

    layout = Layout(weights=weights.total(weights.scale_bytes))
    layout.host_loading = loaded * (1 if run.sharded_init else setting.gpus_per_node)
    on_gpu = run.offload == "none"
    if on_gpu:
        layout.weights += shard
        layout.optimizer, layout.paged = optimizer.state, optimizer.paged
        layout.step_gradients, layout.step_temporary = gradient_shard, optimizer.temporary
        layout.step_traffic = optimizer.passes * (2 * (optimizer.state + optimizer.paged) + 3 * gradient_shard)
    else:
        layout.host = {"weights": shard, "gradients": gradient_shard, "optimizer": optimizer.state + optimizer.paged}
        layout.cpu_optimizer, layout.cpu_updated_elements = "torch", weights.trainable / ways
    reduced = weights.trained_bytes
    if run.reduce_dtype != "auto":
        reduced = DTYPE_BYTES[run.reduce_dtype] * weights.trained_elements
    _place_gradients(layout, setting, gradients_made, reduced, trained / ways * on_gpu)
    (_flat_buffers if run.sharding == "fsdp1" else _per_parameter_buffers)(layout, setting, reduced, ways)
    _add_traffic(layout, setting, weights.total(reduced), shard, gradient_shard)
    _explain(layout, setting, raised and own_size < 4)
    return layout


def _optimizer(setting: Setting, ways: int, itemsize: int) -> OptimizerMemory:
    run, weights = setting.run, setting.weights
    if run.sharding == "fsdp2":
        return memory_for(weights, run.optimizer, run.optimizer_state_dtype, itemsize).sharded(ways)
    largest = float(weights.trained_elements.max()) / ways
    return memory_for_flat(run.optimizer, run.optimizer_state_dtype, weights.trainable / ways, largest, itemsize)


def _skips_reduction(setting: Setting) -> bool:
    return setting.run.grad_accum > 1 and not setting.run.sync_each_batch


def _head_is_own_unit(setting: Setting) -> bool:
    """Otherwise the embedding and the head make up the root, which stays gathered through the step."""
    return setting.run.shard_embeddings and _could_split_root(setting)


def _could_split_root(setting: Setting) -> bool:
    return setting.run.sharding == "fsdp2" and setting.weights.head_bytes > 0 and setting.profile.depth > 0


def _place_gradients(layout: Layout, setting: Setting, made: Floats, reduced: Floats, kept: Floats) -> None:
    """A unit's gradients are whole until its backward ends; then only the shard stays."""
    profile, weights = setting.profile, setting.weights
    if _skips_reduction(setting):
        held = reduced if setting.run.sharding == "fsdp2" else weights.trained_bytes
        layout.gradients = max(weights.total(held), weights.total(kept))
        layout.keeps_new_gradients = float(setting.run.sharding == "fsdp1")
        return
    layout.keeps_new_gradients = 1.0
    outside = setting.summed_in_backward(made * ~profile.in_block)
    whole = outside * ~(profile.height < profile.depth) * ~profile.in_block if _head_is_own_unit(setting) else outside
    if setting.run.grad_accum > 1:
        layout.gradients = weights.total(kept) + whole
        return
    shrunk = (outside - whole) * kept[OUTSIDE] / max(weights.trained_bytes[OUTSIDE], 1)
    layout.gradients = setting.summed_in_backward(setting.in_blocks(kept * setting.share)) + whole + shrunk


def _gathered_blocks(setting: Setting) -> Floats:
    """The running block; without resharding, every block from its forward until its backward."""
    profile, weights = setting.profile, setting.weights
    own = setting.in_blocks(weights.unit_bytes)
    if setting.run.reshard_after_forward:
        return own
    distinct = setting.in_blocks(weights.unit_bytes * setting.share)
    return np.maximum(own, np.cumsum(distinct * profile.in_forward) - setting.summed_in_backward(distinct))


def _flat_buffers(layout: Layout, setting: Setting, reduced: Floats, ways: int) -> None:
    """torch/distributed/fsdp/_runtime_utils.py. The root stays gathered through the step."""
    run, profile, weights = setting.run, setting.profile, setting.weights
    prefetches = run.backward_prefetch and run.reshard_after_forward
    prefetched = setting.of_neighbour(weights.unit_bytes, +1) * profile.in_backward * prefetches
    layout.communication = weights.unit_bytes[OUTSIDE] + _gathered_blocks(setting) + prefetched
    # Autograd joins a unit's gradients into one flat tensor, which is then converted if need be, and reduced.
    converted = reduced * (reduced != weights.trained_bytes)
    joined = np.maximum(weights.trained_bytes, converted + reduced / ways - weights.unit_bytes)
    layout.closing_communication = _at_unit_ends(setting, joined)
    if run.legacy_fsdp1 and applies(run, "legacy_fsdp1"):
        # The hook that reshards a frozen block holds the recomputed input, and so its gradient too.
        layout.stale_checkpoints = 2 * setting.summed_in_backward(profile.in_block.astype(float))
        layout.notes.append(
            "This allows for FSDP1 on older stacks (torch 2.4, reentrant checkpointing), which keeps each frozen "
            "block's input and its gradient until backward ends. torch 2.13 does not: there, turn legacy_fsdp1 off."
        )


def _per_parameter_buffers(layout: Layout, setting: Setting, reduced: Floats, ways: int) -> None:
    """torch/distributed/fsdp/_fully_shard/_fsdp_collectives.py: weights arrive in a flat buffer and are copied out."""
    run, profile, weights = setting.run, setting.profile, setting.weights
    root = weights.unit_bytes[OUTSIDE]
    ends = outside = np.full(len(profile.unit), root)
    upcoming = setting.of_neighbour(weights.unit_bytes, +1)
    prefetched = upcoming * profile.in_backward
    if _head_is_own_unit(setting):
        embedding = root - weights.head_bytes
        ends = np.where(profile.at_head, weights.head_bytes, embedding)
        outside = ends * ~profile.in_block
        if not run.reshard_after_forward:
            outside = embedding + weights.head_bytes * profile.at_head
        # The head's backward starts after the loss's, and the first block prefetches the embedding.
        prefetched = np.where(upcoming > 0, upcoming, embedding) * profile.in_backward * profile.in_block
    own = np.where(profile.in_block, weights.unit_bytes[profile.unit], ends)
    # In forward a unit's buffer lives on until the next unit's has been copied out.
    arrived = own * ~profile.in_backward * (~profile.at_head | _head_is_own_unit(setting))
    reducing = setting.of_neighbour(reduced, -1) * profile.in_backward * (not _skips_reduction(setting))
    gathered = outside + _gathered_blocks(setting)
    layout.communication = gathered + arrived + prefetched * run.reshard_after_forward + reducing
    opening_next = np.maximum(2 * upcoming - own, 0) * ~profile.in_backward * ~profile.at_head
    closing = _at_unit_ends(setting, reduced)
    if _head_is_own_unit(setting):
        closing = np.where(profile.in_block, closing, reduced[OUTSIDE] * ends / root)
    # The unit's weights and the previous unit's reduction input are freed before this one's is made.
    closing = np.maximum(closing * (1 + 1 / ways) - own - reducing, 0) * profile.in_backward
    layout.closing_communication = opening_next + closing


def _at_unit_ends(setting: Setting, per_unit: Floats) -> Floats:
    closing = setting.in_blocks(per_unit) * setting.profile.in_backward
    closing[-1] = per_unit[OUTSIDE]
    return closing


def _add_traffic(layout: Layout, setting: Setting, reduced: float, shard: float, gradient_shard: float) -> None:
    run, weights = setting.run, setting.weights
    units = float(weights.uses.sum())
    gathered = run.grad_accum * weights.through_depth(weights.unit_bytes)
    forwards = 2 if setting.reference_bytes or (run.objective == "dpo" and run.reshard_after_forward) else 1
    reductions = 1 if _skips_reduction(setting) else run.grad_accum
    hybrid = run.hybrid_shard and run.nodes > 1
    across: Across = "node" if hybrid else "all"
    hidden: HiddenBehind = "backward" if reductions == run.grad_accum else "last backward"
    layout.collectives = [
        Collective("all-gather", forwards * gathered, forwards * run.grad_accum * units, "forward", across),
        Collective("reduce-scatter", reductions * reduced, reductions * units, hidden, across),
    ]
    if run.reshard_after_forward:
        layout.collectives.append(Collective("all-gather", gathered, run.grad_accum * units, "backward", across))
    if hybrid:
        own_part = reductions * reduced / setting.gpus_per_node
        layout.collectives.append(Collective("all-reduce", own_part, reductions * units, hidden, "nodes"))
    if run.offload != "none":
        layout.to_gpu = run.grad_accum * (1 + run.reshard_after_forward) * shard
        layout.to_host = reductions * gradient_shard
        layout.overlapped_transfer = layout.to_gpu + layout.to_host


def _explain(layout: Layout, setting: Setting, upcast: bool) -> None:
    run = setting.run
    if upcast:
        layout.warnings.append("Under FSDP with autocast, accelerate raises the trained weights to fp32.")
    if run.offload == "optimizer":
        layout.warnings.append("FSDP can't offload the optimizer alone: weights and gradients go to the host with it.")
    if run.master_weights and run.autocast == "none":
        layout.warnings.append("FSDP has no master_weights. Turn autocast on to get fp32 shards.")
    if run.sharding == "fsdp1" and (RULES[run.optimizer].storage == "factored" or run.optimizer == "muon"):
        layout.warnings.append(f"FSDP1 flattens each block, so {run.optimizer} sees no matrices and saves less.")
    if _skips_reduction(setting):
        layout.notes.append(
            "With accumulation FSDP skips the reduction on all but the last microbatch, so every GPU holds the whole "
            "gradient. sync_each_batch avoids that."
        )
    if _could_split_root(setting) and not run.shard_embeddings:
        layout.notes.append(
            "This allows for the embedding and the head staying gathered, as when only the blocks are wrapped. "
            "accelerate 1.16 shards them apart, which takes less: there, turn shard_embeddings on."
        )
    if run.quantization != "none":
        layout.notes.append("FSDP shards 4-bit weights only if bnb_4bit_quant_storage is the weight dtype, as assumed.")
