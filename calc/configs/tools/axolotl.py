"""Axolotl's YAML. Read from its release 0.19, and its FSDP from 0.21."""

from typing import TYPE_CHECKING

from calc.configs.findings import AUTO, SCRIPT
from calc.configs.sheet import Sheet, is_on, word
from calc.configs.tools import common, deepspeed, fsdp, heads, objectives, run, splits, trainer
from calc.configs.tools.tool import Keys, Row, Tool, key, table
from calc.job.settings import SHARDS_WEIGHTS
from calc.scenario import Scenario
from calc.units import GIB, parse_count, parse_switch

if TYPE_CHECKING:
    from calc.configs.merging import Merge

CUT_CROSS_ENTROPY = "axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin"
# utils/schemas
_DEFAULTS = trainer.DEFAULTS | {
    "micro_batch": 1,
    "seq_len": 512,
    "precision": AUTO,
    "lora_targets": "default",
    "double_quant": True,
    "kbit_upcast": False,
    "rows": "ragged",
    "language_head": True,
    "allocator": "expandable",  # utils/__init__.py, set_pytorch_cuda_alloc_conf
}


def _adapter(scenario: Scenario) -> str | None:
    return "qlora" if common.bits(scenario) == 4 else "lora" if scenario.method != "full" else None


def _read_quantization(sheet: Sheet) -> None:
    """loaders/model.py builds the 4-bit config only for qlora."""
    adapter, four = sheet.first("adapter"), sheet.first("load_in_4bit")
    if adapter and word(adapter.value) == "lora" and four and four.read(parse_switch):
        sheet.ignore(four, "Axolotl loads in 4 bits only with adapter: qlora, so these weights are 16-bit.")
        sheet.assume("kbit_prepared", True, "load_in_4bit is on")
    else:
        common.read_bitsandbytes(sheet)
    sheet.take("double_quant", "bnb_config_kwargs.bnb_4bit_use_double_quant", read=parse_switch)


def _write_quantization(scenario: Scenario) -> Keys:
    return {
        "adapter": _adapter(scenario),
        "load_in_4bit": common.bits(scenario) == 4,
        "load_in_8bit": common.bits(scenario) == 8,
        "bnb_config_kwargs": {"bnb_4bit_use_double_quant": False} if scenario.quantization == "nf4" else None,
    }


def _read_adapters(sheet: Sheet) -> None:
    if not (adapter := sheet.first("adapter")) or not is_on(adapter.value):
        return
    if word(adapter.value) not in ("lora", "qlora"):
        sheet.leave_out(adapter, "other_adapter")
    sheet.state(adapter, "method", "qlora" if word(adapter.value) == "qlora" else "lora")
    every_linear = sheet.take("lora_targets", "lora_target_linear", read=common.switched("all-linear", None))
    common.read_lora(sheet, ("lora_r",), () if every_linear else ("lora_target_modules",))
    if sheet.switch("lora_mlp_kernel") is None and not sheet.says("lora_dropout") and sheet.says("load_bits") != 8:
        sheet.leave_out(adapter, "lora_kernels")  # Axolotl turns them on by itself


def _write_adapters(scenario: Scenario) -> Keys:
    adapter = _adapter(scenario)
    keys = {"adapter": adapter, **common.lora_config(scenario, "lora_"), "lora_target_linear": None}
    if adapter and scenario.lora_targets == "all-linear":
        keys |= {"lora_target_linear": True, "lora_target_modules": None}
    return keys | {"lora_alpha": 2 * scenario.lora_rank if adapter else None}


def _read_loss(sheet: Sheet) -> None:
    trainer.read_liger(sheet)
    plugins = sheet.first("plugins")
    if plugins and "cutcrossentropy" in str(plugins.value).lower() and sheet.switch("cut_cross_entropy") is None:
        sheet.state(plugins, "loss", "fused")


def _write_loss(scenario: Scenario) -> Keys:
    return {
        "chunked_cross_entropy": scenario.loss == "chunked" or None,
        "cut_cross_entropy": scenario.loss == "fused",
        "liger_fused_linear_cross_entropy": None,
    }


def _read_evaluation(sheet: Sheet) -> None:
    """core/builders/base.py: it evaluates whenever it has rows to evaluate on."""
    if entry := next((entry for entry in sheet.all("val_set_size", "test_datasets") if is_on(entry.value)), None):
        sheet.state(entry, "evaluates", True)
        sheet.take("eval_batch", "eval_batch_size")


def _read_sharding(sheet: Sheet) -> None:
    deepspeed.read_deepspeed_key(sheet, "deepspeed")
    # utils/schemas/validation.py, 0.21, refuses these. So a file that has one is for a release that ran FSDP1.
    names = (
        f"fsdp_config.{prefix}{name}" for name in ("sharding_strategy", "forward_prefetch") for prefix in ("", "fsdp_")
    )
    old = [entry for entry in sheet.all("fsdp") if is_on(entry.value)] + sheet.all(*names)
    fsdp.read_fsdp(sheet, default_version=1 if old else 2, offload_key="offload_params")
    old += [
        entry
        for entry in sheet.all("fsdp_version", "fsdp_config.fsdp_version", "fsdp_config.version")
        if word(entry.value) == "1"
    ]
    if old and sheet.says("sharding") == "fsdp":
        sheet.ignore(
            old[0], "Axolotl 0.21 has removed FSDP1, and refuses this key. The estimate is for an older release."
        )


def _write_sharding(scenario: Scenario) -> Keys:
    return {
        "deepspeed": deepspeed.FILE_NAME if common.uses_deepspeed(scenario) else None,
        "fsdp": None,
        "fsdp_version": int(scenario.sharding[-1]) if common.uses_fsdp(scenario) else None,
        "fsdp_config": fsdp.fsdp_config(scenario, "offload_params", "fsdp_version"),
    }


