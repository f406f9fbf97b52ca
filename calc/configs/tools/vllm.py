"""vLLM's YAML and its command line, which have the same keys. Read from engine/arg_utils.py, 0.36."""

import re
from contextlib import suppress
from typing import Any

from calc.configs.config import Config, field_value, word
from calc.configs.findings import AUTO, UNREAD, Strength
from calc.configs.merging import Merge
from calc.configs.tools import common, serving, trainer
from calc.configs.tools.tool import Keys, Row, Tool, key, only_if, read_only, table
from calc.errors import InputError
from calc.models.source import load_model
from calc.scenario import Scenario
from calc.scenario.fields import structured
from calc.serving.engines import ENGINES
from calc.serving.vllm import is_recurrent
from calc.serving.vllm_versions import batch_limits, number_of, version_of
from calc.units import parse_count, parse_switch

_IDENTIFYING_KEYS = (
    *("max_model_len", "gpu_memory_utilization", "device_memory_utilization", "kv_cache_dtype", "cpu_offload_gb"),
    *("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size", "max_num_batched_tokens"),
    *("max_num_seqs", "served_model_name", "enforce_eager", "enable_prefix_caching", "no_enable_prefix_caching"),
)
# Kernels' and online quantisers' names for a format, by how they start.
_FORMATS = {
    "awq": ("awq", "auto_awq"),
    "gptq": ("gptq", "auto_gptq", "marlin"),
    "nf4-double": ("bitsandbytes",),
    "nvfp4": ("modelopt_fp4", "nvfp4"),
    "fp8": ("fp8", "fbgemm_fp8", "ptpc_fp8"),
    "mxfp4": ("mxfp4", "gpt_oss_mxfp4"),
}
_NAMES_ONLINE_FP8 = (0, 35)  # From this release on, plain fp8 is only for a checkpoint that is stored in fp8.
_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)  # vLLM takes no other ranks.
_AS_STORED = re.compile(r"compressed_tensors|modelopt\w*|moe_wna16|quark|inc|torchao|deepseek\w+")
_FLAG_OF_FORMAT = {name: name for name in ("fp8", "awq", "gptq", "mxfp4")} | {
    "nf4-double": "bitsandbytes",
    "nf4": "bitsandbytes",
    "nvfp4": "modelopt_fp4",
    "w8a8": "compressed-tensors",
}


def _recognises(config: Config) -> bool:
    serves = config.has("model") and config.has("port", "host", "dtype") and common.is_flat(config)
    trains = config.has(*trainer.IDENTIFYING_KEYS, "learning_rate", "lr", "batch_size")
    return (config.has(*_IDENTIFYING_KEYS) or serves) and not trains


def is_stored_quantised(scenario: Scenario) -> bool:
    return "quantization_config" in load_model(scenario.model).config


def _read_quantization(config: Config) -> None:
    loaders = (entry for entry in config.all("load_format") if word(entry.value) == "bitsandbytes")
    entry = config.first("quantization", "q") or next(loaders, None)
    if not entry or entry.is_auto:
        return
    name = word(entry.value).replace("-", "_")
    known = next((format for format, starts in _FORMATS.items() if name.startswith(starts)), None)
    with suppress(InputError):
        known = known or field_value("quantization", name)
    if known:
        config.state(entry, "quantization", known)
    elif _AS_STORED.fullmatch(name):
        config.assume("quantization", AUTO, "the checkpoint's config says which format it holds")
    else:
        config.mark_unmodelled(entry, "other_weight_format")


def quantization_flag(scenario: Scenario) -> str | None:
    """Naming a format that the checkpoint is not in stops vLLM at once, which is better than running out of memory."""
    return None if is_stored_quantised(scenario) else _FLAG_OF_FORMAT.get(scenario.quantization)


def version_number(run: Scenario) -> tuple[int, int]:
    return number_of(run.engine_version)


