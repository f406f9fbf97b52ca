"""The sentences that go with a training result: what was assumed, changed, or never checked on a GPU."""

from functools import cache
from typing import Any

from calc.hardware import Gpu, all_gpus
from calc.models.source import Model
from calc.profiles.graph import Graph
from calc.profiles.profile import Profile
from calc.scenario import Scenario
from calc.training.measured import measured_runs
from calc.training.optimizers import RULES
from calc.training.settings import FSDP, ZERO, idle_fields, sequences_in_pass
from calc.training.timing import ASSUMED_HOST_GBS, FITTED
from calc.units import format_bytes

# How to name a value that no measured run has.
_CHECKED_FIELDS = {
    "weight_dtype": "{} weights",
    "master_weights": "master weights",
    "optimizer": "the {} optimizer",
    "optimizer_state_dtype": "a chosen dtype for the states",
    "loss": "the {} loss",
    "quantization": "{}",
    "objective": "DPO",
    "sharding": "{}",
    "hybrid_shard": "hybrid sharding",
    "reshard_after_forward": "FSDP without resharding",
    "offload": "offload",
    "offload_checkpoints": "offloaded checkpoints",
}


@cache
def _measured_values() -> dict[str, set[Any]]:
    runs = [run.settings for run in measured_runs() if run.peak_allocated_bytes]
    defaults = Scenario.model_fields
    values = {name: {run.get(name, defaults[name].default) for run in runs} for name in _CHECKED_FIELDS}
    return values | {"generation": {all_gpus()[run["gpu"]].generation for run in runs}}


def unchecked(run: Scenario, model: Model, profile: Profile, gpu: Gpu) -> list[str]:
    """What no run in the measured table covers."""
    measured = _measured_values()
    values = {name: getattr(run, name) for name in _CHECKED_FIELDS}
    found = [_CHECKED_FIELDS[name].format(value) for name, value in values.items() if value not in measured[name]]
    others = {
        "gradient accumulation": run.grad_accum > 1,
        "shared weights": run.shared_groups is not None,
        "more than two GPUs": run.gpus > 2,
        "mixture-of-experts models": profile.has_experts,
        "state-space and linear-attention layers": profile.scans,
        "encoders": model.inventory.task != "causal",
        f"{gpu.generation.capitalize()} GPUs": gpu.generation not in measured["generation"],
    }
    return found + [name for name, is_used in others.items() if is_used]


def warnings_on(run: Scenario, model: Model, graph: Graph, profile: Profile) -> list[str]:
    found = list(profile.notes)
    inventory = model.inventory
    if profile.rough:
        found.append(
            f"Rough: {inventory.architecture} could not be traced ({profile.rough}). Its weights are exact; its "
            "activations and time are those of a dense model of its dimensions."
        )
    if inventory.max_length and run.seq_len > inventory.max_length:
        found.append(
            f"{run.seq_len:,} tokens is past this model's limit of {inventory.max_length:,}: a real run needs its "
            "positions extended first."
        )
    if run.attention != graph.attention:
        found.append("FlashAttention refuses fp32, so these figures are for sdpa.")
    trained_dtype = run.weight_dtype if run.method == "full" else run.adapter_dtype
    is_managed = run.master_weights or run.sharding in (*ZERO, *FSDP)
    if trained_dtype == run.autocast == "fp16" and not is_managed:
        found.append("The Trainer refuses to train fp16 weights under fp16 autocast: its scaler needs fp32 gradients.")
    if run.offload == "all" and run.quantization != "none" and run.sharding in ("none", "ddp"):
        found.append(
            "bitsandbytes does not stream quantised weights from the host; these figures assume a tool that does."
        )
    return found


