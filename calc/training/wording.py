"""A training result in words and rows, for the page and the command alike."""

from collections.abc import Callable

from calc.device.program import Part
from calc.device.rates import efficiency_of
from calc.device.tally import Moment
from calc.job.tasks import SOUND
from calc.results.records import further_warnings
from calc.training.holdings import largest_tensors, place_of
from calc.training.program import EVALUATION, GENERATION, PHASES, STEADY_STEP
from calc.training.result import PRICED_TOKENS, TrainingResult
from calc.training.timing import has_tuned_attention, model_flops
from calc.units import DTYPE_BYTES, format_bytes, format_count, format_seconds, format_usd

PART_NAMES = tuple(part.name.lower() for part in Part)
TITLES = {
    "weights": "Weights",
    "gradients": "Gradients",
    "optimizer": "Optimizer",
    "activations": "Activations",
    "temporary": "Temporary",
    "communication": "Communication",
    "rollout": "vLLM",
    "uncounted": "Outside torch",
    "context": "CUDA context",
    "slack": "Allocator's cache",
}
IF_IT_FITTED = "if it fitted"
METHOD_TITLES = {"full": "full fine-tune", "lora": "LoRA", "qlora": "QLoRA"}
MEMORY_HEADER = ("Part", "At the peak", "What it is")
TENSOR_HEADER = ("Tensor", "Copies", "Size")
PHASE_HEADER = ("Phase", "Allocated on the GPU", "Host RAM on each node")
HOST_TITLES = {
    "loading": "While loading",
    "training": "While training",
    "generation": "While generating",
    "evaluation": "While evaluating",
    "saving": "While saving",
}


def summary(result: TrainingResult) -> str:
    run = result.scenario
    method = METHOD_TITLES[run.method]
    degrees = {name: getattr(run, f"{name}_parallel") for name in ("tensor", "context", "pipeline", "expert")}
    layout = [run.framework] * (run.framework != "transformers") + [run.sharding] * (run.sharding != "none")
    sharding = "".join(
        f", {part}" for part in (*layout, *(f"{name} {ways}" for name, ways in degrees.items() if ways > 1))
    )
    job = result.job
    doing = [method, job.objective.title, "" if result.job.task.language else job.task.title, batch_text(result)]
    size, what = format_count(result.parameters), ", ".join(filter(None, doing))
    return f"{job.model.name} ({size}), {what}, on {run.gpus:,} x {result.job.gpu.name}{sharding}"


def batch_text(result: TrainingResult) -> str:
    job, run = result.job, result.scenario
    if job.graph.task == "module":
        return f"a microbatch of {run.micro_batch:,}"
    if job.graph.image_size:
        return f"{_counted(run.micro_batch, 'image')} of {' x '.join(map(str, job.graph.image_size))}"
    if job.task.takes == SOUND:
        frames = job.model.inventory.config.get("max_source_positions", run.seq_len)
        return f"{_counted(run.micro_batch, 'clip')} of {frames:,} frames"
    pairs = " pairs" * (job.task.sides * job.objective.sequences > 1)
    images = f" with {_counted(run.images, 'image')} each" * job.graph.images
    return f"{run.micro_batch:,}{pairs} x {run.seq_len:,} tokens{images}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def card_parts(result: TrainingResult) -> dict[str, int]:
    """The whole card at the run's highest moment. They sum to `device_bytes.expected`."""
    return _card_at(result, result.memory.run_peak, result.memory.fit.playback.peak)


def card_parts_by_phase(result: TrainingResult) -> dict[str, dict[str, int]]:
    """For a run that generates: the whole card at the highest moment of each of its phases after loading."""
    tally, reserved = result.memory.demand.tally, result.memory.fit.playback.peaks
    sections = [name for name in (GENERATION, STEADY_STEP, EVALUATION) if name in reserved]
    return {
        PHASES[name].capitalize(): _card_at(result, tally.highest_moment(name), reserved[name]) for name in sections
    }


def _card_at(result: TrainingResult, moment: Moment, reserved: int) -> dict[str, int]:
    fit, parts = result.memory.fit, dict(zip(PART_NAMES, moment.parts, strict=True))
    return parts | {
        "uncounted": fit.paged_bytes + fit.shared_bytes,
        "context": fit.context_bytes + fit.nccl_bytes,
        "slack": reserved - sum(parts.values()),
    }


def host_parts(result: TrainingResult) -> dict[str, int]:
    return {PART_NAMES[part]: size for part, size in result.rank.host_parts.items()}


