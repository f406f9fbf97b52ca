"""SGLang's YAML and its command line. Read from srt/arg_groups/fields, 1.0.1."""

from calc.configs.config import Config, field_value, is_on, word
from calc.configs.findings import Strength
from calc.configs.merging import Merge
from calc.configs.tools import common, serving, vllm
from calc.configs.tools.tool import Keys, Row, Tool, key, only_if, table
from calc.scenario import Scenario

_LORA_SLOTS = 8
_DRAFT_PATHS = ("speculative_draft_model_path", "speculative_draft_model")


def _count(value: object) -> int:
    return field_value("gpus", value)


def _read_chunk(config: Config) -> None:
    entry = config.first("chunked_prefill_size")
    if entry and word(entry.value) == "-1":
        config.mark_unmodelled(entry, "whole_prompts")
    else:
        config.read_field("max_batched_tokens", "chunked_prefill_size")
    if entry := config.first("max_total_tokens"):
        config.mark_unmodelled(entry, "fixed_kv_cache")


def _read_split(config: Config) -> None:
    """Its tp_size counts the GPUs of all the attention's replicas, which then share the rest."""
    # Before attn_dp_size, a switch gave dp_size that meaning.
    inner = "attention_replicas" if config.switch("enable_dp_attention") else "replicas"
    config.read_field(inner, "dp_size", "dp", "data_parallel_size", read=_count)
    config.read_field("attention_replicas", "attn_dp_size", "attention_data_parallel_size", read=_count)
    config.read_field("expert_parallel", "ep_size", "ep", "expert_parallel_size")
    entry, joined = config.first("tp_size", "tp", "tensor_parallel_size"), config.value_of("attention_replicas") or 1
    if entry:
        ranks, uneven = divmod(entry.read(_count), joined)
        if uneven:
            raise entry.error(f"it must be a multiple of the attention's {joined} replicas")
        config.state(entry, "tensor_parallel", ranks)


def _write_split(run: Scenario) -> Keys:
    ranks = max(run.tensor_parallel, run.expert_parallel)
    counts = {
        "tp_size": ranks,
        "attn_dp_size": ranks // run.tensor_parallel,
        "ep_size": run.expert_parallel,
        "dp_size": run.gpus // (ranks * run.pipeline_parallel),
    }
    return {name: vllm.above_one(count) for name, count in counts.items()}


def _read_adapters(config: Config) -> None:
    if switches := config.all_on("enable_lora", "lora_paths"):
        for entry in switches:
            config.state(entry, "max_loras", _LORA_SLOTS, Strength.WEAK)
        config.read_field("max_loras", "max_loras_per_batch")
        if not config.read_field("max_lora_rank", "max_lora_rank"):
            config.mark_unmodelled(switches[0], "served_adapters")  # Only the adapters' files give their rank.


def _write_adapters(run: Scenario) -> Keys:
    keys = {"enable_lora": True, "max_loras_per_batch": run.max_loras, "max_lora_rank": run.max_lora_rank}
    return only_if(run.max_loras, keys | {"lora_target_modules": "all"})


def _read_draft(config: Config) -> None:
    method, model = config.first("speculative_algorithm"), config.first(*_DRAFT_PATHS)
    if method:
        serving.state_draft(config, method, method.value, model and model.value)
        config.read_field("draft_tokens", "speculative_num_draft_tokens")


def _write_draft(run: Scenario) -> Keys:
    method = {"mtp": "NEXTN", "eagle": "EAGLE3"}.get(str(run.draft_model), "STANDALONE")
    keys = {"speculative_algorithm": method, _DRAFT_PATHS[0]: serving.draft_name(run), "speculative_eagle_topk": 1}
    keys |= {"speculative_num_steps": max(run.draft_tokens - 1, 1), "speculative_num_draft_tokens": run.draft_tokens}
    return only_if(run.draft_model, keys)


def _apply_rules(merge: Merge) -> None:
    values = merge.values
    joined = values.get("attention_replicas", 1)
    if joined > 1:
        sharing = values.get("tensor_parallel", 1) * joined
        if not merge.is_exact("gpus"):
            values["gpus"] = sharing * values.get("pipeline_parallel", 1) * values.get("replicas", 1)
        if merge.model and merge.model.inventory.has_experts:
            merge.overrule("expert_parallel", sharing, "the attention's replicas share the experts")
    serving.apply_rules(merge)


ROWS = table(
    common.model_row("model_path", "model"),
    vllm.ROWS["weight_dtype"],
    vllm.ROWS["quantization"]._replace(write=lambda run: {"quantization": vllm.quantization_flag(run)}),
    vllm.ROWS["allow_long_context"],
    vllm.ROWS["server_nodes"],
    key("context", "context_length", read=vllm.tokens),
    vllm.ROWS["kv_dtype"]._replace(write=lambda run: {"kv_cache_dtype": {"fp8": "fp8_e4m3"}.get(run.kv_dtype)}),
    key("gpu_memory_utilization", "mem_fraction_static"),
    key("max_batched_tokens", "chunked_prefill_size")._replace(read=_read_chunk),
    key("max_sequences", "max_running_requests"),
    Row(("tensor_parallel", "expert_parallel", "gpus"), _read_split, _write_split),
    key(
        "pipeline_parallel",
        "pp_size",
        "pipeline_parallel_size",
        write=lambda run: vllm.above_one(run.pipeline_parallel),
    ),
    Row(("max_loras", "max_lora_rank"), _read_adapters, _write_adapters),
    Row(("draft_model", "draft_tokens"), _read_draft, _write_draft),
    key(
        "output_tokens",
        "is_embedding",
        read=lambda value: 0 if is_on(value) else None,
        write=lambda run: run.output_tokens == 0 or None,
    ),
)
SGLANG = Tool(
    "sglang",
    "SGLang",
    lambda config: config.has("mem_fraction_static", "max_running_requests", "chunked_prefill_size"),
    ROWS,
    {"kind": "inference", "engine": "sglang"},
    _apply_rules,
    programs=(r"sglang(\.launch_server)?",),
)