def _write_quantization(run: Scenario) -> str | None:
    flag = quantization_flag(run)
    return "fp8_per_tensor" if flag == "fp8" and version_number(run) >= _NAMES_ONLINE_FP8 else flag


def _write_kv_dtype(run: Scenario) -> str | None:
    """Any other is the model's own dtype, which needs no flag."""
    return "fp8" if run.kv_dtype == "fp8" else None


def _read_cap(config: Config) -> None:
    """An export's cap is read back as its batch, and is still a cap."""
    if config.read_field("max_sequences", "max_num_seqs"):
        config.read_field("has_cap", "max_num_seqs", read=bool)
    elif unknown := config.entries.get((UNREAD, "max_num_seqs")):
        config.state(unknown, "unknown_cap", True)


def _read_kv_dtype(config: Config) -> None:
    if entry := config.first("kv_cache_dtype"):
        try:
            name = "fp8" if word(entry.value).startswith("fp8") else field_value("kv_dtype", entry.value)
            config.state(entry, "kv_dtype", name)
        except InputError:
            config.mark_unmodelled(entry, "other_cache_format")


def tokens(value: object) -> int | str:
    """To vLLM, 1k is 1,000 and 1K is 1,024."""
    if word(value) == "-1":
        return AUTO
    return field_value("context", parse_count(value) if re.search(r"\d\s*[km]\s*$", str(value)) else value)


def _utilization(scenario: Scenario) -> float | None:
    """Stating the default would pin it, and from 0.34 on a stated share is sized another way."""
    default = version_of(scenario.engine_version).utilization
    return None if scenario.gpu_memory_utilization == default else scenario.gpu_memory_utilization


def _read_version(config: Config) -> None:
    entry = config.first("installs.vllm")
    found = re.match(r"v?(\d{1,3}\.\d{1,4}(\.\d{1,4})?)", word(entry.value)) if entry else None
    if entry and found:
        config.state(entry, "engine_version", found[1])


def above_one(count: int) -> int | None:
    return count if count > 1 else None