def _read_objective(sheet: Sheet) -> None:
    heads.read_class(sheet, sheet.first("model_type", "type_of_model"))
    if (entry := sheet.first("process_reward_model")) and is_on(entry.value):
        sheet.state(entry, "task", "token_classification")
    elif (entry := sheet.first("reward_model")) and is_on(entry.value):
        sheet.state(entry, "objective", "reward")
    elif (entry := sheet.first("rl")) and is_on(entry.value):
        objectives.read_objective(sheet, entry, word(entry.value))
        if sheet.says("objective") == "grpo" and (section := sheet.section("trl")):
            objectives.read_grpo(section)
            _read_share(sheet)


def _read_share(sheet: Sheet) -> None:
    """core/trainers/grpo: its own section reaches TRL only where the mode is spelt out."""
    if (mode := sheet.first("trl.vllm_mode")) and word(mode.value) == "colocate":
        sheet.take("gpu_memory_utilization", "vllm.gpu_memory_utilization")
        sheet.assume("gpu_memory_utilization", 0.9, "the default of Axolotl")
        if (split := sheet.first("vllm.tensor_parallel_size")) and split.read(parse_count) > 1:
            sheet.leave_out(split, "rollout_parallel")


def _conclude(merge: "Merge") -> None:
    """loaders/model.py raises norms and embeddings to fp32, and lowers them again only for some runs."""
    values, sharded = merge.values, merge.values.get("sharding") in SHARDS_WEIGHTS
    merge.assume("weight_dtype", merge.computed_in, "Axolotl loads and trains the weights in its precision")
    if values.get("evaluates"):
        merge.assume("eval_batch", values["micro_batch"], "Axolotl evaluates at its microbatch size")
    if values.get("quantization", "none") != "none":
        if not sharded and not values.get("quantize_experts") and merge.model and merge.model.inventory.has_experts:
            merge.assume("kbit_upcast", True, "Axolotl leaves the experts that it does not quantise in fp32")
    elif merge.get("kbit_prepared") and not sharded:
        merge.doubt_unless_it_fits("fp32_base", weight_dtype="fp32")
    lowered = values["method"] != "full" or values.get("attention") == "flash" or values.get("loss") == "fused"
    if not lowered and values.get("sharding", "none") in ("none", "ddp") and values["weight_dtype"] != "fp32":
        left = max(merge.gpu.memory_gib - _fp32_embedding_bytes(merge) / GIB, 1)
        merge.doubt_unless_it_fits("fp32_embeddings", gpu=merge.gpu_with(left))


def _fp32_embedding_bytes(merge: "Merge") -> int:
    """At most: an embedding and a head with twice the bytes and a 16-bit copy, and the fp32 stream that they feed."""
    if merge.model is None:
        return 0
    inventory, tokens = merge.model.inventory, merge.values["micro_batch"] * merge.get("seq_len")
    streams = 1 if merge.get("checkpointing") else 4  # a block's input, or both norms' inputs and outputs
    return inventory.width * (2 * inventory.vocabulary * (8 + 2) + tokens * inventory.depth * streams * 2)


AXOLOTL = Tool(
    "axolotl",
    "Axolotl",
    lambda sheet: sheet.has("base_model") and common.is_flat(sheet) and not sheet.has(SCRIPT),
    trainer.ROWS
    | table(
        common.model_row("base_model"),
        key("micro_batch", "micro_batch_size", "per_device_train_batch_size"),
        Row(
            ("global_batch", "grad_accum", "micro_batch"),
            lambda sheet: sheet.take("global_batch", "batch_size", read=parse_count),
            lambda run: {"batch_size": None},
        ),
        key("seq_len", "sequence_len"),
        Row(
            ("autocast", "weight_dtype"),
            lambda sheet: common.read_precision(sheet, ("bf16", "bfloat16"), ("fp16", "float16")),
            trainer.ROWS["autocast"].write,
        ),
        trainer.ROWS["optimizer"]._replace(write=lambda run: {"optimizer": run.optimizer}),
        Row(("offload_checkpoints",), write=lambda run: {"activation_offloading": run.offload_checkpoints}),
        trainer.ATTENTION._replace(
            write=lambda run: trainer.ATTENTION.write(run) | {"flash_attention": None, "sdp_attention": None}
        ),
        Row(("loss",), _read_loss, _write_loss),
        Row(("quantization",), _read_quantization, _write_quantization),
        Row(common.LORA_FIELDS, _read_adapters, _write_adapters),
        key("quantize_experts", "quantize_moe_experts", write=lambda run: run.quantize_experts or None),
        Row(("eval_batch",), _read_evaluation, lambda run: {"eval_batch_size": run.eval_batch}),
        Row(
            ("rows",),
            lambda sheet: run.read_packing(sheet, packed=("sample_packing",), padded=("pad_to_sequence_len",)),
        ),
        Row(fsdp.SHARDING_FIELDS, _read_sharding, _write_sharding),
        trainer.ROWS["sync_each_batch"]._replace(write=lambda run: {}),
        splits.AXOLOTL_ROW,
        Row(("objective",), _read_objective),
        *objectives.rows("trl."),
        objectives.row_for(
            "gpu_memory_utilization", lambda run: {"vllm.gpu_memory_utilization": run.gpu_memory_utilization}
        ),
        heads.tower_row("freeze_mm_modules"),
    ),
    _DEFAULTS,
    _conclude,
    programs=(r"axolotl(\.cli\.\w+)?",),
)
