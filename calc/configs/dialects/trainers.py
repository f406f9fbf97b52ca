"""The Trainer's arguments, and the tools built on it: TRL, Axolotl and LLaMA-Factory. Also peft's saved config."""

from calc.configs.dialects import common
from calc.configs.dialects.distributed import read_deepspeed_key, read_fsdp
from calc.configs.sheet import Sheet, field_value, is_on, word
from calc.units import parse_count, parse_switch

LENGTH_KEYS = ("max_length", "max_seq_length", "max_seq_len", "model_max_length", "block_size", "seq_len", "seq_length")
_AS_LORA = "This method is not modelled. The estimate is for LoRA."


def read_trainer_arguments(sheet: Sheet, *, fsdp_version: int | None = None) -> None:
    common.read_batch(sheet, "per_device_train_batch_size", "micro_batch_size", "micro_batch")
    common.read_optimizer(sheet, "optim", "optimizer")
    common.read_checkpointing(sheet, "use_gradient_checkpointing")
    common.read_attention(sheet, "attn_implementation", "flash_attn")
    common.read_loss(sheet)
    common.read_bitsandbytes(sheet)
    read_deepspeed_key(sheet, "deepspeed")
    read_fsdp(sheet, fsdp_version)
    sheet.take("sync_each_batch", "accelerator_config.gradient_accumulation_kwargs.sync_each_batch")
    sheet.take("gpus", "num_processes")
    sheet.take("gpus_per_node", "nproc_per_node", read=_processes)
    sheet.take("nodes", "nnodes", "num_machines")


def _processes(value: object) -> int | None:
    return None if word(value) in ("gpu", "cpu") else field_value("gpus", value)


def read_trl(sheet: Sheet) -> None:
    common.read_model(sheet, "model_name_or_path")
    common.read_precision(sheet)
    read_trainer_arguments(sheet)
    sheet.take("load_dtype", "dtype", "torch_dtype", read=common.dtype)
    sheet.take("seq_len", *LENGTH_KEYS)
    if sheet.take("method", "use_peft", read=lambda on: "lora" if parse_switch(on) else "full") != "lora":
        if entry := sheet.first("lora_r", "lora_target_modules"):
            sheet.ignore(entry, "TRL's lora_ keys do nothing without use_peft: true, so this is a full fine-tune.")
    else:
        common.read_lora(sheet, ("lora_r",), ("lora_target_modules",))
    read_trl_objective(sheet)
    if (old := sheet.first("max_seq_length")) and not sheet.says("loss") and not sheet.says("objective"):
        sheet.ignore(old, "Only an older TRL takes this key. It has no chunked loss: there, set loss to standard.")


def read_trl_objective(sheet: Sheet) -> None:
    """The script that is run decides it; the keys give it away."""
    loss = sheet.first("loss_type")
    if loss and word(loss.value) in ("nll", "chunked_nll", "dft") and not sheet.says("loss"):
        sheet.state(loss, "loss", "chunked" if word(loss.value) == "chunked_nll" else "standard")
    if entry := sheet.first("num_generations", "use_vllm", "vllm_mode"):
        common.read_objective(sheet, entry, "grpo")
        sheet.assume("loss", "standard", "GRPO holds the logits")
        prompt, completion = sheet.first("max_prompt_length"), sheet.first("max_completion_length")
        lengths = [entry.read(lambda value: field_value("seq_len", value)) for entry in (prompt, completion) if entry]
        if lengths:
            sheet.assume("seq_len", sum(lengths) + (0 if completion else 512), "the prompt and the completion together")
    elif entry := sheet.first("beta") or (loss if loss and word(loss.value) in common.LIKE_DPO else None):
        sheet.state(entry, "objective", "dpo")


