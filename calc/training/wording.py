"""A training result in words and rows, for the page and the command alike."""

from collections.abc import Callable

from calc.training.result import TrainingResult
from calc.training.timing import efficiency_of, model_flops
from calc.units import DTYPE_BYTES, format_bytes, format_count, format_seconds, format_usd

TITLES = {
    "weights": "Weights",
    "gradients": "Gradients",
    "optimizer": "Optimizer",
    "activations": "Activations",
    "temporary": "Temporary",
    "communication": "Communication",
    "uncounted": "Outside torch",
    "context": "CUDA context",
    "slack": "Allocator slack",
}
MEMORY_HEADER = ("Part", "At the peak", "What it is")


def summary(result: TrainingResult) -> str:
    run, workings = result.scenario, result._workings
    method = {"full": "full fine-tune", "lora": "LoRA", "qlora": "QLoRA"}[run.method]
    sharding = "" if run.sharding == "none" else f", {run.sharding}"
    shape = f"{run.micro_batch:,} x {run.seq_len:,} tokens"
    size = format_count(result.parameters)
    return f"{workings.model_name} ({size}), {method}, {shape}, on {run.gpus:,} x {workings.gpu.name}{sharding}"


def card_parts(result: TrainingResult) -> dict[str, int]:
    """The whole card at the peak. They sum to `device_bytes.expected`."""
    card = result._workings.card
    rest = {"uncounted": card.uncounted, "context": card.context + card.nccl, "slack": card.slack}
    return result.breakdown.to_dict() | rest


def in_host_ram(result: TrainingResult) -> str:
    return "in host RAM" + (", per GPU" if result.scenario.gpus > 1 else "")


def optimizer_home(result: TrainingResult) -> tuple[float, str]:
    """The states' size for one GPU, and where they live."""
    layout = result._workings.layout
    if layout.cpu_optimizer:
        return layout.host["optimizer"], in_host_ram(result)
    return layout.optimizer + layout.paged, "on the GPU, paged" if layout.paged else "on the GPU"


def explanations(result: TrainingResult) -> dict[str, str]:
    run, workings = result.scenario, result._workings
    layout, card, trained = workings.layout, workings.card, result.trainable_parameters
    state, home = optimizer_home(result)
    shards = run.gpus // (run.nodes if run.hybrid_shard and run.sharding.startswith("fsdp") else 1)
    is_sharded = run.sharding not in ("none", "ddp")
    per_parameter = state * (shards if is_sharded else 1) / max(trained, 1)
    stored = run.weight_dtype if run.quantization == "none" else f"{run.quantization}, the rest in 16 or 32 bits"
    kept = "each block's input, and the block being recomputed" if run.checkpointing else "all that backward needs"
    return {
        "weights": f"{result.parameters:,} parameters, loaded in {stored}"
        + (f" ({DTYPE_BYTES[run.weight_dtype]} bytes each)" if run.quantization == "none" and not is_sharded else "")
        + (f", plus {trained:,} in adapters" if run.method != "full" else "")
        + (f", laid out by {run.sharding} over {shards:,} GPUs." if is_sharded else "."),
        "gradients": f"For {trained:,} trained parameters. "
        + ("They leave for the host as they are made." if layout.cpu_optimizer else "They build up during backward."),
        "optimizer": f"{run.optimizer}, {home}: {per_parameter:.2f} bytes for each trained parameter.",
        "activations": f"Traced from the model's code: {kept}.",
        "temporary": "Gradients of activations, autocast's copies of the weights, kernels' buffers, cuBLAS workspaces "
        "and the optimizer step's own copies.",
        "communication": "Gradient buckets, and weights that are gathered or prefetched.",
        "uncounted": "Paged optimizer states, or the host's share of a unified memory.",
        "context": f"Outside torch's counters: {format_bytes(card.context)} for the context"
        + (f" and {format_bytes(card.nccl)} for NCCL." if card.nccl else "."),
        "slack": "Blocks that the allocator has cached and can't reuse. It grows with short-lived memory.",
    }


