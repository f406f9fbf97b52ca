"""A training scenario's result."""

from operator import attrgetter

from calc.hardware import Gpu, find_gpu
from calc.models.source import load_model
from calc.profiles.profile import Profile
from calc.profiles.supply import profile_for
from calc.results import Range, Verdict, worst
from calc.scenario import Scenario, common_notes, field_specs
from calc.store import MemoryCache
from calc.training import remarks
from calc.training.fsdp import fsdp_layout
from calc.training.layout import Layout, Setting
from calc.training.replay import Replay, events_at
from calc.training.replicated import replicated_layout
from calc.training.result import Breakdown, TrainingResult, Workings
from calc.training.settings import FSDP, ZERO, graph_of, resolve, sequences_in_pass
from calc.training.timing import FITTED, StepTime, efficiency_of, model_flops, step_time, transfer_seconds
from calc.training.verdict import INEXACT_SHARE, ROUGH_SHARE, Card, card_use, judge
from calc.training.weights import BLOCK_BYTES, weights_of
from calc.training.zero import deepspeed_estimate, zero_layout
from calc.units import GIB, format_bytes

_BLAS_HANDLES = 2  # one for the forward thread and one for autograd's
# Factors either side of our step time: enough for every measured run, and more where nothing
# like the run was timed.
_TIME_SPREAD, _UNTIMED_SPREAD = 1.4, 1.7

_NOT_REPLAYED = ("model", "gpu", "usd_per_gpu_hour", "max_memory")  # the profile stands for the model
_step_fields = attrgetter(*(name for name in field_specs() if name not in _NOT_REPLAYED))
_replays: MemoryCache[tuple[Setting, Layout, Replay]] = MemoryCache(48)


def replay_step(
    run: Scenario, profile: Profile, workspace_bytes: int = 0, block_bytes: int = BLOCK_BYTES
) -> tuple[Setting, Layout, Replay]:
    setting = Setting(run, profile, weights_of(profile, run.quantization, run.shared_groups))
    events = events_at(profile, setting.weights, sequences_in_pass(run), run.seq_len, block_bytes)
    strategy = zero_layout if run.sharding in ZERO else fsdp_layout if run.sharding in FSDP else replicated_layout
    layout = strategy(setting, events.made)
    replay = Replay(setting, events, layout, workspace_bytes)
    if replay.offloaded_checkpoints:
        layout.host["activations"] = replay.offloaded_checkpoints
        moved = run.grad_accum * replay.offloaded_checkpoints
        layout.to_host, layout.to_gpu = layout.to_host + moved, layout.to_gpu + moved
    return setting, layout, replay


def _replay_once(run: Scenario, profile: Profile, workspace_bytes: int) -> tuple[Setting, Layout, Replay]:
    """A search or a plan tries one step on many cards. What is returned is shared, and must not be changed."""
    key = profile, workspace_bytes, _step_fields(run)
    return _replays.get(key) or _replays.put(key, replay_step(run, profile, workspace_bytes))


