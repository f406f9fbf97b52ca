"""Keys that bear on memory and that the estimate leaves out, in whichever format they appear."""

import re
from difflib import get_close_matches

from calc.configs.sheet import Entry, Sheet, is_on, word
from calc.errors import InputError
from calc.units import parse_count

_MORE = "is not modelled: the run needs more."
_LESS = "is not modelled: the run should need less."
_EITHER = "is not modelled, and can move the peak either way."
# Each pattern is matched against the whole of a key's last part, and counts when its value is on.
_SWITCHES = {
    r"(peft_)?use_dora": f"DoRA, which rebuilds each adapted weight in every pass, {_MORE}",
    r"use_unsloth(_gc)?|unsloth(_\w+)?": f"What Unsloth's kernels save {_LESS}",
    r"lora_(mlp|qkv|o)_kernel": f"What Axolotl's LoRA kernels save {_LESS}",
    r"liger_(rms_norm|layer_norm|glu_activation|swiglu|cross_entropy)": f"What Liger's other kernels save {_LESS}",
    r"tiled_mlp": f"A tiled MLP {_LESS}",
    r"use_galore|galore": f"GaLore's low-rank optimizer state {_LESS}",
    r"use_(apollo|badam|adam_mini|muon)": f"This optimizer {_LESS}",
    r"optimizer_in_bwd": f"Stepping inside backward, which frees gradients early, {_LESS}",
    r"unfrozen_parameters|freeze_((trainable_)?layers|embeddings|encoder)|lisa_n_layers": f"Freezing layers {_LESS}",
    r"(peft_)?layers_to_transform|exclude_modules": f"Adapting only some layers {_LESS}",
    r"rank_pattern": f"A rank for each layer {_EITHER}",
    r"(lora_|peft_)?(target_parameters|trainable_token_indices)": f"Training these further parameters {_MORE}",
    r"(peft_)?layer_replication": f"Repeating layers {_MORE}",
    r"use_vllm": f"vLLM's share of the GPU for generation {_MORE}",
    r"(torch_)?compile": f"torch.compile {_EITHER}",
    r"fp8|enable_fp8_training": f"FP8 training {_EITHER}",
    r"qat|quantizer": f"Quantisation-aware training {_MORE}",
    r"gptq": "Training on GPTQ weights is not modelled. The estimate uses 16-bit weights: the run should need less.",
    r"model_quantization_config": "The checkpoint's own quantisation is not modelled: the estimate unpacks it.",
    r"use_kernels": f"What the Hub's kernels save {_LESS}",
    r"ref_model|reward_model(_path)?|teacher_model(_name_or_path)?": f"A second model of another size {_MORE}",
    r"precompute_ref_log_probs": f"Dropping the reference model after a first pass {_LESS}",
    r"use_ema|ema_decay": f"An averaged copy of the weights {_MORE}",
    r"predict_with_generate": f"Generation during evaluation, with its KV cache, {_MORE}",
    r"auto_find_batch_size": "The Trainer will shrink the batch until it fits. The estimate is for the first it tries.",
    r"upcast_lmhead_output": f"An fp32 copy of the head's output {_MORE}",
    r"(fsdp_)?forward_prefetch": f"Gathering one more block ahead in forward {_MORE}",
    r"partition_activations|cpu_checkpointing": "DeepSpeed's own checkpointing does not reach transformers' models.",
    r"zero_quantized_(weights|gradients|nontrainable_weights)": f"ZeRO++'s quantised communication {_EITHER}",
    r"bf16_(master_weights_and_grads|optimizer_states)|fp16_master_weights_and_grads": f"16-bit ZeRO state {_LESS}",
    r"kv_cache_memory(_bytes)?|num_gpu_blocks_override": f"A fixed size for the KV cache {_EITHER}",
    r"cpu_offload_gb": f"vLLM's offloading of weights {_LESS}",
    r"enforce_eager": f"Doing without CUDA graphs {_LESS}",
    r"speculative_(config|model)": f"A draft model {_MORE}",
    r"enable_lora|lora_modules": f"Serving adapters {_MORE}",
    r"enable_expert_parallel": f"Expert parallelism {_EITHER}",
    r"hf_overrides|overrides_of_model_config": f"Changing the model's config {_EITHER}",
}
# These count from 2 up.
_DEGREES = {
    r"(context|sequence|expert)_parallel_(size|degree|dim)|(cp|sp)_size": f"This parallelism {_LESS}",
    r"tensor_parallel_(size|dim)|(auto)?tp_size": f"Tensor parallelism in training {_LESS}",
    r"parallelism_config_(tp|cp|sp)_size": f"This parallelism {_LESS}",
    r"(parallelism_config_)?dp_replicate_size|data_parallel_replicate_dim": f"Sharding over only some GPUs {_MORE}",
    r"zero_hpz_partition_size": f"ZeRO++'s second copy of the weights {_MORE}",
    r"mics_shard_size": f"Sharding over only some GPUs {_MORE}",
    r"every_n_layers": f"Checkpointing only some blocks {_MORE}",
}
_ANY = re.compile("|".join(f"(?P<k{index}>{pattern})" for index, pattern in enumerate(_SWITCHES | _DEGREES)))
_REASONS = [*_SWITCHES.values(), *_DEGREES.values()]
_MAX_LISTED = 40
_MAX_SPELLCHECKED = 400


