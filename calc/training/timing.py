"""Step time: the traced work against the GPU's rates, plus whatever communication and offload fail to hide."""

from collections import Counter
from dataclasses import dataclass, replace
from math import hypot, log2

from calc.hardware import Gpu
from calc.profiles.format import BACKWARD, FORWARD, RECOMPUTE, REFERENCE
from calc.scenario import Scenario
from calc.training.layout import Collective, Layout

Work = Counter[tuple[str, str]]


@dataclass(frozen=True)
class Efficiency:
    """Shares of the datasheet's rates that real kernels reach, and the CPU's time to launch one."""

    half_matmul: float
    fp32_matmul: float
    attention: float
    bandwidth: float
    launch_seconds: float


# Fitted to presets/measured/training.csv by calc.training.calibration; a test holds them to that fit.
FITTED = {
    "turing": Efficiency(0.313, 0.376, 0.185, 0.921, 3.37e-5),
    "ampere": Efficiency(0.834, 0.773, 0.442, 0.803, 1.51e-5),
}
# Other cards take the A100's constants, since a T4 is held back by its 70 W. Products scale with the card's measured
# ceiling. FlashAttention-2 reaches 35% of an H100's peak (Shah et al. 2024), which later cards are given too.
_A100_MATMUL_SHARE, _USUAL_MATMUL_SHARE = 0.87, 0.8
_ATTENTION = {
    "volta": FITTED["turing"].attention,
    "ampere": FITTED["ampere"].attention,
    "ada": FITTED["ampere"].attention,
}
_LATER_ATTENTION = 0.35

# Assumed, and barely tested by the two-GPU runs: the share of a link that a large collective gets, and the latency of
# one level of its tree.
_LINK_EFFICIENCY, _HOP_SECONDS = 0.8, 1e-5
ASSUMED_HOST_GBS = 25.0  # PCIe 4.0 x16, for a card with no figure
# Assumed, for a node's cores together. Adam moves 30 bytes for each parameter: DeepSpeed's one pass at 120 GB/s, a
# two-socket server's memory, and torch's at six times as long.
_CPU_SECONDS_PER_ELEMENT = {"deepspeed": 2.5e-10, "torch": 1.5e-9}

PARTS = ("forward", "recompute", "backward", "optimizer", "collectives", "host transfer")


def efficiency_of(gpu: Gpu) -> Efficiency:
    if gpu.generation == "turing":
        return FITTED["turing"]
    share = gpu.matmul_share or (_A100_MATMUL_SHARE if gpu.generation == "ampere" else _USUAL_MATMUL_SHARE)
    products = FITTED["ampere"].half_matmul * share / _A100_MATMUL_SHARE
    return replace(FITTED["ampere"], half_matmul=products, attention=_ATTENTION.get(gpu.generation, _LATER_ATTENTION))


@dataclass(frozen=True)
class StepTime:
    parts: dict[str, float]  # the seconds that each adds, after overlap
    collective_seconds: float  # before overlap

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())


def transfer_seconds(size: float, gpu: Gpu) -> float:
    return size / ((gpu.host_gbs or ASSUMED_HOST_GBS) * 1e9)


def step_time(run: Scenario, gpu: Gpu, work: Work, layout: Layout, efficiency: Efficiency) -> StepTime | None:
    """None where the GPU's rates are not on record."""
    if not gpu.half_tflops:
        return None
    forward, reference, recompute, backward = (
        run.grad_accum * _phase_seconds(work, phase, gpu, efficiency)
        for phase in (FORWARD, REFERENCE, RECOMPUTE, BACKWARD)
    )
    forward += reference
    optimizer = layout.step_traffic / (gpu.bandwidth_gbs * 1e9 * efficiency.bandwidth)
    if layout.cpu_optimizer:
        optimizer += layout.cpu_updated_elements * run.gpus / run.nodes * _CPU_SECONDS_PER_ELEMENT[layout.cpu_optimizer]

    later = recompute + backward
    cover = {"forward": forward, "backward": later, "last backward": later / run.grad_accum, "nothing": 0.0}
    waited = total = 0.0
    for collective in layout.collectives:
        seconds = _collective_seconds(collective, run, gpu)
        # One call's worth, the first or the last, has nothing to run beside.
        hidden = min(seconds * (1 - 1 / max(collective.calls, 1)), cover[collective.hidden_behind])
        cover[collective.hidden_behind] -= hidden
        waited, total = waited + seconds - hidden, total + seconds
    transfer = transfer_seconds(layout.to_host + layout.to_gpu, gpu)
    transfer -= min(transfer_seconds(layout.overlapped_transfer, gpu), later)
    parts = (forward, recompute, backward, optimizer, waited, max(transfer, 0.0))
    return StepTime(dict(zip(PARTS, parts, strict=True)), total)


def _phase_seconds(work: Work, phase: str, gpu: Gpu, efficiency: Efficiency) -> float:
    assert gpu.half_tflops
    half_rate = gpu.half_tflops * 1e12
    fp32_rate = gpu.fp32_tflops * 1e12 if gpu.fp32_tflops else half_rate / 16  # an A100's ratio
    on_gpu = (
        work[phase, "half_flops"] / (half_rate * efficiency.half_matmul)
        + work[phase, "fp32_flops"] / (fp32_rate * efficiency.fp32_matmul)
        + work[phase, "attention_flops"] / (half_rate * efficiency.attention)
        + work[phase, "bytes"] / (gpu.bandwidth_gbs * 1e9 * efficiency.bandwidth)
    )
    # The CPU launches while the GPU works: the slower sets the pace, and near a tie each waits for the other.
    return hypot(on_gpu, work[phase, "kernels"] * efficiency.launch_seconds)


def _collective_seconds(collective: Collective, run: Scenario, gpu: Gpu) -> float:
    per_node = run.gpus // run.nodes
    inside = gpu.peer_gbs or gpu.host_gbs or ASSUMED_HOST_GBS
    # Rings across nodes use every GPU's adapter at once.
    spanning = (
        inside if run.nodes == 1 else run.network_gbs if per_node == 1 else min(inside, run.network_gbs * per_node)
    )
    ranks, gbs = {"all": (run.gpus, spanning), "node": (per_node, inside), "nodes": (run.nodes, run.network_gbs)}[
        collective.across
    ]
    sent = collective.bytes * (ranks - 1) / ranks
    seconds = sent / (gbs * 1e9 * _LINK_EFFICIENCY) + collective.calls * _HOP_SECONDS * log2(ranks)
    return seconds * (2 if collective.kind == "all-reduce" else 1)


def model_flops(work: Work) -> float:
    """What MFU counts: recomputation is left out."""
    return sum(amount for (phase, kind), amount in work.items() if phase != RECOMPUTE and kind.endswith("flops"))
