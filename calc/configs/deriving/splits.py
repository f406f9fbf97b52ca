"""What follows for a run that is split among GPUs: how many there are, how they shard, and what we can't model."""

from collections.abc import Sequence
from math import ceil, lcm, prod
from typing import Any

from calc.configs.comparing import resolve
from calc.configs.findings import Ignored, Strength
from calc.configs.gaps import GAPS
from calc.configs.merging import Merge
from calc.configs.tools.megatron_model import flags_of
from calc.configs.tools.splits import DEGREES
from calc.errors import InputError
from calc.job.frameworks import FRAMEWORKS
from calc.models.decoder import Decoder, decoder_of
from calc.scenario import MAX_GPUS, as_scenario, fewest_nodes, field_specs
from calc.training.schedule import stage_layers

_DECODER_FRAMEWORK_FIELDS = ("framework", "sequence_parallel", "virtual_stages", "recompute", "fp8")


def split_size(merge: Merge) -> int:
    """How many GPUs work on one microbatch."""
    return prod(merge.values.get(name, 1) for name in DEGREES if name != "expert_parallel")


def data_parallel(merge: Merge) -> int:
    return max(merge.values.get("gpus", 1) // split_size(merge), 1)


def _stated_degrees(merge: Merge) -> list[str]:
    return [name for name in DEGREES if merge.values.get(name, 1) > 1 and not merge.is_exact(name)]


def _decoder(merge: Merge) -> Decoder | None:
    try:
        model = merge.model
        return decoder_of(model) if model else None
    except InputError:
        return None


def derive_model(merge: Merge) -> None:
    """Megatron's dimensions give the model where none is named, or where an export's were changed since."""
    named, built = merge.winners.get("model"), merge.default("model")
    if named and built and named.strength is Strength.WEAK:
        decoder = _decoder(merge)
        if decoder and flags_of(decoder) == merge.get("dimensions"):
            merge.assumed.pop("dimensions", None)
            return
        del merge.values["model"], merge.winners["model"]
    if built and "model" not in merge.values:
        merge.get("model")
        if larger := merge.default("larger_model"):
            merge.doubt_unless_it_fits("unknown_vocabulary", model=larger)


def derive_gpus(merge: Merge) -> None:
    values, split = merge.values, split_size(merge)
    whole = split * values.get("shard_degree", 1) * values.get("replicate_degree", 1)
    if values.get("shard_degree", 1) > 1:
        merge.assume("gpus", min(whole, MAX_GPUS), "the product of the degrees")
    expert = values.get("expert_parallel", 1)
    if whole * expert > 1 and not values.keys() >= {"global_batch", "micro_batch", "grad_accum"}:
        beside = (
            values.get("tensor_parallel", 1)
            if FRAMEWORKS[values.get("framework", "transformers")].experts_beside_tensor
            else 1
        )
        fewest = lcm(whole, expert * beside * values.get("pipeline_parallel", 1))
        merge.ask("gpus", f"On how many GPUs? The files don't say, and their split takes at least {fewest:,}.")
        merge.assume("gpus", min(fewest, MAX_GPUS), "the fewest that the split takes")
    stated = _stated_degrees(merge)
    if stated and values.get("gpus", split) % split:
        raise InputError(
            f"{merge.winners[stated[0]].place}: {values['gpus']:,} GPUs don't divide into groups of {split:,}: "
            "tensor x pipeline x context."
        )


def derive_split(merge: Merge) -> None:
    values = merge.values
    if values.get("context_parallel", 1) > 1:
        merge.get("context_parallel_kind")
    if values.get("tensor_parallel", 1) > 1:
        merge.get("sequence_parallel")
    if FRAMEWORKS[values.get("framework", "transformers")].has_own_model:
        _derive_decoder(merge)
    elif stated := _stated_degrees(merge):
        if values.get("gpus", 1) > values.get("tensor_parallel", 1):
            merge.assume("sharding", "ddp", "no file turns on FSDP or ZeRO")
        _unsplit_if_refused(merge, stated)
    if merge.sharding.fsdp_version == 2:
        _replicas(merge)
    elif merge.sharding.fsdp_version == 1 and values.get("replicate_degree", 1) > 1:
        merge.mark_field_unmodelled("replicate_degree", "partial_sharding")


def _replicas(merge: Merge) -> None:
    """We model shards over all the GPUs, or over each node."""
    values, split = merge.values, split_size(merge)
    gpus, replicas = values.get("gpus", 1), values.get("replicate_degree", 1)
    if merge.is_exact("hybrid_shard"):
        return
    if replicas > 1:
        copy = gpus // replicas // values.get("pipeline_parallel", 1)
        if copy * values.get("nodes", fewest_nodes(gpus)) == gpus:
            merge.overrule("hybrid_shard", True, "each node holds one replica")
        else:
            merge.mark_field_unmodelled("replicate_degree", "partial_sharding")
    elif 1 < values.get("shard_degree", gpus) * split < gpus and not any(map(merge.is_exact, ("gpus", *DEGREES))):
        merge.mark_field_unmodelled("shard_degree", "partial_sharding")


def _refusal(values: dict[str, Any]) -> str | None:
    fields = {name: value for name, value in values.items() if name in field_specs() and value != "auto"}
    try:
        resolve(as_scenario({name: value for name, value in fields.items() if "training" in field_specs()[name].kinds}))
    except InputError as error:
        return str(error)
    return None


def _mark_unmodelled(merge: Merge, field: str, gap: str, reason: str) -> None:
    stated = merge.winners[field]
    merge.unmodelled.append(Ignored(stated.file, stated.key, f"{GAPS[gap].reason} {reason}", gap))


def _unsplit_if_refused(merge: Merge, stated: Sequence[str]) -> None:
    """The tools run more mixes than we model, such as Axolotl's ring attention under ZeRO."""
    reason = _refusal(merge.values) if merge.model else None
    if not reason:
        return
    unsplit = {name: value for name, value in merge.values.items() if name not in (*stated, "context_parallel_kind")}
    if _refusal(unsplit) is None:
        for name in stated:
            _mark_unmodelled(merge, name, name, f"As it stands: {reason}")
        for name in merge.values.keys() - unsplit.keys():
            del merge.values[name]
            merge.assumed.pop(name, None)
        for name in ("shard_degree", "replicate_degree"):
            merge.values.pop(name, None)


def _derive_decoder(merge: Merge) -> None:
    if merge.model is None:
        return
    if decoder := _decoder(merge):
        _stages(merge, decoder.layers)
    elif not merge.is_exact("framework"):
        _mark_unmodelled(merge, "framework", "other_framework", "We model only plain decoders there.")
        for name in (*DEGREES, *_DECODER_FRAMEWORK_FIELDS, "context_parallel_kind"):
            merge.values.pop(name, None)


def _stages(merge: Merge, depth: int) -> None:
    values = merge.values
    ranks = values.get("pipeline_parallel", 1)
    if ranks == 1:
        return
    each = values.get("layers_per_stage")
    if each and not merge.is_exact("virtual_stages"):
        stages = ceil((depth + values.get("end_layers", 0)) / each)
        values["virtual_stages"] = max(stages // ranks, 1)
    stages = ranks * (merge.get("virtual_stages") or 1)
    ours = [len(layers) for layers in stage_layers(depth, stages)]
    if sizes := values.get("stage_sizes"):
        if list(sizes) != ours and not merge.is_flag("pipeline_parallel") and not merge.is_flag("virtual_stages"):
            merge.mark_field_unmodelled("stage_sizes", "pipeline_parallel_layout")
    elif values.get("end_layers") and stages <= depth:
        ends = values["end_layers"]
        # torchtitan counts the embedding and the head as layers, and gives what is over to the first stages.
        least, over = divmod(depth + ends, stages)
        theirs = [least + 1 if stage < over else least for stage in range(stages)]
        theirs[0], theirs[-1] = theirs[0] - ends // 2, theirs[-1] - ends // 2
        share = min(sum(ours[rank::ranks]) / max(sum(theirs[rank::ranks]), 1) for rank in range(ranks))
        if share < 1:
            merge.doubt_unless_it_fits("uneven_stages", gpu=merge.gpu_with(merge.gpu.memory_gib * share))
