"""The fewest GPUs of one kind on which a job fits."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from calc.errors import InputError, UnavailableError
from calc.estimation import estimate
from calc.hardware.gpus import find_gpu
from calc.job.mesh import split_gpus
from calc.job.settings import SHARDS_WEIGHTS
from calc.scenario import MAX_BATCH, MAX_GPUS, Scenario
from calc.search.advice.space import GPU_COUNTS, Changes, Rules
from calc.search.layouts import global_batch_of
from calc.search.sweep.following import changed, with_followers

_KEPT_IN_SERVING = frozenset({"gpu", "quantization", "kv_dtype"})


def fits_as_modelled(result: Any) -> bool:
    """Whatever is in `unmodelled` aside. A service must also meet its targets."""
    if result.scenario.kind == "training":
        return bool(result.memory.fit.fits) and result.modelled_verdict == "fits"
    if result.scenario.unmodelled:
        result = estimate(result.scenario.model_copy(update={"unmodelled": ()}))
    return result.verdict == "fits" and (result.traffic is None or result.traffic.meets_targets)


def fewest_gpus(given: Scenario, result: Any) -> tuple[Changes, Any] | None:
    """The changes that take `given` there, and the result. None where no count would do."""
    if result.scenario.gpus == 1 and fits_as_modelled(result):
        return {}, result
    is_alone = find_gpu(given.gpu).is_alone
    for fields in _training(result.scenario) if given.kind == "training" else _serving(given, result):
        if is_alone and fields.get("gpus", result.scenario.gpus) > result.scenario.gpus:
            return None
        changes = with_followers(given, fields)
        try:
            other = estimate(changed(given, changes)) if changes else result
        except UnavailableError:
            raise
        except InputError:  # its mesh or its sharding refuses this count
            continue
        if fits_as_modelled(other):
            return changes, other
    return None


def _training(run: Scenario) -> Iterator[Changes]:
    """The microbatch stays, and accumulation keeps the global batch for as long as it can."""
    split, microbatches = split_gpus(run), global_batch_of(run) // run.micro_batch
    counts = {run.gpus, *(replicas * split for replicas in GPU_COUNTS if replicas * split <= MAX_GPUS)}
    for gpus in sorted(counts):
        accumulation = min(-(-microbatches // (gpus // split)), MAX_BATCH)
        for layout in _layouts(run, gpus, accumulation):
            fields = {"gpus": gpus, "grad_accum": accumulation} | layout
            yield {name: value for name, value in fields.items() if value != getattr(run, name)}


def _layouts(run: Scenario, gpus: int, accumulation: int) -> Iterator[Changes]:
    """Its own sharding; and where that leaves the weights whole on each GPU, one that doesn't."""
    is_plain = run.sharding in ("none", "ddp")
    if gpus == 1:
        yield {"sharding": "none"} if is_plain or (run.offload == "none" and run.gpus > 1) else {}
        return
    is_fixed = run.sharding in SHARDS_WEIGHTS or run.framework != "transformers" or split_gpus(run) > 1
    if is_fixed or not is_plain or gpus == run.gpus:  # more replicas under DDP take no less memory
        yield {}
    if not is_fixed:
        whole_gradients = {"sync_each_batch": True} if accumulation > 1 else {}
        yield {"sharding": "fsdp2"} | whole_gradients if run.offload == "none" else {"sharding": "zero3"}


def _serving(given: Scenario, result: Any) -> Iterator[Changes]:
    from calc.search.advice.deployments import cheapest_deployments
    from calc.serving import splits  # only here, so that training starts without it

    run = result.scenario
    if run.input_tokens and not run.max_memory:
        with suppress(InputError):
            yield from (o.changes for o in cheapest_deployments(given, result, Rules(_KEPT_IN_SERVING)).options[:1])
        return
    if splits.has_plain_split(result.job):
        split = result.fewest_gpus or splits.fewest_gpus(result.job)
        if split:
            fields = split.to_dict() | {"gpus": split.gpus * result.replicas}
            yield fields if any(value != getattr(run, name) for name, value in fields.items()) else {}
    yield {}
