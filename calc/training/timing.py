"""Step time: the traced work against the GPU's rates, plus whatever communication and offload fail to hide."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from calc.device.rates import Efficiency, Links, host_update_seconds, kernel_seconds, peer_gbs, transfer_seconds
from calc.job.job import Job
from calc.profiles.format import BACKWARD, CONTEXT, EXPERT, FORWARD, RECOMPUTE, REFERENCE, TENSOR
from calc.profiles.profile import Work
from calc.training.movement import Movement

PARTS = ("forward", "recompute", "backward", "optimizer", "collectives", "host transfer", "generation", "bubble")
_PASSES = (FORWARD, REFERENCE, RECOMPUTE, BACKWARD)


class StageTime(NamedTuple):
    """For one microbatch."""

    passes: dict[str, float]  # its kernels, by phase
    waits: dict[str, float]  # for the collectives inside the model, by phase

    @property
    def forward_and_backward(self) -> tuple[float, float]:
        forward, reference, recompute, backward = (self.passes[phase] + self.waits[phase] for phase in _PASSES)
        return forward + reference, recompute + backward


class StepTime(NamedTuple):
    parts: dict[str, float]  # the seconds that each adds, after overlap
    collective_seconds: float  # before overlap
    stages: list[StageTime]

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())


def step_time(
    job: Job,
    stage_work: list[Work],
    hidden_bytes: float,
    movement: Movement,
    efficiency: Efficiency,
    generation_seconds: float,
) -> StepTime | None:
    """The slowest rank of a pipeline sets its pace. None where the GPU's rates are not on record."""
    gpu, microbatches, ranks = job.gpu, job.run.grad_accum, job.mesh.pipeline
    if not gpu.half_tflops:
        return None
    if has_tuned_attention(job):
        efficiency = replace(efficiency, attention=efficiency.tuned_attention)
    links = _links(job)
    distinct = {id(work): work for work in stage_work}
    timed = {key: _stage_time(job, work, links, efficiency) for key, work in distinct.items()}
    stages = [timed[id(work)] for work in stage_work]
    lengths = [sum(stage.forward_and_backward) for stage in stages]
    slowest = max(range(ranks), key=lambda rank: sum(lengths[rank::ranks]))
    own = stages[slowest::ranks]
    forward, reference, recompute, backward = (
        microbatches * sum(stage.passes[phase] for stage in own) for phase in _PASSES
    )
    forward += reference
    waited = microbatches * sum(sum(stage.waits.values()) for stage in own)
    bubble = 0.0
    if ranks > 1:  # the first microbatch passes the other ranks before this one starts, and the last after it ends
        sending = 2 * links["pipeline"].send_seconds(hidden_bytes)
        bubble = (sum(lengths) - sum(lengths[slowest::ranks])) / len(own) + (ranks - 1) * sending
        waited += microbatches * len(own) * sending
    optimizer = kernel_seconds({"bytes": movement.optimizer_bytes}, gpu, efficiency)
    optimizer += host_update_seconds(movement.cpu_updates, job.mesh.per_node, movement.cpu_fused)

    later, total = recompute + backward, waited
    cover = {"forward": forward, "backward": later, "nothing": 0.0}
    cover |= {"first forward": forward / microbatches, "last backward": later / microbatches}
    for collective in movement.collectives:
        halves = 2 if collective.kind == "all-reduce" else 1
        seconds = halves * links[collective.across].ring_seconds(collective.bytes, collective.calls)
        # One call's worth, the first or the last, has nothing to run beside.
        hidden = min(seconds * (1 - 1 / max(collective.calls, 1)), cover[collective.hidden_behind])
        cover[collective.hidden_behind] -= hidden
        waited, total = waited + seconds - hidden, total + seconds
    transfer = transfer_seconds(movement.to_host + movement.to_gpu, gpu)
    transfer -= min(transfer_seconds(movement.overlapped, gpu), later)
    parts = (forward, recompute, backward, optimizer, waited, max(transfer, 0.0), generation_seconds, bubble)
    return StepTime(dict(zip(PARTS, parts, strict=True)), total, stages)


def has_tuned_attention(job: Job) -> bool:
    """There, `flash` is taken to be FlashAttention-3 or Transformer Engine's choice. SDPA runs FlashAttention-2."""
    return job.run.attention == "flash" and job.gpu.generation in ("hopper", "blackwell")


def _links(job: Job) -> dict[str, Links]:
    per_node, inside = job.mesh.per_node, peer_gbs(job.gpu)
    return {
        name: Links(group.size, max(per_node // group.stride, 1), inside, job.run.network_gbs)
        for name, group in job.mesh.groups.items()
    }


def _stage_time(job: Job, work: Work, links: dict[str, Links], efficiency: Efficiency) -> StageTime:
    by_phase: dict[str, Counter[str]] = {phase: Counter() for phase in _PASSES}
    for (phase, kind), amount in work.items():
        by_phase[phase][kind] = amount
    passes = {phase: kernel_seconds(dict(own), job.gpu, efficiency) for phase, own in by_phase.items()}
    return StageTime(passes, {phase: _waits(job, own, links, efficiency) for phase, own in by_phase.items()})


def _waits(job: Job, work: Counter[str], links: dict[str, Links], efficiency: Efficiency) -> float:
    """Only a ring of K and V runs beside the kernels: it hides behind attention itself."""
    seconds = 0.0
    for group in (name for name in (TENSOR, CONTEXT, EXPERT) if work[f"{name}_calls"]):
        kind = job.graph.context_kind if group == CONTEXT else "all_to_all" if group == EXPERT else "all_gather"
        moving = links[group].exchange_seconds if kind == "all_to_all" else links[group].ring_seconds
        own = moving(work[f"{group}_bytes"], work[f"{group}_calls"])
        attending = kernel_seconds({"attention_flops": work["attention_flops"]}, job.gpu, efficiency)
        seconds += max(own - attending, 0) if kind == "ring" else own
    return seconds


def model_flops(work: Work) -> float:
    """What MFU counts: recomputation is left out."""
    return sum(amount for (phase, kind), amount in work.items() if phase != RECOMPUTE and kind.endswith("flops"))
