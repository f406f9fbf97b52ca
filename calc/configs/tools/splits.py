"""The degrees of parallelism, as accelerate and transformers take them, and what every tool's keys for them share."""

from calc.configs.config import Config, field_value, is_on, word
from calc.configs.tools.tool import Keys, Row
from calc.errors import InputError, quoted
from calc.job.mesh import split_gpus
from calc.job.shardings import SHARDINGS
from calc.scenario import Scenario

DEGREES = ("tensor_parallel", "pipeline_parallel", "context_parallel", "expert_parallel")
LAYOUT_FIELDS = ("gpus", "nodes", "hybrid_shard", "sharding", *DEGREES, "context_parallel_kind")
BATCH_FIELDS = ("global_batch", "micro_batch", "grad_accum", "gpus", *DEGREES)
_PREFIX = "parallelism_config_"
_ROTATIONS = {"allgather": "all_gather", "alltoall": "ring"}  # torch's alltoall passes K and V round a ring


def data_parallel(run: Scenario) -> int:
    return max(run.gpus // split_gpus(run), 1)


def global_batch(run: Scenario) -> int:
    return run.micro_batch * run.grad_accum * data_parallel(run)


def shards_and_replicas(run: Scenario) -> tuple[int, int]:
    """The two factors of the data-parallel degree."""
    ways, in_node = data_parallel(run), run.gpus // run.nodes // (run.tensor_parallel * run.context_parallel)
    shards = min(max(in_node, 1), ways) if run.hybrid_shard and SHARDINGS[run.sharding].fsdp_version == 2 else ways
    return shards, ways // shards


def count(value: object) -> int:
    return field_value("gpus", value)


def count_if_given(value: object) -> int | None:
    """torchtitan's -1 leaves a number to be worked out."""
    return None if word(value) == "-1" else field_value("seq_len", value)


def rotation(value: object) -> str:
    if word(value) not in _ROTATIONS:
        raise InputError(f"{quoted(value)} is not {' or '.join(_ROTATIONS)}")
    return _ROTATIONS[word(value)]


def rotation_name(run: Scenario) -> str | None:
    names = (name for name, kind in _ROTATIONS.items() if kind == run.context_parallel_kind)
    return next(names, None) if run.context_parallel > 1 else None


def read_parallelism_config(config: Config) -> None:
    """accelerate's block or its flags, or the Trainer's argument. The flags do nothing without their switch."""
    switch = config.first("use_parallelism_config")
    has_flags = config.section("parallelism_config") or (switch and is_on(switch.value))

    def keys(name: str) -> list[str]:
        in_block = [f"parallelism_config.{prefix}{name}" for prefix in (_PREFIX, "")]
        return [_PREFIX + name] if has_flags and config.first(_PREFIX + name) else in_block

    config.read_field("tensor_parallel", *keys("tp_size"))
    config.read_field("shard_degree", *keys("dp_shard_size"), read=count)
    config.read_field("replicate_degree", *keys("dp_replicate_size"), read=count)
    config.mark_known(*(name for idle in ("sp_seq_length", "sp_seq_length_is_variable") for name in keys(idle)))
    ring, ulysses = (config.first(*keys(name)) for name in ("cp_size", "sp_size"))
    if ulysses and ulysses.read(count) > 1:
        if ring and ring.read(count) > 1:
            raise ulysses.error(f"accelerate takes this or {ring.key}, not both")
        config.read_field("context_parallel", *keys("sp_size"))
        config.state(ulysses, "context_parallel_kind", "all_to_all")
    elif config.read_field("context_parallel", *keys("cp_size")) not in (None, 1):
        config.read_field("context_parallel_kind", *keys("cp_comm_strategy"), read=rotation)
        config.assume("context_parallel_kind", "all_gather", "accelerate's default")


def _write_parallelism_config(run: Scenario) -> Keys:
    (shards, replicas), is_ulysses = shards_and_replicas(run), run.context_parallel_kind == "all_to_all"
    sizes = {
        "dp_replicate_size": replicas,
        "dp_shard_size": shards,
        "tp_size": run.tensor_parallel,
        "cp_size": 1 if is_ulysses else run.context_parallel,
        "cp_comm_strategy": rotation_name(run),
        "sp_size": run.context_parallel if is_ulysses else 1,
    }
    block = {_PREFIX + name: value for name, value in sizes.items() if value}
    return {"parallelism_config": block if split_gpus(run) * replicas > 1 else None}


def read_training_arguments(config: Config) -> None:
    """With the DistributedConfig that the model is loaded with, which shards it by itself."""
    read_parallelism_config(config)
    config.read_field("tensor_parallel", "distributed_config.tp_size")
    config.read_field("expert_parallel", "distributed_config.ep_size")
    config.read_field("replicate_degree", "distributed_config.dp_replicate_size", read=count)
    entry = config.first("distributed_config.fsdp_size")
    if entry and entry.read(count) > 1:
        config.state(entry, "shard_degree", entry.read(count))
        config.state(entry, "sharding", "fsdp2")
    entry = config.first("distributed_config.pp_size")
    if entry and entry.read(count) > 1:
        config.mark_unmodelled(entry, "pipeline_parallel")


def _read_axolotl(config: Config) -> None:
    """ring-flash-attn gathers K and V for packed rows, and passes them round a ring for others."""
    config.read_field("tensor_parallel", "tensor_parallel_size")
    config.read_field("context_parallel", "context_parallel_size", "sequence_parallel_degree")
    config.read_field("shard_degree", "dp_shard_size", read=count)
    config.read_field("replicate_degree", "dp_replicate_size", read=count)
    function = config.first("ring_attn_func")
    gathers = "llama3" in word(function.value) if function else config.switch("sample_packing")
    config.assume("context_parallel_kind", "all_gather" if gathers else "ring", "Axolotl's ring attention")


def _write_axolotl(run: Scenario) -> Keys:
    shards, replicas = shards_and_replicas(run)
    has_mesh = SHARDINGS[run.sharding].fsdp_version == 2 and split_gpus(run) * replicas > 1
    sizes = {
        "tensor_parallel_size": run.tensor_parallel,
        "context_parallel_size": run.context_parallel,
        "sequence_parallel_degree": 1,
        "dp_shard_size": shards if has_mesh else 1,
        "dp_replicate_size": replicas,
    }
    return {name: size if size > 1 else None for name, size in sizes.items()}


ACCELERATE_ROW = Row(("shard_degree", *LAYOUT_FIELDS), read_parallelism_config, _write_parallelism_config)
TRAINER_ROW = Row(("shard_degree",), read_training_arguments)
AXOLOTL_ROW = Row(("shard_degree", *LAYOUT_FIELDS), _read_axolotl, _write_axolotl)
