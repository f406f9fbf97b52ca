"""The ways to lay one training run over its GPUs at one global batch. The advisor and the planner both try these."""

from collections.abc import Iterator
from itertools import product
from math import log2
from typing import Any, NamedTuple

from calc.hardware.gpus import find_gpu
from calc.job.frameworks import FRAMEWORKS, mesh_refusals
from calc.job.mesh import split_gpus
from calc.models.source import Model, load_model
from calc.scenario import MAX_BATCH, Scenario

Fields = dict[str, Any]
MOST_MESHES = 40
LONG_SEQUENCE = 8192  # in transformers a split saves only activations, which below this are not what overflows
_LEAST_TOKENS = 2048  # of a sequence on each GPU; a shorter piece leaves attention's kernel idle
_ENOUGH_TOKENS = 8192  # in a microbatch on each GPU; more make no kernel faster
_MOST_VIRTUAL_STAGES = 8
_SPLIT_COST = 0.05  # only to put the meshes in an order: the share of a step that halving a layer or a sequence costs


class Degrees(NamedTuple):
    tensor_parallel: int
    context_parallel: int
    pipeline_parallel: int
    virtual_stages: int
    expert_parallel: int


def global_batch_of(run: Scenario) -> int:
    return run.micro_batch * run.grad_accum * run.gpus // split_gpus(run)


def ladders(run: Scenario, global_batch: int | None, locked: frozenset[str] = frozenset()) -> Iterator[list[Fields]]:
    """For each mesh worth trying, its settings from the fastest to the leanest. `run` has every field worked out.

    With no global batch, each replica keeps the batch that it has.
    """
    model, gpu = load_model(run.model), find_gpu(run.gpu)
    found = []
    for degrees in _all_degrees(run, model, locked):
        possible = _rungs(run, degrees, global_batch, locked)
        rungs = [own for own in possible if not any(mesh_refusals(run.model_copy(update=own), model, gpu))]
        if rungs and _least_state_bytes(run.model_copy(update=rungs[-1]), model) < gpu.memory_bytes:
            bubble = (degrees.pipeline_parallel - 1) / (rungs[-1]["grad_accum"] * degrees.virtual_stages)
            halvings = log2(degrees.tensor_parallel * degrees.context_parallel * degrees.pipeline_parallel**0.25)
            found.append((bubble + _SPLIT_COST * halvings, degrees, rungs))
    # The least split are the fastest if they fit, so each amount of splitting has its turn.
    turns: dict[int, int] = {}
    ordered = []
    for cost, degrees, rungs in sorted(found, key=lambda entry: entry[:2]):
        ways = degrees.tensor_parallel * degrees.context_parallel * degrees.pipeline_parallel
        turns[ways] = turns.get(ways, 0) + 1
        ordered.append((turns[ways], cost, rungs))
    return (rungs for *_, rungs in sorted(ordered, key=lambda entry: entry[:2])[:MOST_MESHES])


def _doublings(limit: int) -> list[int]:
    return [2**power for power in range(max(limit, 1).bit_length())]


def _all_degrees(run: Scenario, model: Model, locked: frozenset[str]) -> Iterator[Degrees]:
    inventory, per_node = model.inventory, run.gpus // run.nodes
    experts = next((tensor.shape[0] for tensor, _ in inventory.counted if tensor.role == "experts"), 1)
    can_pipeline = FRAMEWORKS[run.framework].has_own_model
    offered = {
        "tensor_parallel": _doublings(per_node),
        "context_parallel": _doublings(min(run.gpus, run.seq_len // _LEAST_TOKENS)),
        "pipeline_parallel": _doublings(min(run.gpus, inventory.depth // 2) * can_pipeline),
        "expert_parallel": sorted({1, *(ways for ways in (8, 32, 64, experts) if ways <= min(experts, run.gpus))}),
    }
    choices = ([getattr(run, name)] if name in locked else values for name, values in offered.items())
    for tensor, context, pipeline, expert in product(*choices):
        most = min(inventory.depth // pipeline, _MOST_VIRTUAL_STAGES) if pipeline > 1 else 1
        for virtual in [run.virtual_stages] if "virtual_stages" in locked else sorted({1, max(most // 2, 1), most}):
            if run.gpus % (tensor * context * pipeline) == 0:
                yield Degrees(tensor, context, pipeline, virtual, expert)


def _rungs(run: Scenario, degrees: Degrees, global_batch: int | None, locked: frozenset[str]) -> Iterator[Fields]:
    mesh = degrees._asdict()
    replicas = run.gpus // split_gpus(run.model_copy(update=mesh))
    global_batch = global_batch or run.micro_batch * run.grad_accum * replicas
    if global_batch % replicas or (each := global_batch // replicas) > MAX_BATCH:
        return
    sharding = "zero1" if run.framework == "megatron" else "fsdp2"
    mesh |= {"sharding": sharding, "sync_each_batch": True} if sharding == "fsdp2" else {"sharding": sharding}
    if run.framework == "transformers" and run.sharding.startswith("zero") and degrees.context_parallel > 1:
        mesh |= {"sharding": "zero3", "context_parallel_kind": "all_to_all", "sync_each_batch": run.sync_each_batch}
    largest = _ENOUGH_TOKENS * degrees.context_parallel // run.seq_len if degrees.pipeline_parallel == 1 else 1
    large = max(size for size in _doublings(largest) if each % size == 0)
    savings: list[tuple[int, Fields]] = [(large, {"checkpointing": False}), (1, {"checkpointing": False})]
    savings += [(1, {"checkpointing": True, "recompute": "selective"})] * (run.framework == "torchtitan")
    savings += [(size, {"checkpointing": True, "recompute": "blocks"}) for size in (large, 1)]
    seen = []
    for size, saving in savings:
        size = run.micro_batch if "micro_batch" in locked else size
        fields = mesh | saving | {"micro_batch": size, "grad_accum": each // size}
        fields |= {name: getattr(run, name) for name in locked & fields.keys()}
        if fields not in seen and fields["micro_batch"] * fields["grad_accum"] == each:
            seen.append(fields)
            yield fields


def _least_state_bytes(run: Scenario, model: Model) -> float:
    """Enough to pass over a mesh without tracing it. Megatron keeps 16-bit weights and their gradients unsharded."""
    if run.framework != "megatron":
        return 0
    total, part = model.inventory.parameters, run.tensor_parallel * run.pipeline_parallel
    in_experts = sum(tensor.elements * times for tensor, times in model.inventory.counted if tensor.role == "experts")
    return 4 * (total - in_experts + in_experts / run.expert_parallel) / part + 8 * total / run.gpus