def memory_rows(result: TrainingResult) -> list[tuple[str, str, str]]:
    about, shown = explanations(result), result.device_bytes
    parts = [(name, size) for name, size in card_parts(result).items() if size or name in ("gradients", "optimizer")]
    rows = [(TITLES[name], format_bytes(size), about[name]) for name, size in parts]
    span = f"{format_bytes(shown.low)} to {format_bytes(shown.high)}"
    return [
        *rows,
        ("Allocated peak", format_bytes(result.peak_allocated_bytes), f"torch's own count, in {peak_place(result)}."),
        ("Whole card", format_bytes(shown.expected), f"As nvidia-smi would show it: {span}."),
    ]


def peak_place(result: TrainingResult) -> str:
    place = result._workings.replay.peak.place
    return place if place.startswith("the ") else f"the {place}"


def host_rows(result: TrainingResult) -> list[tuple[str, str]]:
    rows = [(TITLES[name], format_bytes(size)) for name, size in result._workings.host_parts.items()]
    rows += [("While training", format_bytes(result.host_bytes))]
    return [*rows, ("While loading", format_bytes(result.host_loading_bytes))]


def step_range(result: TrainingResult, scale: float = 1, text: Callable[[float], str] = format_seconds) -> str:
    span = result.step_seconds_range
    if span is None or span.low == span.high:
        return "as given" if span else ""
    return f"{text(span.low * scale)} to {text(span.high * scale)}"


def time_rows(result: TrainingResult) -> list[tuple[str, str, str]]:
    """Each as a title, a figure, and its range or basis."""
    run, gpu, seconds = result.scenario, result._workings.gpu, result.step_seconds
    if seconds is None or result.tokens_per_second is None:
        return []
    rows = [
        ("Step time", format_seconds(seconds), step_range(result)),
        ("Tokens per second", format_count(result.tokens_per_second), "on all GPUs"),
        ("MFU", "unknown" if result.mfu is None else f"{result.mfu:.0%}", "recomputation left out"),
    ]
    if result.run_seconds:
        rows.append(("Run time", format_seconds(result.run_seconds), step_range(result, result.run_seconds / seconds)))
    if result.run_usd is not None:
        rows.append(("Run cost", format_usd(result.run_usd), step_range(result, result.run_usd / seconds, format_usd)))
    if run.usd_per_gpu_hour is not None:
        source = gpu.price_note if run.usd_per_gpu_hour == gpu.usd_per_hour else "your price"
        rows.append(("Price per GPU-hour", format_usd(run.usd_per_gpu_hour), source))
    return rows


def time_basis(result: TrainingResult) -> str:
    run, workings = result.scenario, result._workings
    gpu, efficiency = workings.gpu, efficiency_of(workings.gpu)
    moved = sum(amount for (_, kind), amount in workings.work.items() if kind == "bytes")
    text = (
        f"One microbatch is {model_flops(workings.work) / 1e12:,.1f} TFLOP without recomputation, and moves "
        f"{format_bytes(moved)}. The {gpu.name} is taken to reach {efficiency.half_matmul:.0%} of its "
        f"{gpu.half_tflops or 0:,.0f} TFLOP/s in 16-bit products, {efficiency.attention:.0%} in attention, and "
        f"{efficiency.bandwidth:.0%} of its {gpu.bandwidth_gbs:,.0f} GB/s."
    )
    if workings.time and run.gpus > 1:
        hidden = workings.time.collective_seconds - workings.time.parts["collectives"]
        text += f" Collectives take {format_seconds(workings.time.collective_seconds)}, of which "
        text += f"{format_seconds(max(hidden, 0))} runs beside the passes."
    return text


def deepspeed_remark(result: TrainingResult) -> str | None:
    theirs = result.deepspeed_estimate
    if theirs is None:
        return "DeepSpeed has no estimator for stage 1." if result.scenario.sharding == "zero1" else None
    return (
        f"DeepSpeed's own estimator gives {format_bytes(theirs.gpu_bytes)} for each GPU, beside our "
        f"{format_bytes(result.device_bytes.expected)}, and {format_bytes(theirs.host_bytes)} of host RAM. It counts "
        "model states only, as if every weight trained: no activations, logits, buckets, prefetched weights, step "
        "temporaries, CUDA context or NCCL. Its host figure includes a factor of 1.5."
    )
