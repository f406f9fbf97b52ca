"""DeepSpeed's JSON, on its own or inside a trainer's file."""

from collections.abc import Callable
from typing import Any

from calc.configs.config import Config, Entry, is_on, word
from calc.configs.findings import AUTO, Strength
from calc.configs.strategies import sharding_named
from calc.configs.tools import common
from calc.configs.tools.splits import global_batch
from calc.configs.tools.tool import Keys, Row, Tool, key, read_rows, table, written
from calc.errors import InputError, quoted
from calc.job.optimizers import optimizer_of
from calc.job.shardings import SHARDINGS
from calc.scenario import Scenario
from calc.units import parse_count, parse_switch

FILE_NAME = "ds_config.json"
SIZES = {
    "reduce_bucket_size": "reduce_bucket_size",
    "overlap_comm": "overlap_comm",
    "prefetch_bucket_size": "stage3_prefetch_bucket_size",
    "max_reuse_distance": "stage3_max_reuse_distance",
    "max_live_parameters": "stage3_max_live_parameters",
    "sub_group_size": "sub_group_size",
}
_IDENTIFYING_KEYS = ("zero_optimization", "train_micro_batch_size_per_gpu", "bf16.enabled", "fp16.enabled")
_REDUCTION = "communication_data_type"
_ULYSSES_REDUCTION = "seq_parallel_communication_data_type"
_GATHERS = [
    f"zero_optimization.{prefix}gather_{bits}_weights_on_model_save"
    for prefix in ("stage3_", "")
    for bits in ("16bit", "fp16")
]


def read_stage(value: object) -> str:
    stage = parse_count(word(value).removeprefix("zero").removeprefix("stage").strip("-_ "))
    if stage not in (0, 1, 2, 3):
        raise InputError(f"the ZeRO stage is 0, 1, 2 or 3, not {stage}")
    return f"zero{stage}" if stage else "ddp"


def zero_stage(scenario: Scenario) -> int:
    """The scenario's stage, or the nearest to its FSDP or its offload."""
    if stage := SHARDINGS[scenario.sharding].zero_stage:
        return stage
    if scenario.offload == "all" or (common.uses_fsdp(scenario) and scenario.reshard_after_forward):
        return 3
    return 2 if scenario.offload == "optimizer" or common.uses_fsdp(scenario) else 0


def _read_batch(config: Config) -> None:
    config.read_field("micro_batch", "train_micro_batch_size_per_gpu")
    config.read_field("grad_accum", *common.ACCUMULATION_KEYS)
    config.read_field("global_batch", "train_batch_size", read=parse_count)


def _write_batch(scenario: Scenario) -> Keys:
    return {
        "train_micro_batch_size_per_gpu": scenario.micro_batch,
        "gradient_accumulation_steps": scenario.grad_accum,
        "train_batch_size": global_batch(scenario),
    }


def _read_precision(config: Config) -> None:
    common.read_precision(config, ("bf16.enabled", "bfloat16.enabled"), ("fp16.enabled",))
    if not config.value_of("precision"):
        config.assume("precision", "none", "DeepSpeed's default, with neither bf16 nor fp16 enabled")
    if config.switch("torch_autocast.enabled"):
        config.read_field("autocast", "torch_autocast.dtype")


def _write_precision(scenario: Scenario) -> Keys:
    stage = zero_stage(scenario)
    autocasts = stage == 0 and scenario.weight_dtype == "fp32" and scenario.autocast != "none"
    return common.precision_switches(common.precision(scenario) if stage else scenario.weight_dtype, ".enabled") | {
        "torch_autocast": {"enabled": True, "dtype": common.TORCH_DTYPES[scenario.autocast]} if autocasts else None
    }


def _read_optimizer(config: Config) -> None:
    """DeepSpeed's Adam is its fused one unless torch_adam is set."""
    common.read_optimizer(config, "optimizer.type", fused=not config.switch("optimizer.params.torch_adam"))


def _read_zero(config: Config) -> None:
    if zero := config.section("zero_optimization"):
        if zero.read_field("sharding", "stage", read=read_stage) is None:
            config.assume("sharding", "ddp", "DeepSpeed's default stage is 0")
        read_offload(zero, zero.first("offload_optimizer.device", "cpu_offload"), zero.first("offload_param.device"))
    elif entry := config.first("zero_optimization"):  # In its oldest form, the key is a switch for stage 1.
        config.state(entry, "sharding", "zero1" if entry.read(parse_switch) else "ddp")
    switch = config.first("bf16.enabled", "bfloat16.enabled", "fp16.enabled")
    if switch and not _states_a_stage(config):  # Even at stage 0, its rules for precision apply.
        config.state(switch, "deepspeed", True, Strength.WEAK)