def estimate_training(scenario: Scenario) -> TrainingResult:
    model, gpu = load_model(scenario.model), find_gpu(scenario.gpu)
    run = resolve(scenario, model, gpu)
    graph = graph_of(run, gpu)
    profile = profile_for(model, graph, sequences_in_pass(run), run.seq_len)
    setting, layout, replay = _replay_once(run, profile, _BLAS_HANDLES * gpu.traits.blas_workspace_bytes)
    weights = setting.weights

    peak = sum(replay.peak.parts)
    host_parts = {name: int(size * setting.gpus_per_node) for name, size in layout.host.items() if size}
    host_bytes = sum(host_parts.values())
    doubt = ROUGH_SHARE if profile.rough else INEXACT_SHARE if profile.scans or not profile.exact else 0
    margin = int(doubt * replay.short_lived_bytes)
    shared_memory = sum(layout.host.values()) if gpu.host_link == "unified" else 0
    card = card_use(gpu, peak, replay.churn_bytes, margin, layout.paged + shared_memory, run.gpus > 1)
    verdict, headline = _verdict(run, gpu, card, layout, host_bytes, shared_memory)

    work = profile.work(sequences_in_pass(run), run.seq_len)
    time = step_time(run, gpu, work, layout, efficiency_of(gpu))
    unchecked = remarks.unchecked(run, model, profile, gpu)
    peak_flops = 1e12 * ((gpu.fp32_tflops if graph.compute_dtype == "fp32" else gpu.half_tflops) or 0)
    ideal_seconds = run.grad_accum * model_flops(work) / peak_flops if peak_flops else None
    seconds, spread = _step_seconds(run, gpu, profile, time, ideal_seconds)
    tokens_per_step = sequences_in_pass(run) * run.seq_len * run.grad_accum * run.gpus
    run_seconds = -(-run.tokens // tokens_per_step) * seconds if run.tokens and seconds else None
    price = run.usd_per_gpu_hour

    warnings = [*remarks.warnings_on(run, model, graph, profile), *layout.warnings]
    notes = [*model.notes, *common_notes(scenario, gpu), *layout.notes, *remarks.notes_on(run, model, profile, gpu)]
    if fallback := remarks.math_kernel_bytes(run, model, graph):
        would_overflow = card.least <= gpu.memory_bytes < card.needed + fallback
        (warnings if would_overflow else notes).append(remarks.math_kernel_remark(fallback))
    if unchecked:
        notes.append(f"Never checked on a GPU: {', '.join(unchecked)}.")
    return TrainingResult(
        verdict=verdict,
        headline=headline + (" (rough)" if profile.rough else ""),
        device_bytes=card.shown,
        needed_bytes=max(card.needed, int(layout.gpu_loading) + card.context),
        peak_allocated_bytes=peak,
        breakdown=Breakdown(*replay.peak.parts),
        parameters=weights.parameters,
        trainable_parameters=weights.trainable,
        host_bytes=host_bytes,
        host_loading_bytes=int(layout.host_loading),
        transfer_seconds=transfer_seconds(layout.to_host + layout.to_gpu, gpu),
        step_seconds=seconds,
        step_seconds_range=Range(seconds / spread, seconds * spread) if seconds else None,
        tokens_per_second=tokens_per_step / seconds if seconds else None,
        mfu=ideal_seconds / seconds if ideal_seconds and seconds else None,
        run_seconds=run_seconds,
        run_usd=run_seconds / 3600 * run.gpus * price if run_seconds and price is not None else None,
        deepspeed_estimate=deepspeed_estimate(
            run.sharding,
            weights.parameters,
            weights.largest_elements,
            run.gpus,
            run.nodes,
            run.offload,
            run.sharded_init,
        ),
        rough=bool(profile.rough),
        notes=(*warnings, *notes),
        scenario=run,
        _workings=Workings(
            model.name, gpu, layout, replay, card, work, time, host_parts, tuple(warnings), tuple(unchecked)
        ),
    )


def _step_seconds(
    run: Scenario, gpu: Gpu, profile: Profile, time: StepTime | None, ideal_seconds: float | None
) -> tuple[float | None, float]:
    """The step's time, and the factor by which it may be off."""
    if run.measured_step_seconds:
        return run.measured_step_seconds, 1.0
    if run.mfu and ideal_seconds:
        return ideal_seconds / run.mfu, 1.0
    unusual = profile.rough or profile.scans or profile.expert_row_bytes or run.offload != "none" or run.nodes > 1
    spread = _UNTIMED_SPREAD if unusual or gpu.generation not in FITTED else _TIME_SPREAD
    return time.seconds if time else None, spread


def _verdict(
    run: Scenario, gpu: Gpu, card: Card, layout: Layout, host_bytes: int, shared_memory: float
) -> tuple[Verdict, str]:
    capacity = gpu.memory_bytes
    on_gpu = judge(card.least + shared_memory, card.needed, capacity)
    of_card = f"of {_gib(gpu.memory_gib * GIB)} GiB" + (" on each GPU" if run.gpus > 1 else "")
    used = f"{_gib(card.shown.expected)} {of_card}"
    sentence = {
        "fits": f"Fits: {used}",
        "tight": f"Tight: {used}. It may run, but leaves the allocator little room",
        "oom": f"Does not fit: needs {used}",
    }[on_gpu]
    if on_gpu == "tight" and card.shown.expected > capacity:
        least, usual = _gib(card.least + shared_memory), _gib(card.shown.expected)
        sentence = f"Tight: at least {least} {of_card}, and {usual} with the usual slack"
    if on_gpu != "oom" and layout.gpu_loading + card.context > capacity:
        size = format_bytes(layout.gpu_loading)
        return "oom", f"Does not fit: without sharded loading, the whole {size} model must first fit on one GPU"
    if run.host_ram_gib is None:
        return on_gpu, sentence
    spilled = min(layout.paged, max(0, card.needed - capacity)) * run.gpus / run.nodes
    need = max(host_bytes + spilled, layout.host_loading)
    on_host = judge(need, need * run.host_safety_factor, run.host_ram_gib * GIB)
    if worst(on_gpu, on_host) == on_gpu:
        return on_gpu, sentence
    when = "loading" if need == layout.host_loading else "training"
    opening = "Does not fit in" if on_host == "oom" else "Tight in"
    return on_host, f"{opening} host RAM: {when} takes {_gib(need)} of {_gib(run.host_ram_gib * GIB)} GiB on each node"


def _gib(size: float) -> str:
    gib = size / GIB
    return f"{gib:,.0f}" if gib >= 100 else f"{gib:.1f}"