def data_parallel(run: Scenario) -> int:
    """vLLM spreads an MoE's experts over all its data-parallel ranks, so replicas that don't share them run apart."""
    if load_model(run.model).inventory.has_experts:
        return max(run.expert_parallel // run.tensor_parallel, 1)
    return run.gpus // (run.tensor_parallel * run.pipeline_parallel)


def _read_adapters(config: Config) -> None:
    if config.switch("enable_lora"):
        for entry in config.all("enable_lora", "lora_modules"):
            config.state(entry, "max_loras", 1, Strength.WEAK)
        config.read_field("max_loras", "max_loras")
        config.read_field("max_lora_rank", "max_lora_rank")


def _write_adapters(run: Scenario) -> Keys:
    rank = next((rank for rank in _LORA_RANKS if rank >= run.max_lora_rank), run.max_lora_rank)
    return only_if(run.max_loras, {"enable_lora": True, "max_loras": run.max_loras, "max_lora_rank": rank})


def _read_draft(config: Config) -> None:
    entries = config.all("speculative_config", "sc", "spec_method", "spec_model", "speculative_model")
    settings: dict[str, Any] = {}
    for entry in entries:
        value = entry.read(structured)
        settings |= value if isinstance(value, dict) else {entry.plain[-1].rpartition("_")[2]: value}
    for entry in entries:
        serving.state_draft(config, entry, settings.get("method"), settings.get("model"))
    if count := settings.get("num_speculative_tokens"):
        config.state(entries[0], "draft_tokens", entries[0].read(lambda _: field_value("draft_tokens", count)))
    config.read_field("draft_tokens", "spec_tokens", "num_speculative_tokens")


def _write_draft(run: Scenario) -> Keys:
    method = {"mtp": "mtp", "eagle": "eagle3"}.get(str(run.draft_model), "draft_model")
    settings = {"method": method, "model": serving.draft_name(run), "num_speculative_tokens": run.draft_tokens}
    return only_if(run.draft_model, {"speculative_config": {key: value for key, value in settings.items() if value}})


def _read_runner(config: Config) -> None:
    for entry in config.all("runner", "task", "convert"):
        if word(entry.value) in ("pooling", "embed", "embedding", "classify", "score", "reward"):
            config.state(entry, "output_tokens", 0)


def _apply_rules(merge: Merge) -> None:
    values = merge.values
    replicas = values.get("replicas", 1)
    if (values.get("shares_experts") or replicas > 1) and merge.model and merge.model.inventory.has_experts:
        reason = "vLLM spreads the experts over its tensor- and data-parallel GPUs"
        merge.assume("expert_parallel", values.get("tensor_parallel", 1) * replicas, reason)
    serving.apply_rules(merge)
    if merge.tool and merge.tool.name == VLLM.name and ENGINES[values.get("engine", "vllm")].program == VLLM.name:
        _assume_limits(merge)


def _assume_limits(merge: Merge) -> None:
    """vLLM's own defaults, where they can stop it. Left out of a scenario, these would be chosen so that it starts."""
    values, (tokens, sequences) = merge.values, batch_limits(merge.gpu)
    reason = "vLLM's default on this card"
    if (values.get("max_sequences") or 0) > tokens:
        merge.assume("max_batched_tokens", tokens, reason)
    if values.get("has_cap") or "max_sequences" in values or not merge.model or not is_recurrent(merge.model):
        return
    if values.get("unknown_cap"):  # The cap may exceed the pool's blocks.
        merge.mark_field_unmodelled("unknown_cap", "computed_arguments")
    else:
        merge.assume("max_sequences", min(sequences, values.get("max_batched_tokens", tokens)), reason)


ROWS = table(
    common.model_row("model"),
    Row(("engine_version",), _read_version),
    key(
        "weight_dtype",
        "dtype",
        read=lambda name: "fp32" if word(name) == "float" else common.dtype(name),
        write=lambda run: common.TORCH_DTYPES[run.weight_dtype],
    ),
    key("quantization", "quantization", "q", write=_write_quantization)._replace(read=_read_quantization),
    key("context", "max_model_len", read=tokens),
    Row(("allow_long_context",), serving.read_long_context),
    read_only("server_nodes", "nnodes", read=lambda value: field_value("nodes", value)),
    key("max_sequences", "max_num_seqs")._replace(read=_read_cap),
    key(
        "kv_dtype",
        "kv_cache_dtype",
        write=_write_kv_dtype,
    )._replace(read=_read_kv_dtype),
    key("gpu_memory_utilization", "gpu_memory_utilization", "device_memory_utilization", write=_utilization),
    key("max_batched_tokens", "max_num_batched_tokens", read=tokens),
    key("tensor_parallel", "tensor_parallel_size", "tp", write=lambda run: above_one(run.tensor_parallel)),
    key("pipeline_parallel", "pipeline_parallel_size", "pp", write=lambda run: above_one(run.pipeline_parallel)),
    key(
        "replicas",
        "data_parallel_size",
        "dp",
        read=lambda value: field_value("gpus", value),
        write=lambda run: above_one(data_parallel(run)),
        follows=("gpus", "tensor_parallel", "pipeline_parallel", "expert_parallel"),
    ),
    key(
        "shares_experts",
        "enable_expert_parallel",
        "ep",
        read=parse_switch,
        write=lambda run: run.expert_parallel > 1 or None,
        follows=("expert_parallel",),
    ),
    Row(("max_loras", "max_lora_rank"), _read_adapters, _write_adapters),
    Row(("draft_model", "draft_tokens"), _read_draft, _write_draft),
    Row(("output_tokens",), _read_runner, lambda run: only_if(run.output_tokens == 0, {"runner": "pooling"})),
)
VLLM = Tool(
    "vllm",
    "vLLM",
    _recognises,
    ROWS,
    {"kind": "inference", "engine": "vllm"},
    _apply_rules,
    programs=(r"vllm(\.entrypoints\.[\w.]+)?",),
)