def _states_a_stage(config: Config) -> bool:
    return config.value_of("sharding") == AUTO or sharding_named(config.value_of("sharding")).shards_optimizer


def _write_zero(scenario: Scenario) -> Keys:
    stage, cpu = zero_stage(scenario), {"device": "cpu", "pin_memory": True}
    return {
        "zero_optimization.stage": stage,
        "zero_optimization.offload_optimizer": cpu if scenario.offload != "none" else None,
        "zero_optimization.offload_param": cpu if scenario.offload == "all" and stage == 3 else None,
    }


def _read_reduction(config: Config) -> None:
    def by_width(sixteen_bits: str) -> Callable[[object], str]:
        return lambda name: "fp32" if common.dtype(name) == "fp32" else sixteen_bits

    config.read_field("reduce_dtype", _REDUCTION, read=by_width(AUTO))
    config.read_field("ulysses_reduce_dtype", _ULYSSES_REDUCTION, read=by_width("bf16"))


def _write_reduction(scenario: Scenario) -> Keys:
    name = _ULYSSES_REDUCTION if scenario.context_parallel > 1 else _REDUCTION
    return {name: None if scenario.reduce_dtype == AUTO else scenario.reduce_dtype}


def _size(field: str) -> Row:
    from_stage = 1 if field in ("reduce_bucket_size", "overlap_comm") else 3
    return key(
        field,
        *(f"zero_optimization.{name}" for name in dict.fromkeys((SIZES[field], field, f"stage3_{field}"))),
        write=lambda scenario: getattr(scenario, field) if zero_stage(scenario) >= from_stage else None,
        follows=("sharding",) if field == "overlap_comm" else (),
    )


def read_offload(config: Config, optimizer: Entry | None, parameters: Entry | None) -> None:
    moved = [entry for entry in (optimizer, parameters) if entry and not entry.is_auto and _leaves_gpu(config, entry)]
    if parameters and parameters in moved and optimizer not in moved:
        config.mark_unmodelled(parameters, "parameter_offload")
    elif moved:
        config.state(moved[-1], "offload", "all" if len(moved) == 2 else "optimizer")
    elif entry := _any_device_key(config):
        config.state(entry, "offload", "none")


def _any_device_key(config: Config) -> Entry | None:
    keys = (("offload_optimizer", "device"), ("offload_optimizer_device",), ("cpu_offload",))
    return next((entry for place, entry in config.entries.items() if any(place[-len(k) :] == k for k in keys)), None)


def _leaves_gpu(config: Config, entry: Entry) -> bool:
    device = word(entry.value)
    if device == "nvme":
        config.mark_unmodelled(entry, "nvme_offload")
    return device in ("cpu", "nvme") or entry.read(_switch_or_device)


def _switch_or_device(value: object) -> bool:
    try:
        return parse_switch(value)
    except InputError:
        raise InputError(f"{quoted(value)} is not one of none, cpu, nvme") from None


ROWS = table(
    Row(("micro_batch", "grad_accum", "gpus", "context_parallel"), _read_batch, _write_batch),
    Row(("weight_dtype", "autocast", "master_weights"), _read_precision, _write_precision),
    Row(
        ("deepspeed_optimizer",),  # The training arguments choose the optimizer, unless this file does.
        _read_optimizer,
        lambda run: {"zero_allow_untested_optimizer": not optimizer_of(run).is_torch_adamw or None},
    ),
    Row(("sharding", "offload"), _read_zero, _write_zero),
    *map(_size, SIZES),
    Row(("reduce_dtype", "context_parallel"), _read_reduction, _write_reduction),
    Row(
        ("saves",),
        lambda config: config.read_field("gathers_on_save", *_GATHERS, read=parse_switch),
        lambda run: {_GATHERS[0]: run.saves != "none" if zero_stage(run) == 3 else None},
    ),
)
DEEPSPEED = Tool(
    "deepspeed", "DeepSpeed", lambda config: config.has(*_IDENTIFYING_KEYS) and common.is_flat(config), ROWS
)


def json_config(scenario: Scenario) -> dict[str, Any]:
    return written(ROWS, scenario)


def read_deepspeed_key(config: Config, *names: str) -> None:
    """An inline config, or the path of one."""
    if inline := config.section(*names):
        read_rows(ROWS, inline)
    for entry in config.all(*names):
        if isinstance(entry.value, str) and is_on(entry.value):
            config.state(entry, "deepspeed_file", entry.value.strip())
