"""DeepSpeed's own estimator, to show beside ours."""

from dataclasses import dataclass

from calc.results.records import Record


@dataclass(frozen=True)
class DeepSpeedEstimate(Record):
    """What DeepSpeed's estimate_zero*_model_states_mem_needs prints: model states only, all weights trained."""

    gpu_bytes: int
    host_bytes: int


def deepspeed_estimate(
    stage: str, parameters: int, largest: int, gpus: int, nodes: int, offload: str, zero_init: bool
) -> DeepSpeedEstimate | None:
    per_node = gpus // nodes
    if stage == "zero2":
        gpu = 2 * parameters + (18 * parameters / gpus if offload == "none" else 0)
        host = 4 * parameters * per_node if offload == "none" else parameters * max(4 * gpus, 16)
    elif stage == "zero3":
        on_gpu, on_host = {"none": (18, 0), "optimizer": (2, 16), "all": (0, 18)}[offload]
        gpu = 4 * largest + on_gpu * parameters / gpus
        if zero_init:
            host = int(on_host * parameters / nodes) or 4 * largest * per_node
        else:
            host = int(parameters * max(4 * per_node, on_host / nodes))
    else:
        return None  # it has no estimator for stage 1
    return DeepSpeedEstimate(int(gpu), int(1.5 * host))
