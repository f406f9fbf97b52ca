"""The training page's sidebar."""

from contextlib import suppress
from functools import partial
from typing import Any

import streamlit as st

from calc.errors import InputError
from calc.hardware.gpus import find_gpu
from calc.job.frameworks import FRAMEWORKS
from calc.job.objectives import OBJECTIVES
from calc.job.settings import QUANTIZED_BITS, applies
from calc.job.tasks import TEXT, fixed_length, takes, tasks_for
from calc.models.inventory import Inventory
from calc.models.source import Model, load_model
from calc.scenario import Scenario, field_specs
from calc.ui.binding import control
from calc.ui.model_picker import model_picker
from calc.ui.state.view import View
from calc.ui.training import shorthands
from calc.ui.widgets import field, folded, gpu_memory_field, gpu_picker, length_slider

SECTIONS = {
    "Task and objective": (
        *("task", "objective", "teacher", "reference_model", "generations", "completion_len", "rollout"),
        *("gpu_memory_utilization", "rollout_context", "images", "image_size", "train_tower"),
    ),
    "Method and adapters": (
        *("method", "lora_rank", "lora_targets", "lora_dropout", "lora_modules_to_save"),
        *("adapter_dtype", "quantization", "kbit_upcast", "quantize_experts"),
    ),
    "Batch, attention and loss": (
        *("seq_len", "grad_accum", "padding", "attention", "expand_kv", "use_cache", "fused_kernels", "loss"),
        "keep_outputs",
    ),
    "Evaluation, saving and the rest": ("eval_batch", "eval_rows_kept", "saves", "unmodelled"),
    "Precision and optimizer": ("weight_dtype", "autocast", "master_weights", "optimizer", "optimizer_state_dtype"),
    "Many GPUs": (
        *("gpus", "nodes", "framework", "tensor_parallel", "sequence_parallel", "context_parallel"),
        *("context_parallel_kind", "pipeline_parallel", "virtual_stages", "expert_parallel", "expert_imbalance"),
        *("recompute", "fp8", "sharding", "network_gbs", "reduce_dtype", "gradient_as_bucket_view"),
        *("reshard_after_forward", "hybrid_shard", "backward_prefetch", "sync_each_batch", "legacy_fsdp1"),
        "shard_embeddings",
        *("reduce_bucket_size", "overlap_comm", "prefetch_bucket_size", "max_live_parameters"),
        *("max_reuse_distance", "sub_group_size"),
    ),
    "Offload and memory limits": (
        "allocator",
        "offload",
        "offload_checkpoints",
        "host_ram_gib",
        "host_safety_factor",
        "sharded_init",
    ),
    "Time and cost": ("tokens", "goodput", "usd_per_gpu_hour", "measured_step_seconds", "mfu"),
}


def sidebar(view: View) -> None:
    run = view.resolved or Scenario.model_construct(**{name: view.value(name) for name in field_specs()})
    model = _model(view) if view.resolved else None
    inventory = model.inventory if model else None
    model_picker(view)
    gpu_picker(view, partial(_with_gpu, view))
    field(view, "micro_batch")
    hidden = _not_for(run, model)
    if "seq_len" not in hidden:
        length_slider(view, "seq_len", inventory.max_length if inventory else None)
    _precision_controls(view, run)
    field(view, "checkpointing")
    control(
        st.checkbox,
        "Offload optimizer",
        "training.offload.switch",
        run.offload != "none",
        lambda on: view.set(offload="optimizer" if on else None),
        help="States, gradients and a copy of the trained weights live in host RAM, and the CPU does the update.",
    )
    _sharing_controls(view, run, inventory)
    for label, names in SECTIONS.items():
        folded(view.kind, label, partial(_section, view, run, model, [name for name in names if name not in hidden]))


def _model(view: View) -> Model | None:
    with suppress(InputError):
        return load_model(view.value("model"))
    return None


def _not_for(run: Scenario, model: Model | None) -> set[str]:
    """The fields that this model has no use for."""
    if model is None:
        return set()
    unused = {
        "seq_len": fixed_length(run, model),
        "images": not run.images and not model.inventory.has_tower,
        "task": len(tasks_for(model.inventory)) == 1,
        "expert_parallel": not model.inventory.has_experts,
        "pipeline_parallel": not FRAMEWORKS[run.framework].has_own_model,
        "objective": takes(model.inventory) != TEXT,
    }
    return {name for name, is_unused in unused.items() if is_unused}