def in_host_ram(result: TrainingResult) -> str:
    return "in host RAM" + (", per GPU" if result.scenario.gpus > 1 else "")


def optimizer_home(result: TrainingResult) -> tuple[float, str]:
    """The states' size for one GPU, and where they live."""
    sharding = result.rank.wrapper
    size = sharding.state_bytes.total + sharding.master_bytes
    if sharding.offloads:
        return sharding.host_parts()[Part.OPTIMIZER], in_host_ram(result)
    return size, "on the GPU, paged" if sharding.state_bytes.paged else "on the GPU"


def explanations(result: TrainingResult) -> dict[str, str]:
    run = result.scenario
    fit, shards, trained = result.memory.fit, result.job.mesh.shards, result.trainable_parameters
    state, home = optimizer_home(result)
    is_sharded = run.sharding not in ("none", "ddp")
    per_parameter = state * (shards if is_sharded else 1) / max(trained, 1)
    stored = run.weight_dtype if run.quantization == "none" else f"{run.quantization}, the rest in 16 or 32 bits"
    kept = "each block's input, and the block being recomputed" if run.checkpointing else "all that backward needs"
    return {
        "weights": f"{result.parameters:,} parameters, loaded in {stored}"
        + (f" ({DTYPE_BYTES[run.weight_dtype]} bytes each)" if run.quantization == "none" and not is_sharded else "")
        + (f", plus {trained:,} in adapters" if run.method != "full" else "")
        + (f", laid out by {run.sharding} over {shards:,} GPUs." if is_sharded else ".")
        + "".join(
            f" A frozen model of {other.parameters:,} lies beside it." for other in result.rank.wrapper.frozen_models
        ),
        "gradients": f"For {trained:,} trained parameters. "
        + ("They leave for the host as they are made." if run.offload != "none" else "They build up during backward."),
        "optimizer": f"{run.optimizer}, {home}: {per_parameter:.2f} bytes for each trained parameter.",
        "activations": f"Traced from the model's code: {kept}.",
        "temporary": "Gradients of activations, autocast's copies of the weights, kernels' buffers, cuBLAS workspaces "
        "and the optimizer step's own copies.",
        "communication": "Gradient buckets, and weights that are gathered or prefetched.",
        "rollout": f"What vLLM holds of its share of {run.gpu_memory_utilization:g}: weights, cache and graphs.",
        "uncounted": "Paged optimizer states, or the host's share of a unified memory.",
        "context": f"Outside torch's counters: {format_bytes(fit.context_bytes)} for the context"
        + (f" and {format_bytes(fit.nccl_bytes)} for NCCL." if fit.nccl_bytes else "."),
        "slack": "Reserved beyond the tensors: blocks kept for reuse, which a full card gives back, and holes.",
    }


def memory_rows(result: TrainingResult) -> list[tuple[str, str, str]]:
    about, shown = explanations(result), result.device_bytes
    parts = [(name, size) for name, size in card_parts(result).items() if size or name in ("gradients", "optimizer")]
    rows = [(TITLES[name], format_bytes(size), about[name]) for name, size in parts]
    span = f"{format_bytes(shown.low)} to {format_bytes(shown.high)}"
    return [
        *rows,
        ("Allocated peak", format_bytes(result.memory.demand.peak), f"torch's own count, in {peak_place(result)}."),
        (
            "Reserved peak",
            format_bytes(result.memory.fit.playback.peak),
            "What torch's allocator takes from the card.",
        ),
        ("Whole card", format_bytes(shown.expected), f"As nvidia-smi would show it: {span}."),
    ]


def peak_place(result: TrainingResult) -> str:
    return place_of(result.memory, result.memory.run_peak)


def tensor_rows(result: TrainingResult) -> list[tuple[str, str, str]]:
    """The largest at the run's highest moment, beside the weights and the optimizer's states."""
    holdings = largest_tensors(result.memory, result.memory.run_peak)
    return [(own.description, f"{own.copies:,}", format_bytes(own.bytes)) for own in holdings]


def phase_rows(result: TrainingResult) -> list[tuple[str, str, str]]:
    phases = result.phases.items()
    return [
        (name.capitalize(), format_bytes(own.allocated_bytes), format_bytes(own.host_bytes)) for name, own in phases
    ]


def host_rows(result: TrainingResult) -> list[tuple[str, str]]:
    rows = [(TITLES[name], format_bytes(size)) for name, size in host_parts(result).items()]
    phases = sorted(result.phases.items(), key=lambda item: item[0] != "training")
    return rows + [(HOST_TITLES[name], format_bytes(own.host_bytes)) for name, own in phases]


