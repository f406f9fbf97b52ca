"""The ways to split one training run over its GPUs at one global batch."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from math import log2
from typing import NamedTuple

from calc.hardware.gpus import find_gpu
from calc.job.frameworks import FRAMEWORKS, mesh_refusals
from calc.job.mesh import split_gpus
from calc.job.shardings import SHARDINGS
from calc.models.source import Model, load_model
from calc.scenario import MAX_BATCH, Scenario
from calc.search.changes import Changes, applied
from calc.search.space.hardware import doublings
from calc.search.space.shardings import as_the_user_names

_MOST_MESHES = 40
_LONG_SEQUENCE = 8192  # In transformers a split saves only activations, which below this are not what overflows.
_LEAST_TOKENS = 2048  # of a sequence on each GPU; a shorter piece leaves attention's kernel idle
_ENOUGH_TOKENS = 8192  # in a microbatch on each GPU; more make no kernel faster
_MOST_VIRTUAL_STAGES = 8
_SPLIT_COST = 0.05  # This only orders the meshes. It is the share of a step that halving a layer or a sequence costs.


class Degrees(NamedTuple):
    tensor_parallel: int
    context_parallel: int
    pipeline_parallel: int
    virtual_stages: int
    expert_parallel: int

    @property
    def split_gpus(self) -> int:
        return self.tensor_parallel * self.context_parallel * self.pipeline_parallel


def global_batch_of(run: Scenario) -> int:
    return run.micro_batch * run.grad_accum * run.gpus // split_gpus(run)


def needs_a_mesh(run: Scenario) -> bool:
    """Such a run's sharding follows from its mesh, and is not chosen by itself."""
    return FRAMEWORKS[run.framework].has_own_model or split_gpus(run) * run.expert_parallel > 1


def is_long(run: Scenario) -> bool:
    """Splitting such a run's sequences may spare it offload."""
    return run.seq_len >= _LONG_SEQUENCE


def mesh_ladders(run: Scenario, global_batch: int | None, locked: frozenset[str]) -> list[list[Changes]]:
    """For each mesh worth trying, its settings from the fastest to the leanest. The likeliest meshes come first.

    `run` has every field worked out. With no global batch, each replica keeps the batch that it has.
    """
    model, gpu = load_model(run.model), find_gpu(run.gpu)
    found = []
    for degrees in _all_degrees(run, model, locked):
        possible = _settings(run, degrees, global_batch, locked)
        ladder = [fields for fields in possible if not any(mesh_refusals(applied(run, fields), model, gpu))]
        if ladder and _least_state_bytes(applied(run, ladder[-1]), model) < gpu.memory_bytes:
            bubble = (degrees.pipeline_parallel - 1) / (ladder[-1]["grad_accum"] * degrees.virtual_stages)
            halvings = log2(degrees.tensor_parallel * degrees.context_parallel * degrees.pipeline_parallel**0.25)
            found.append((bubble + _SPLIT_COST * halvings, degrees, ladder))
    # The least split meshes are the fastest but may not fit, so the amounts of splitting take turns.
    turns: Counter[int] = Counter()
    ordered = []
    for cost, degrees, ladder in sorted(found, key=lambda entry: entry[:2]):
        turns[degrees.split_gpus] += 1
        ordered.append((turns[degrees.split_gpus], cost, ladder))
    return [ladder for _, _, ladder in sorted(ordered, key=lambda entry: entry[:2])[:_MOST_MESHES]]


def _all_degrees(run: Scenario, model: Model, locked: frozenset[str]) -> Iterator[Degrees]:
    inventory = model.inventory
    experts = next((tensor.shape[0] for tensor, _ in inventory.counted if tensor.role == "experts"), 1)
    most_stages = min(run.gpus, inventory.depth // 2) if FRAMEWORKS[run.framework].has_own_model else 1
    offered = {
        "tensor_parallel": doublings(run.gpus // run.nodes),
        "context_parallel": doublings(min(run.gpus, run.seq_len // _LEAST_TOKENS)),
        "pipeline_parallel": doublings(most_stages),
        "expert_parallel": sorted({1, *(ways for ways in (8, 32, 64, experts) if ways <= min(experts, run.gpus))}),
    }
    choices = ([getattr(run, name)] if name in locked else values for name, values in offered.items())
    for tensor, context, pipeline, expert in product(*choices):
        if run.gpus % (tensor * context * pipeline):
            continue
        most = min(inventory.depth // pipeline, _MOST_VIRTUAL_STAGES) if pipeline > 1 else 1
        for virtual in [run.virtual_stages] if "virtual_stages" in locked else sorted({1, max(most // 2, 1), most}):
            yield Degrees(tensor, context, pipeline, virtual, expert)


def _sharding(run: Scenario, degrees: Degrees) -> Changes:
    """The most sparing one that the framework runs beside this mesh."""
    if not FRAMEWORKS[run.framework].can_run(SHARDINGS["fsdp2"]):
        return {"sharding": as_the_user_names(run, "zero1")}
    if SHARDINGS[run.sharding].library == "deepspeed" and degrees.context_parallel > 1:
        return {"sharding": as_the_user_names(run, "zero3"), "context_parallel_kind": "all_to_all"}
    return {"sharding": as_the_user_names(run, "fsdp2"), "sync_each_batch": True}


def _settings(run: Scenario, degrees: Degrees, global_batch: int | None, locked: frozenset[str]) -> list[Changes]:
    replicas = run.gpus // degrees.split_gpus
    sequences, uneven = divmod(global_batch or run.micro_batch * run.grad_accum * replicas, replicas)
    if uneven or sequences > MAX_BATCH:
        return []
    # A larger microbatch would only widen a pipeline's bubble.
    largest = _ENOUGH_TOKENS * degrees.context_parallel // run.seq_len if degrees.pipeline_parallel == 1 else 1
    large = max(size for size in doublings(largest) if sequences % size == 0)
    steps: list[tuple[int, Changes]] = [(large, {"checkpointing": False}), (1, {"checkpointing": False})]
    if run.framework == "torchtitan":
        steps.append((1, {"checkpointing": True, "recompute": "selective"}))
    steps += [(size, {"checkpointing": True, "recompute": "blocks"}) for size in (large, 1)]
    ladder = []
    for size, recomputing in steps:
        micro_batch = run.micro_batch if "micro_batch" in locked else size
        fields = degrees._asdict() | _sharding(run, degrees) | recomputing
        fields |= {"micro_batch": micro_batch, "grad_accum": sequences // micro_batch}
        fields |= {name: getattr(run, name) for name in locked & fields.keys()}
        if fields not in ladder and fields["micro_batch"] * fields["grad_accum"] == sequences:
            ladder.append(fields)
    return ladder


def _least_state_bytes(run: Scenario, model: Model) -> float:
    """Enough to pass over a mesh without tracing it. Megatron keeps 16-bit weights and their gradients unsharded."""
    if FRAMEWORKS[run.framework].sharding(run).library != "megatron":
        return 0
    total, parts = model.inventory.parameters, run.tensor_parallel * run.pipeline_parallel
    in_experts = sum(tensor.elements * times for tensor, times in model.inventory.counted if tensor.role == "experts")
    return 4 * (total - in_experts + in_experts / run.expert_parallel) / parts + 8 * total / run.gpus