def _with_gpu(view: View, new: str) -> dict[str, Any]:
    """A 16-bit choice means bf16 where the card has it and fp16 where it has not."""
    before, after = find_gpu(view.value("gpu")).half_dtype, find_gpu(new).half_dtype
    return {name: after for name in ("weight_dtype", "autocast") if view.given.get(name) == before}


def _precision_controls(view: View, run: Scenario) -> None:
    precision, levels = shorthands.optimizer_precision(run), shorthands.ALL_LEVELS

    def change_level(level: str) -> None:
        view.set(**shorthands.precision_fields(level, find_gpu(run.gpu)))
        if precision in ("32-bit", "16-bit"):  # `auto` states would follow the weights
            view.set(optimizer_state_dtype=shorthands.OPTIMIZER_PRECISIONS[precision]["optimizer_state_dtype"])

    control(
        st.selectbox,
        "fp16 level",
        "training.level",
        shorthands.precision_level(run),
        lambda level: change_level(level) if level else None,
        options=list(levels),
        format_func=lambda level: f"{level}: {levels[level]}",
        placeholder="None of these: see Precision and optimizer",
        help="Sets the weight dtype, autocast and master weights. 16-bit is bf16 where the GPU has it.",
    )
    # Each choice names one optimizer. Another, though of that precision, would not come back by choosing it.
    is_offered = precision and shorthands.OPTIMIZER_PRECISIONS[precision]["optimizer"] == run.optimizer
    control(
        st.selectbox,
        "Optimizer precision",
        "training.optimizer.precision",
        precision if is_offered else None,
        lambda new: view.set(**shorthands.OPTIMIZER_PRECISIONS.get(new, {})),
        options=list(shorthands.OPTIMIZER_PRECISIONS),
        placeholder=run.optimizer,
        help="AdamW with 32-bit, 16-bit or 8-bit states, or Adafactor's factorized ones.",
    )


def _sharing_controls(view: View, run: Scenario, inventory: Inventory | None) -> None:
    shares = run.shared_groups is not None
    control(
        st.checkbox,
        "Share parameters",
        "training.sharing",
        shares,
        lambda on: view.set(shared_groups=1 if on else None),
        disabled=inventory is not None and inventory.depth < 2 and not shares,
        help="Blocks reuse a few sets of weights, as in ALBERT. Activations stay the same.",
    )
    if shares:
        spec = field_specs()["shared_groups"]
        control(
            st.number_input,
            "Number of groups",
            "training.groups",
            run.shared_groups,
            lambda groups: view.set(shared_groups=groups),
            min_value=spec.low,
            max_value=spec.high,
            help=spec.help,
        )


def _section(view: View, run: Scenario, model: Model | None, names: list[str]) -> None:
    special: dict[str, dict[str, Any]] = {
        "task": {"choices": tasks_for(model.inventory) if model else None},
        "objective": {"change": partial(_change_objective, view)},
        "method": {"change": partial(_change_method, view)},
        "quantization": {"choices": QUANTIZED_BITS},
        "sharding": {"choices": FRAMEWORKS[run.framework].shardings},
        "framework": {"change": partial(_change_framework, view)},
        "gpus": {"change": partial(_change_gpu_count, view)},
    }
    for name in names:
        if applies(run, name) or name in view.given:
            field(view, name, **special.get(name, {}))
    if "host_ram_gib" in names:
        gpu_memory_field(view)


def _change_method(view: View, method: str) -> None:
    view.set_with({"method": method}, {"quantization": None, "kbit_upcast": None}, "The new method")


def _change_objective(view: View, objective: str) -> None:
    possible = OBJECTIVES[objective].heads
    clashing = {"task": None} if possible and view.value("task") not in possible else {}
    view.set_with({"objective": objective}, clashing, "The new objective")


def _change_framework(view: View, name: str) -> None:
    framework = FRAMEWORKS[name]
    clashing = {
        "sharding": view.value("sharding") not in framework.shardings,
        "pipeline_parallel": not framework.has_own_model,
    }
    view.set_with(
        {"framework": name}, {field: None for field, clashes in clashing.items() if clashes}, "The new framework"
    )


def _change_gpu_count(view: View, gpus: int) -> None:
    view.set_with({"gpus": gpus}, {"nodes": None} if gpus % view.value("nodes") else {}, "The new count of GPUs")