def read_axolotl(sheet: Sheet) -> None:
    common.read_model(sheet, "base_model")
    common.read_precision(sheet, ("bf16", "bfloat16"), ("fp16", "float16"))
    read_trainer_arguments(sheet, fsdp_version=1)
    sheet.take("seq_len", "sequence_len")
    sheet.take("global_batch", "batch_size", read=parse_count)
    sheet.take("double_quant", "bnb_config_kwargs.bnb_4bit_use_double_quant", read=parse_switch)
    if (adapter := sheet.first("adapter")) and is_on(adapter.value):
        if word(adapter.value) not in ("lora", "qlora"):
            sheet.ignore(adapter, _AS_LORA)
        sheet.state(adapter, "method", "qlora" if word(adapter.value) == "qlora" else "lora")
        every_linear = sheet.take("lora_targets", "lora_target_linear", read=_all_linear_if_on)
        common.read_lora(sheet, ("lora_r",), () if every_linear else ("lora_target_modules",))
        if sheet.switch("lora_mlp_kernel") is None and not sheet.says("lora_dropout") and sheet.says("load_bits") != 8:
            sheet.ignore(adapter, "Axolotl turns on its own LoRA kernels, which are not modelled and should need less.")
    plugins = sheet.first("plugins")
    if plugins and "cutcrossentropy" in str(plugins.value).lower() and sheet.switch("cut_cross_entropy") is None:
        sheet.state(plugins, "loss", "fused")
    if (entry := sheet.first("rl")) and is_on(entry.value):
        common.read_objective(sheet, entry, word(entry.value))


def _all_linear_if_on(value: object) -> str | None:
    return "all-linear" if parse_switch(value) else None


def read_llamafactory(sheet: Sheet) -> None:
    common.read_model(sheet, "model_name_or_path")
    common.read_precision(sheet)
    read_trainer_arguments(sheet)
    sheet.take("seq_len", "cutoff_len")
    sheet.take("pure_bf16", "pure_bf16", read=parse_switch)
    sheet.take("checkpointing", "disable_gradient_checkpointing", read=lambda off: not parse_switch(off))
    common.read_lora(sheet, ("lora_rank",), ("lora_target",), saved="additional_target")
    if entry := sheet.first("finetuning_type"):
        method = word(entry.value)
        if method not in ("lora", "full", "freeze", "oft"):
            raise entry.error("it is one of lora, full, freeze and oft")
        if method in ("freeze", "oft"):
            frozen = "Frozen layers are not modelled. The estimate trains them all: the run needs less."
            sheet.ignore(entry, frozen if method == "freeze" else _AS_LORA)
        sheet.state(entry, "method", "lora" if method in ("lora", "oft") else "full")
    if (entry := sheet.first("quantization_method")) and word(entry.value) not in ("bnb", "bitsandbytes"):
        sheet.ignore(entry, "Only bitsandbytes is modelled in training. The estimate uses it, at the same bits.")
    if stage := sheet.first("stage"):
        entry = (sheet.first("pref_loss") if word(stage.value) == "dpo" else None) or stage
        common.read_objective(sheet, entry, word(entry.value))


def read_llamafactory_v1(sheet: Sheet) -> None:
    common.read_model(sheet, "model")
    common.read_precision(sheet)
    common.read_batch(sheet, "micro_batch_size")
    common.read_checkpointing(sheet)
    common.read_optimizer(sheet, "optim_config.name")
    sheet.take("global_batch", "global_batch_size", read=parse_count)
    sheet.take("seq_len", "cutoff_len")
    if (entry := sheet.first("peft_config.name")) and word(entry.value) != "lora":
        sheet.ignore(entry, "This method is not modelled. The estimate trains every weight: the run needs less.")
    elif entry and (peft := sheet.section("peft_config")):
        sheet.state(entry, "method", "lora")
        common.read_lora(peft, ("r",), ("target_modules",))
    if quantised := sheet.section("quant_config"):
        common.read_bitsandbytes(quantised)
    if entry := sheet.first("dist_config.name"):
        if word(entry.value) == "deepspeed":
            read_deepspeed_key(sheet, "dist_config.config_file")
        else:
            sheet.take("sharding", "dist_config.name")
            sheet.take("reshard_after_forward", "dist_config.reshard_after_forward")
            sheet.take("offload", "dist_config.offload_params", read=lambda on: "all" if parse_switch(on) else "none")


def read_peft(sheet: Sheet) -> None:
    common.read_model(sheet, "base_model_name_or_path")
    common.read_lora(sheet, ("r",), ("target_modules",))
    if entry := sheet.first("peft_type"):
        sheet.state(entry, "method", "lora")
        if word(entry.value).rpartition(".")[2] != "lora":
            sheet.ignore(entry, _AS_LORA)
    sheet.assume("method", "lora", "it is an adapter's config")
    sheet.assume("lora_rank", 8, "peft's default")
    sheet.assume("lora_targets", "default", "peft's default")
