"""How one replica can be divided among GPUs, and the fewest GPUs on which it fits."""

from dataclasses import dataclass
from math import ceil

from calc.results.records import Record
from calc.scenario import GPUS_PER_NODE
from calc.serving.assessment import Assessment
from calc.serving.context import fits_when_estimated
from calc.serving.job import ServingJob
from calc.serving.pipeline import distinct_stages

_MOST_GPUS = 64


@dataclass(frozen=True)
class Split(Record):
    tensor_parallel: int
    pipeline_parallel: int

    @property
    def gpus(self) -> int:
        return self.tensor_parallel * self.pipeline_parallel


def has_plain_split(job: ServingJob) -> bool:
    """Whether another number of GPUs needs no other change."""
    return job.mesh.expert == 1 and not job.engine.names_cards


def split_error(job: ServingJob, ranks: int, stages: int) -> str | None:
    """Why the engine can't divide the job's models so. A draft is whole on the last stage."""
    depth = max(job.model.inventory.depth, 1)
    if stages > depth:
        return f"{depth} layers can't fill {stages} pipeline stages"
    reason = job.engine.split_error(job.served, ranks, stages)
    if not reason and job.draft:
        return job.engine.split_error(job.draft, ranks, 1)
    return reason


def valid_splits(job: ServingJob, gpus: int, per_node: int = GPUS_PER_NODE) -> list[Split]:
    """The splits of one replica over so many GPUs that the engine accepts, from the most tensor parallel.

    The GPUs fill equal nodes, and tensor parallel stays inside a node.
    """
    nodes = ceil(gpus / per_node)
    if gpus % nodes or not has_plain_split(job) or (nodes > 1 and not job.engine.spans_nodes):
        return []
    in_node = gpus // nodes
    sizes = (ranks for ranks in range(in_node, 0, -1) if in_node % ranks == 0)
    return [Split(ranks, gpus // ranks) for ranks in sizes if not split_error(job, ranks, gpus // ranks)]


def most_gpus_searched(job: ServingJob) -> int:
    return _MOST_GPUS if job.engine.spans_nodes else GPUS_PER_NODE


def _may_hold_the_weights(job: ServingJob) -> bool:
    """A quick test, which spares most of a large model's splits a whole assessment."""
    if job.engine.offloads_layers:  # It may keep some of a stage's weights in RAM.
        return True
    return all(stage.weights < job.gpu.memory_bytes for stage in distinct_stages(job.weights, job.layout, job.stages))


def fewest_gpus(job: ServingJob) -> Split | None:
    """The first split with which the user's scenario fits, once `gpus` and `nodes` are left to follow it."""
    if not has_plain_split(job):
        return None
    on_one = Assessment(job.with_split(1, 1))
    if on_one.is_refused_whatever_the_room:
        return None
    # A split only adds to the weights, since some are repeated on each GPU.
    least = ceil(on_one.memory.weights / job.gpu.memory_bytes)
    for gpus in range(least, most_gpus_searched(job) + 1):
        for split in valid_splits(job, gpus):
            changed = job.with_split(split.tensor_parallel, split.pipeline_parallel)
            if _may_hold_the_weights(changed) and fits_when_estimated(changed):
                return split
    return None
