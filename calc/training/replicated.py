"""One GPU, or DDP: every GPU has the whole model, and offload keeps the chosen optimizer and dtypes."""

import numpy as np

from calc.profiles.format import OUTSIDE
from calc.profiles.profile import Floats
from calc.training.layout import Collective, Layout, Setting
from calc.training.optimizers import memory_for
from calc.units import MIB

_DDP_BUCKET_BYTES = 25 * MIB  # torch/nn/parallel/distributed.py


def replicated_layout(setting: Setting, gradients_made: Floats) -> Layout:
    run, weights = setting.run, setting.weights
    gradients = weights.total(weights.trained_bytes)
    has_master = run.master_weights and any(tensor.itemsize < 4 for tensor, _ in weights.trained)
    master = 4.0 * weights.trainable if has_master else 0
    optimizer = memory_for(weights, run.optimizer, run.optimizer_state_dtype, 4 if has_master else None)

    layout = Layout(weights=weights.bytes + setting.reference_bytes)
    per_process = 4 * weights.largest_elements if run.sharded_init or run.quantization != "none" else layout.weights
    layout.host_loading = setting.gpus_per_node * per_process
    if run.master_weights and not has_master:
        layout.notes.append("The trained weights are fp32 already, so master_weights adds nothing.")
    if run.offload == "none":
        layout.optimizer, layout.paged = optimizer.state + master, optimizer.paged
        layout.step_gradients = gradients
        layout.step_temporary = optimizer.temporary + master  # the masters need fp32 gradients
        states = optimizer.state + optimizer.paged + (master or gradients)
        layout.step_traffic = optimizer.passes * (2 * states + gradients) + 2 * master
        if run.grad_accum > 1 or (run.sharding == "ddp" and run.gradient_as_bucket_view):
            layout.gradients = gradients
        else:
            layout.keeps_new_gradients = setting.share
            layout.gradients = setting.summed_in_backward(gradients_made * setting.share[setting.profile.unit])
    else:
        layout.host = {
            "weights": master or gradients,
            "gradients": master or gradients,
            "optimizer": optimizer.state + optimizer.paged,
        }
        _offload(layout, setting, gradients)
    if run.sharding == "ddp":
        _add_buckets(layout, setting, gradients)
    elif run.gpus > 1:
        layout.warnings.append(
            f"With sharding none, the {run.gpus} GPUs never exchange gradients. Use ddp for one run."
        )
    return layout


def _offload(layout: Layout, setting: Setting, gradients: float) -> None:
    """Each gradient goes down as soon as it is whole, and new weights come up after the host's step."""
    run, weights, profile = setting.run, setting.weights, setting.profile
    layout.cpu_optimizer, layout.cpu_updated_elements = "torch", weights.trainable
    # A shared block's gradient is whole only after its last use.
    layout.gradients = setting.in_blocks(weights.trained_bytes * (setting.share < 1)) * profile.in_backward
    layout.to_host = layout.overlapped_transfer = run.grad_accum * gradients
    layout.to_gpu = gradients
    if run.offload != "all" or not profile.depth:
        return
    block_bytes = weights.unit_bytes + weights.scale_bytes
    outside = float(block_bytes[OUTSIDE])
    block_bytes[OUTSIDE] = 0
    resident = min(2 * float(np.max(block_bytes)), weights.total(block_bytes))  # one running, one arriving
    copies = 2 if setting.reference_bytes else 1
    layout.weights = copies * outside + resident
    masters_only = layout.host["weights"] > gradients
    layout.host["weights"] += copies * weights.bytes - (0 if masters_only else gradients)
    streamed = run.grad_accum * setting.passes_over_weights * weights.through_depth(block_bytes * setting.share)
    layout.to_gpu = streamed + float(weights.trained_bytes[OUTSIDE])
    layout.overlapped_transfer += streamed
    layout.notes.append("Offloaded blocks are streamed two at a time; the embeddings and the head stay on the GPU.")


def _add_buckets(layout: Layout, setting: Setting, gradients: float) -> None:
    """The buckets are a second, permanent copy of the gradients, unless the gradients are views of them."""
    run = setting.run
    if not run.gradient_as_bucket_view or run.offload != "none":
        layout.communication = layout.step_communication = gradients
    buckets = min(gradients / _DDP_BUCKET_BYTES + 1, sum(count for _, count in setting.weights.trained))
    layout.collectives.append(Collective("all-reduce", gradients, buckets, "last backward"))
