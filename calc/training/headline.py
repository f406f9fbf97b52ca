"""A training verdict as one sentence, which names the phase that fails."""

from calc.job.job import Host
from calc.results.records import HeadlineMemory, worst
from calc.training.gpu_memory import GpuMemory
from calc.training.host_memory import HostMemory
from calc.training.program import NEXT_STEP, PHASES
from calc.units import GIB


def headline_memory(memory: GpuMemory) -> HeadlineMemory:
    """The whole card, as nvidia-smi would show it."""
    return HeadlineMemory(memory.fit.shown.expected, memory.job.gpu.memory_bytes)


def headline_of(memory: GpuMemory, host: HostMemory) -> str:
    is_gpu_worst = worst(memory.fit.verdict, host.verdict) == memory.fit.verdict
    sentence = _on_gpu(memory) if is_gpu_worst else _on_host(host, memory.job.host)
    return f"{sentence} (rough)" if memory.rank.profile.rough else sentence


def _on_gpu(memory: GpuMemory) -> str:
    fit, capacity = memory.fit, memory.job.gpu.memory_bytes
    of_card = f"of {_gib(capacity)} GiB"
    if memory.job.mesh.gpus > 1:
        of_card += " on each GPU"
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
        of_phase = _gib(in_phase + fit.outside_bytes)
        return f"Does not fit: {phase} needs {of_phase} {of_card}, and the whole run {_gib(fit.shown.expected)}"
    return f"Does not fit: {phase} needs {used}"


def _on_host(memory: HostMemory, host: Host) -> str:
    phase, need = memory.peak
    opening = "Does not fit in" if memory.verdict == "oom" else "Tight in"
    ram = _gib(host.ram_bytes)
    of_node = f"the usual {ram}" if host.is_usual else ram
    return f"{opening} host RAM: {phase} takes {_gib(need)} of {of_node} GiB on each node"


def _gib(size: float) -> str:
    gib = size / GIB
    return f"{gib:,.0f}" if gib >= 100 else f"{gib:.1f}"
