"""Works out a training scenario's defaults, what the real tools would refuse or change, and the graph to trace."""

from typing import Any

from calc.errors import InputError
from calc.hardware import Gpu
from calc.models.source import Model
from calc.profiles.graph import Graph
from calc.scenario import Scenario, completed, is_set

DEFAULT_LENGTH = 2048
QUANTIZED_BITS = {"none": 0, "nf4": 4, "nf4-double": 4, "bnb-int8": 8}
ZERO = ("zero1", "zero2", "zero3")
FSDP = ("fsdp1", "fsdp2")
SHARDS_WEIGHTS = ("zero3", *FSDP)

_ADAPTER_FIELDS = ("lora_rank", "lora_targets", "lora_dropout", "lora_modules_to_save", "adapter_dtype")
_SHARDING_FIELDS = {
    "reshard_after_forward": FSDP,
    "hybrid_shard": FSDP,
    "backward_prefetch": ("fsdp1",),
    "shard_embeddings": ("fsdp2",),
    "sync_each_batch": FSDP,
    "reduce_dtype": (*FSDP, *ZERO),
    "gradient_as_bucket_view": ("ddp",),
    "reduce_bucket_size": ZERO,
    "overlap_comm": ZERO,
    "prefetch_bucket_size": ("zero3",),
    "max_live_parameters": ("zero3",),
    "max_reuse_distance": ("zero3",),
    "sub_group_size": ("zero3",),
}


def dependent_defaults(scenario: Scenario, max_length: int | None, gpu: Gpu) -> dict[str, Any]:
    sharding = scenario.sharding if is_set(scenario, "sharding") else "none" if scenario.gpus == 1 else "ddp"
    return {
        "seq_len": min(max_length or DEFAULT_LENGTH, DEFAULT_LENGTH),
        "weight_dtype": "fp32" if scenario.method == "full" else gpu.half_dtype,
        "autocast": gpu.half_dtype,
        "quantization": "nf4-double" if scenario.method == "qlora" else "none",
        "kbit_upcast": scenario.method == "qlora" and scenario.gpus == 1,
        "sharding": sharding,
        "overlap_comm": sharding == "zero3",
    }


def resolve(scenario: Scenario, model: Model, gpu: Gpu) -> Scenario:
    resolved = completed(scenario, **dependent_defaults(scenario, model.inventory.max_length, gpu))
    if refusal := _refusal(resolved, gpu):
        raise InputError(refusal)
    return resolved


def _refusal(run: Scenario, gpu: Gpu) -> str | None:
    if run.quantization not in QUANTIZED_BITS:
        return f"quantization {run.quantization} is for serving. Training takes nf4, nf4-double or bnb-int8."
    if run.method == "full" and run.quantization != "none":
        return "Quantised weights can't be trained. Set method to qlora, or quantization to none."
    if run.method == "qlora" and run.quantization == "none":
        return "QLoRA needs a quantised base. Set quantization to nf4-double, nf4 or bnb-int8, or method to lora."
    if run.quantization == "bnb-int8" and run.sharding in SHARDS_WEIGHTS:
        return f"{run.sharding} can't shard bitsandbytes' int8 weights. Use nf4, or sharding ddp or zero2."
    if not gpu.traits.ampere_features:
        if named := [name for name in ("weight_dtype", "autocast") if getattr(run, name) == "bf16"]:
            return f"The {gpu.name} has no bf16. Set {' and '.join(named)} to fp16."
        if run.attention == "flash":
            return f"FlashAttention needs an Ampere or newer GPU, which the {gpu.name} is not. Set attention to sdpa."
    if run.measured_step_seconds and run.mfu:
        return "Give measured_step_seconds or mfu, not both: each replaces our step time."
    return None


def applies(run: Scenario, name: str) -> bool:
    """Whether a field has any effect, given the others."""
    if name in _SHARDING_FIELDS:
        return run.sharding in _SHARDING_FIELDS[name]
    if name in _ADAPTER_FIELDS:
        return run.method != "full"
    conditions = {
        "kbit_upcast": run.quantization != "none",
        "quantization": run.method != "full",
        "offload_checkpoints": run.checkpointing,
        "legacy_fsdp1": run.sharding == "fsdp1" and run.method != "full" and run.checkpointing,
        "network_gbs": run.nodes > 1,
        "nodes": run.gpus > 1,
        "keep_outputs": run.loss == "standard",
    }
    return conditions.get(name, True)


def idle_fields(run: Scenario) -> list[str]:
    """Fields that were changed and have no effect."""
    names = (*_SHARDING_FIELDS, *_ADAPTER_FIELDS, "kbit_upcast", "offload_checkpoints", "network_gbs", "keep_outputs")
    defaults = Scenario.model_fields
    return [name for name in names if getattr(run, name) != defaults[name].default and not applies(run, name)]


def graph_of(run: Scenario, gpu: Gpu) -> Graph:
    weight_dtype, autocast, adapter_dtype = run.weight_dtype, run.autocast, run.adapter_dtype
    quantized_bits = QUANTIZED_BITS[run.quantization]
    kbit_upcast = run.kbit_upcast and bool(quantized_bits)
    if run.sharding in FSDP and autocast != "none":
        weight_dtype = adapter_dtype = autocast  # weights are gathered in the compute dtype
    elif run.sharding in ZERO:
        # DeepSpeed casts the whole model, and runs it without autocast.
        weight_dtype = adapter_dtype = weight_dtype if autocast == "none" else autocast
        autocast, kbit_upcast = "none", False
    in_half = weight_dtype != "fp32" or autocast != "none"
    adapters: dict[str, Any] = {
        "lora_rank": run.lora_rank,
        "lora_targets": run.lora_targets,
        "lora_dropout": run.lora_dropout > 0,
        "modules_to_save": run.lora_modules_to_save,
        "adapter_dtype": adapter_dtype,
    }
    return Graph(
        weight_dtype=weight_dtype,
        autocast=autocast,
        checkpointing=run.checkpointing,
        attention="sdpa" if run.attention == "flash" and not in_half else run.attention,
        kernels="flash" if in_half and gpu.traits.ampere_features else "efficient",
        loss=run.loss,
        keep_outputs=run.keep_outputs and run.loss == "standard",
        reference_pass=run.objective == "dpo",
        quantized_bits=quantized_bits,
        kbit_upcast=kbit_upcast,
        **(adapters if run.method != "full" else {}),
    )


def sequences_in_pass(run: Scenario) -> int:
    return run.micro_batch * (2 if run.objective == "dpo" else 1)