def note_unmodelled(sheet: Sheet) -> None:
    used = {stated._path for stated in sheet.stated}
    for number, entry in enumerate(sheet.entries.values()):
        if entry.path in used or len(sheet.ignored) >= _MAX_LISTED:
            continue
        reason = _by_name(entry) or _by_value(entry, sheet)
        if reason or (number < _MAX_SPELLCHECKED and (reason := _misspelt(entry, sheet))):
            sheet.ignore(entry, reason)


def _number(value: object) -> int:
    try:
        return parse_count(value)
    except InputError:
        return 0


def _by_name(entry: Entry) -> str | None:
    found = _ANY.fullmatch(entry.plain[-1])
    if not found or not is_on(
        entry.value.get("enabled", entry.value) if isinstance(entry.value, dict) else entry.value
    ):
        return None
    index = int(str(found.lastgroup)[1:])
    return _REASONS[index] if index < len(_SWITCHES) or _number(entry.value) > 1 else None


def _by_value(entry: Entry, sheet: Sheet) -> str | None:
    name, text = entry.plain[-1], word(entry.value) if not isinstance(entry.value, dict | list) else ""
    if entry.plain[-2:] == ("offload_optimizer", "ratio") and _number(entry.value) != 1:
        return f"Offloading only part of the optimizer {_MORE}"
    if name == "grad_accum_dtype" and text in ("fp32", "float32"):
        return f"Accumulating gradients in fp32 {_MORE}"
    if name in ("stage3_param_persistence_threshold", "param_persistence_threshold") and _number(entry.value) > 10**6:
        return f"Keeping tensors this large on every GPU {_MORE}"
    if name == "bnb_4bit_compute_dtype" and text in ("fp32", "float32"):
        return f"Computing 4-bit layers in fp32 {_MORE}"
    if name in ("model_name_or_path", "base_model_name_or_path", "base_model") and text.startswith("unsloth/"):
        return "If Unsloth runs this model, its kernels and its mix of 4-bit and 16-bit layers are not modelled."
    if name in ("per_device_eval_batch_size", "eval_batch_size") and 0 < _number(
        sheet.says("micro_batch")
    ) * 2 < _number(entry.value):
        return "Evaluation is not modelled, and at this batch size its logits may set the peak."
    return None


def _misspelt(entry: Entry, sheet: Sheet) -> str | None:
    name = entry.plain[-1]
    if name in sheet.asked or len(name) < 10 or entry.value is None:
        return None
    close = get_close_matches(name, sheet.asked, n=1, cutoff=0.94)
    return f"This key was not read. Did you mean {close[0]}?" if close else None
