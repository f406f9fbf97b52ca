"""A training verdict as one sentence, which names the phase that fails."""

from calc.job.resolving import has_usual_host_ram, host_ram_bytes
from calc.results.records import worst
from calc.training.program import NEXT_STEP, PHASES
from calc.training.workings import Workings
from calc.units import GIB


def headline_of(workings: Workings) -> str:
    on_gpu = workings.fit.verdict
    sentence = _on_gpu(workings) if worst(on_gpu, workings.host_verdict) == on_gpu else _on_host(workings)
    return sentence + " (rough)" * bool(workings.profile.rough)


def _on_gpu(workings: Workings) -> str:
    fit, capacity = workings.fit, workings.gpu.memory_bytes
    of_card = f"of {_gib(capacity)} GiB" + " on each GPU" * (workings.job.mesh.gpus > 1)
    used = f"{_gib(fit.shown.expected)} {of_card}"
    if fit.verdict == "fits":
        return f"Fits: {used}"
    section = fit.failing_section()
    phase = f"the {section}" if section == NEXT_STEP else PHASES[section]
    if fit.verdict == "tight" and fit.shown.expected > capacity:
        return f"Tight: {phase} needs from {_gib(fit.least_bytes)} to {used}. It may run, or may not"
    if fit.verdict == "tight":
        return f"Tight: {phase} takes {used}. It may run, but leaves the allocator little room"
    if not fit.is_hopeless:
        tensors = _gib(fit.tensor_bytes)
        return f"Does not fit: {phase} needs {used}, though without fragmentation {tensors} would do"
    in_phase = max(size for name, size in fit.playback.peaks.items() if PHASES[name] == PHASES[section])
    if in_phase < 0.99 * fit.playback.peak:
        own = _gib(in_phase + fit.outside_bytes)
        return f"Does not fit: {phase} needs {own} {of_card}, and the whole run {_gib(fit.shown.expected)}"
    return f"Does not fit: {phase} needs {used}"


def _on_host(workings: Workings) -> str:
    phase, need = workings.host_need
    opening = "Does not fit in" if workings.host_verdict == "oom" else "Tight in"
    run = workings.job.run
    ram = _gib(host_ram_bytes(run))
    of_node = f"the usual {ram}" if has_usual_host_ram(run) else ram
    return f"{opening} host RAM: {phase} takes {_gib(need)} of {of_node} GiB on each node"


def _gib(size: float) -> str:
    gib = size / GIB
    return f"{gib:,.0f}" if gib >= 100 else f"{gib:.1f}"