def step_range(result: TrainingResult, scale: float = 1, text: Callable[[float], str] = format_seconds) -> str:
    span = result.step_seconds_range
    if span is None or span.low == span.high:
        return "as given" if span else ""
    return f"{text(span.low * scale)} to {text(span.high * scale)}"


def time_rows(result: TrainingResult) -> list[tuple[str, str, str]]:
    """Each as a title, a figure, and its range or basis."""
    run, gpu, seconds = result.scenario, result.job.gpu, result.step_seconds
    if seconds is None or result.tokens_per_second is None:
        return []
    rows = [
        ("Step time", format_seconds(seconds), step_range(result)),
        ("Tokens per second", format_count(result.tokens_per_second), "on all GPUs"),
        ("MFU", "unknown" if result.mfu is None else f"{result.mfu:.0%}", "recomputation left out"),
    ]
    if result.run_seconds:
        rows.append(("Run time", format_seconds(result.run_seconds), step_range(result, result.run_seconds / seconds)))
    if result.gpu_hours and run.gpus > 1:
        rows.append(("GPU-hours", format_count(result.gpu_hours), f"at a goodput of {run.goodput:.0%}"))
    if result.run_usd is not None:
        rows.append(("Run cost", format_usd(result.run_usd), step_range(result, result.run_usd / seconds, format_usd)))
    if run.usd_per_gpu_hour is not None:
        source = gpu.price_note if run.usd_per_gpu_hour == gpu.usd_per_hour else "your price"
        rows.append(("Price per GPU-hour", format_usd(run.usd_per_gpu_hour), source))
    return rows


def time_title(result: TrainingResult) -> str:
    return "Time and cost" + f", {IF_IT_FITTED}: this run can't happen" * (result.verdict == "oom")


def cost_texts(result: TrainingResult) -> tuple[str, str]:
    """The run's cost, or with no tokens given that of the usual amount; and what it is for."""
    tokens, price = result.scenario.tokens, result.scenario.usd_per_gpu_hour
    usd = result._priced_usd
    if usd is None:
        return "unknown", "no price on record" if price is None else "no speed on record"
    return format_usd(usd), f"for {format_count(tokens or PRICED_TOKENS)} tokens"


def as_html(result: TrainingResult) -> str:
    from calc.report import html as notebook

    gpu, timed = result.job.gpu, time_rows(result)
    return notebook.card(
        result.headline,
        notebook.remarks([summary(result), *further_warnings(result)]),
        notebook.memory_bar(card_parts(result), TITLES, gpu.memory_bytes, gpu.name),
        notebook.table(MEMORY_HEADER, memory_rows(result)),
        notebook.table((time_title(result), "", ""), timed) if timed else "",
    )


def time_basis(result: TrainingResult) -> str:
    run = result.scenario
    gpu, efficiency = result.job.gpu, efficiency_of(result.job.gpu)
    attention = efficiency.tuned_attention if has_tuned_attention(result.job) else efficiency.attention
    moved = sum(amount for (_, kind), amount in result.timing.work.items() if kind == "bytes")
    text = (
        f"One microbatch is {model_flops(result.timing.work) / 1e12:,.1f} TFLOP without recomputation, and moves "
        f"{format_bytes(moved)}. The {gpu.name} is taken to reach {efficiency.half_matmul:.0%} of its "
        f"{gpu.half_tflops or 0:,.0f} TFLOP/s in 16-bit products, {attention:.0%} in attention, and "
        f"{efficiency.bandwidth:.0%} of its {gpu.bandwidth_gbs:,.0f} GB/s."
    )
    if result.timing.modelled and run.gpus > 1:
        hidden = result.timing.modelled.collective_seconds - result.timing.modelled.parts["collectives"]
        text += f" Collectives take {format_seconds(result.timing.modelled.collective_seconds)}, of which "
        text += f"{format_seconds(max(hidden, 0))} runs beside the passes."
    return text


def deepspeed_remark(result: TrainingResult) -> str | None:
    theirs = result.deepspeed_estimate
    if theirs is None:
        return "DeepSpeed has no estimator for stage 1." if result.job.sharding.library == "deepspeed" else None
    return (
        f"DeepSpeed's own estimator gives {format_bytes(theirs.gpu_bytes)} for each GPU, beside our "
        f"{format_bytes(result.device_bytes.expected)}, and {format_bytes(theirs.host_bytes)} of host RAM. It counts "
        "model states only, as if every weight trained: no activations, logits, buckets, prefetched weights, step "
        "temporaries, CUDA context or NCCL. Its host figure includes a factor of 1.5."
    )