def math_kernel_bytes(run: Scenario, model: Model, graph: Graph) -> int:
    """About how much more a step takes if SDPA is handed grouped K and V where only its math kernel accepts them."""
    config = model.inventory.config
    heads = config.get("num_attention_heads")
    groups_heads = isinstance(heads, int) and config.get("num_key_value_heads") not in (None, heads)
    if not (heads and groups_heads and graph.attention == "sdpa" and graph.kernels == "efficient"):
        return 0
    # Each layer saves its fp32 softmax; backward adds that one's gradient, CUDA's buffer and the scores' gradient.
    copies = (1 if run.checkpointing else model.inventory.depth) + 3
    return 4 * copies * sequences_in_pass(run) * heads * run.seq_len**2


def math_kernel_remark(extra_bytes: int) -> str:
    return (
        "Grouped K and V are assumed to be expanded before SDPA, as transformers does in a padded batch. Without "
        f"padding, this GPU and dtype get PyTorch's math kernel, which takes up to {format_bytes(extra_bytes)} more."
    )


def notes_on(run: Scenario, model: Model, profile: Profile, gpu: Gpu) -> list[str]:
    inventory = model.inventory
    rule = RULES[run.optimizer]
    idle = idle_fields(run)
    notes = {
        "Some of this model's sizes do not follow batch and length simply, so the range is wider.": (
            not profile.exact and not profile.rough
        ),
        "State-space and linear-attention layers are assumed to use their fused kernels (mamba_ssm or fla, and "
        "causal_conv1d), whose buffers are approximate. Without those packages a step takes far more memory.": (
            profile.scans
        ),
        "Only the text path runs: the vision or audio tower counts as frozen weights, with no images.": any(
            not stack.text for stack in inventory.stacks
        ),
        "bitsandbytes leaves stacked MoE experts unquantised, and they are most of this model.": (
            profile.has_experts and run.quantization != "none"
        ),
        "Paged states lie outside torch's counters, so they count in the whole card and not in the allocated peak. "
        "The driver moves them to host RAM when the card is full.": rule.paged and run.offload == "none",
        "As in the Trainer, the embeddings' optimizer states stay 32-bit.": (
            rule.storage == "8-bit" and run.method == "full" and run.sharding in ("none", "ddp", "fsdp2")
        ),
        f"{run.optimizer} has its own state format, so optimizer_state_dtype has no effect.": (
            run.optimizer_state_dtype != "auto" and rule.storage != "like weights"
        ),
        "torch's optimizers keep states in the weights' dtype; another dtype needs one such as torchao's.": (
            run.optimizer_state_dtype not in ("auto", run.weight_dtype) and rule.storage == "like weights"
        ),
        f"With {run.shared_groups} groups, no block of this model shares its weights with another.": (
            run.shared_groups is not None and run.shared_groups >= inventory.depth
        ),
        "DPO runs each pair as two sequences, then the reference under no_grad: a second, frozen model.": (
            run.objective == "dpo" and run.method == "full"
        ),
        "DPO runs each pair as two sequences. The reference is the same model with its adapters off.": (
            run.objective == "dpo" and run.method != "full"
        ),
        f"These have no effect with the other settings: {', '.join(idle)}.": bool(idle),
        f"The {gpu.name} has no FLOP rate on record, so there is no step time. Give gpu.half_tflops or "
        "measured_step_seconds.": not gpu.half_tflops and not run.measured_step_seconds,
        f"No step has been timed on a GPU of the {gpu.name}'s generation, so the time's range is wider.": (
            gpu.generation not in FITTED and bool(gpu.half_tflops) and not (run.measured_step_seconds or run.mfu)
        ),
        f"The {gpu.name}'s host link is not on record; {ASSUMED_HOST_GBS:.0f} GB/s is assumed.": (
            not gpu.host_gbs and run.offload != "none"
        ),
        f"The {gpu.name} has no price on record. Give usd_per_gpu_hour for a cost.": (
            bool(run.tokens) and run.usd_per_gpu_hour is None
        ),
    }
    return [note for note, holds in notes.items() if holds]
