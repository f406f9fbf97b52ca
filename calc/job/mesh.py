"""How a run's GPUs are arranged. From the closest together: tensor, context, data and pipeline."""

from typing import NamedTuple

from calc.scenario import Scenario


class Group(NamedTuple):
    """GPUs that take part in one collective."""

    size: int
    stride: int  # between their ranks


def split_gpus(run: Scenario) -> int:
    """How many work on one microbatch."""
    return run.tensor_parallel * run.pipeline_parallel * run.context_parallel


class Mesh(NamedTuple):
    """`shards` GPUs share one copy of a part's states, and there are `replicas` such copies.

    Context-parallel ranks hold the same part, so they are among those, as are the ranks that share the experts.
    """

    replicas: int
    shards: int
    nodes: int
    tensor: int = 1
    context: int = 1
    pipeline: int = 1
    expert: int = 1
    virtual_stages: int = 1  # of the pipeline, on each of its GPUs

    @classmethod
    def of(cls, run: Scenario, shards: int | None = None) -> "Mesh":
        """With no `shards` given, all that hold the same part share it."""
        ranks = run.gpus // (run.tensor_parallel * run.pipeline_parallel)
        shards = shards or ranks
        return cls(
            replicas=ranks // shards,
            shards=shards,
            nodes=run.nodes,
            tensor=run.tensor_parallel,
            context=run.context_parallel,
            pipeline=run.pipeline_parallel,
            expert=run.expert_parallel,
            virtual_stages=run.virtual_stages if run.pipeline_parallel > 1 else 1,
        )

    @property
    def stages(self) -> int:
        return self.pipeline * self.virtual_stages

    @property
    def data_parallel(self) -> int:
        """How many microbatches run at once."""
        return self.replicas * self.shards // self.context

    @property
    def gpus(self) -> int:
        return self.replicas * self.shards * self.tensor * self.pipeline

    @property
    def per_node(self) -> int:
        return self.gpus // self.nodes

    @property
    def is_split(self) -> bool:
        return self.tensor * self.context * self.pipeline * self.expert > 1

    def place_of(self, rank: int) -> dict[str, int]:
        place = {}
        for name, ways in (("tensor", self.tensor), ("context", self.context), ("data", self.data_parallel)):
            rank, place[name] = divmod(rank, ways)
        return place | {"pipeline": rank}

    @property
    def connections(self) -> int:
        """For which NCCL keeps buffers: each ring, and each peer on the node that an all-to-all reaches."""
        near = max(self.per_node // self.tensor, 2)
        peers = sum(min(ways, near) - 1 for ways in (self.context, self.expert))
        rings = [self.gpus > 1, 1 < self.tensor < self.gpus, self.pipeline > 1]
        return rings.count(True) + peers

    @property
    def groups(self) -> dict[str, Group]:
        holders = self.replicas * self.shards
        return {
            "tensor": Group(self.tensor, 1),
            "context": Group(self.context, self.tensor),
            "expert": Group(self.expert, self.tensor),
            "all": Group(holders, self.tensor),
            "node": Group(self.shards, self.tensor),
            "nodes": Group(self.replicas, self.tensor * self.shards),
            "pipeline": Group(self.pipeline, self.tensor * holders),
        }
