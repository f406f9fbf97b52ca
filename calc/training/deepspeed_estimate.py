"""DeepSpeed's own estimator, to show beside ours."""

from dataclasses import dataclass

from calc.job.mesh import Mesh
from calc.job.shardings import Sharding
from calc.results.records import Record
from calc.training.weights import Weights


@dataclass(frozen=True)
class DeepSpeedEstimate(Record):
    """What DeepSpeed's estimate_zero*_model_states_mem_needs prints: model states only, all weights trained."""

    gpu_bytes: int
    host_bytes: int


def deepspeed_estimate(sharding: Sharding, mesh: Mesh, weights: Weights) -> DeepSpeedEstimate | None:
    """None for another library, and for stage 1, which has no estimator."""
    if sharding.zero_stage < 2:
        return None
    parameters, largest, offload = weights.parameters, weights.largest_elements, sharding.offload
    gpus, nodes, per_node = mesh.gpus, mesh.nodes, mesh.per_node
    if sharding.zero_stage == 2:
        gpu = 2 * parameters + (18 * parameters / gpus if offload == "none" else 0)
        host = 4 * parameters * per_node if offload == "none" else parameters * max(4 * gpus, 16)
    else:
        on_gpu, on_host = {"none": (18, 0), "optimizer": (2, 16), "all": (0, 18)}[offload]
        gpu = 4 * largest + on_gpu * parameters / gpus
        if sharding.sharded_init:
            host = int(on_host * parameters / nodes) or 4 * largest * per_node
        else:
            host = int(parameters * max(4 * per_node, on_host / nodes))
    return DeepSpeedEstimate(int(gpu), int(1.5 * host))
