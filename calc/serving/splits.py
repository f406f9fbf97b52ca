"""How one replica can be divided among GPUs, and the fewest on which it fits."""

from calc.scenario import GPUS_PER_NODE
from calc.serving import engines
from calc.serving.deployment import Deployment
from calc.serving.result import Split


def valid_splits(job: Deployment, gpus: int) -> list[Split]:
    """Tensor parallel stays inside a node, and is preferred to a pipeline of as many GPUs."""
    in_node, uneven = divmod(gpus, -(-gpus // GPUS_PER_NODE))
    if uneven or not engines.has_plain_split(job.scenario) or job.scenario.max_memory:
        return []
    sizes = [ranks for ranks in range(in_node, 0, -1) if in_node % ranks == 0]
    return [Split(ranks, gpus // ranks) for ranks in sizes if not engines.split_error(job.split(ranks, gpus // ranks))]


def fewest_gpus(job: Deployment) -> Split | None:
    return engines.fewest_gpus(job) if engines.has_plain_split(job.scenario) and not job.scenario.max_memory else None
