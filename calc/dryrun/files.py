"""A report as the config files that would say the same, so that their keys are read in one place."""

import json
from typing import Any

from calc.configs.reading import Reading, read_documents
from calc.configs.sources import open_content
from calc.dryrun.running import Report
from calc.dryrun.task import split_of

_ALWAYS = ("per_device_train_batch_size", "gradient_accumulation_steps", "optim")
_WHEN_ON = (
    *("gradient_checkpointing_kwargs", "use_liger_kernel", "liger_kernel_config", "activation_offloading"),
    *("torch_compile", "torch_compile_mode", "torch_compile_backend", "save_only_model", "auto_find_batch_size"),
)
_BITSANDBYTES = ("load_in_4bit", "load_in_8bit", "bnb_4bit_use_double_quant", "bnb_4bit_compute_dtype")
_ADAPTER_ALWAYS = ("peft_type", "r", "lora_dropout")
_ADAPTER_WHEN_ON = (
    *("target_modules", "modules_to_save", "use_dora", "rank_pattern", "layers_to_transform", "exclude_modules"),
    *("target_parameters", "trainable_token_indices", "layer_replication"),
)
# accelerate hands its config to the script as variables, named for the keys but for these (utils/launch.py).
_RENAMED = {"zero3_init": "zero3_init_flag"}


def read(report: Report, fields: dict[str, Any]) -> Reading:
    """`fields` are in the scenario's own terms, and win."""
    files = {
        "launcher.json": _launcher(report),
        "adapter_config.json": _adapter(report),
        "arguments.json": _arguments(report),
        "deepspeed.json": report["deepspeed"] and {"zero_optimization": {"stage": 0}} | report["deepspeed"],
        "found.json": {"version": 1} | fields,
    }
    return read_documents([open_content(json.dumps(content), name) for name, content in files.items() if content])


def _picked(values: dict[str, Any], always: tuple[str, ...], when_on: tuple[str, ...] = ()) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in always or (name in when_on and value)}


def _arguments(report: Report) -> dict[str, Any]:
    given, model, variables = report["arguments"], report["model"], report["variables"]
    keys = _picked(given, _ALWAYS, _WHEN_ON) | {
        "torch_dtype": model["dtype"],
        "attn_implementation": model["attention"],
    }
    keys |= {name: value for name, value in variables.items() if name.startswith("PYTORCH_")}
    precision = next((name for name in ("bf16", "fp16") if given[name]), variables.get("ACCELERATE_MIXED_PRECISION"))
    if precision in ("bf16", "fp16") or not _fixes_precision(report["deepspeed"]):
        keys |= {"bf16": precision in ("bf16", "fp8"), "fp16": precision == "fp16"}
    if given.get("gradient_checkpointing") or model["checkpointing"]:
        keys["gradient_checkpointing"] = True
    if report["compiled"] or variables.get("ACCELERATE_DYNAMO_BACKEND", "no").lower() != "no":
        keys["torch_compile"] = True
        mode = "reduce-overhead" if report["cuda_graphs"] else variables.get("ACCELERATE_DYNAMO_MODE", "default")
        keys.setdefault("torch_compile_mode", mode)
    if model["forward_from"] == "liger_kernel" and "liger_kernel" in model["other_code"]:
        keys["use_liger_kernel"] = True
    if optimizer := report["optimizer"]:
        keys["optim"] = _optimizer_name(optimizer)
    if accumulation := given["accelerator_config"].get("gradient_accumulation_kwargs"):
        keys["accelerator_config"] = {"gradient_accumulation_kwargs": _picked(accumulation, ("sync_each_batch",))}
    quantization = model["loading"]["quantization"] if model["loading"] else {}
    if quantization.get("load_in_4bit") or quantization.get("load_in_8bit"):
        keys |= _picked(quantization, _BITSANDBYTES[: 4 if quantization.get("load_in_4bit") else 2])
    return keys | _fsdp(report) | split_of(report)


def _fixes_precision(deepspeed: dict[str, Any] | None) -> bool:
    return any((deepspeed or {}).get(name, {}).get("enabled") is True for name in ("bf16", "fp16"))


def _optimizer_name(optimizer: dict[str, Any]) -> str:
    name = optimizer["class"].lower()
    if optimizer["bits"] and "bit" not in name:  # bitsandbytes' classes take the width and the paging as arguments.
        prefix = "paged_" if optimizer["paged"] else ""
        suffix = "_8bit" if optimizer["bits"] == 8 else ""
        return prefix + name.removeprefix("paged") + suffix
    return "adamw_torch_fused" if optimizer["fused"] and name in ("adam", "adamw") else name


def _fsdp(report: Report) -> dict[str, Any]:
    given = report["arguments"]
    if not given.get("fsdp"):
        return {}
    config = {name: value for name, value in given["fsdp_config"].items() if value is not None and "xla" not in name}
    # transformers 4 runs FSDP1, and wraps no block unless told.
    if report["versions"]["transformers"].startswith("4."):
        wraps = "auto_wrap" in given["fsdp"] or report["model"]["adapter"]
        config["version"] = report["variables"].get("FSDP_VERSION", 1)
        config["auto_wrap_policy"] = "transformer_based_wrap" if wraps else "no_wrap"
        if config.get("min_num_params"):
            config["auto_wrap_policy"] = "size_based_wrap"
    return {"fsdp": given["fsdp"], "fsdp_config": config}


def _launcher(report: Report) -> dict[str, Any] | None:
    variables = report["variables"]

    def under(prefix: str) -> dict[str, str]:
        found = {name[len(prefix) :].lower(): value for name, value in variables.items() if name.startswith(prefix)}
        return {_RENAMED.get(name, name): value for name, value in found.items() if name != "config_file"}

    if variables.get("ACCELERATE_USE_FSDP") == "true" and not report["arguments"].get("fsdp"):
        config = {f"fsdp_{name}": value for name, value in under("FSDP_").items() if value.lower() != "none"}
        # accelerate always passes a strategy, which at its default says no more than reshard_after_forward.
        if config.get("fsdp_version") == "2" or config.get("fsdp_sharding_strategy") == "FULL_SHARD":
            config.pop("fsdp_sharding_strategy", None)
        return {"distributed_type": "FSDP", "fsdp_config": config}
    if variables.get("ACCELERATE_USE_DEEPSPEED") == "true" and not report["deepspeed"]:
        return {"distributed_type": "DEEPSPEED", "deepspeed_config": under("ACCELERATE_DEEPSPEED_")}
    return None


def _adapter(report: Report) -> dict[str, Any] | None:
    model = report["model"]
    if not model["adapter"]:
        return None
    return _picked(model["adapter"], _ADAPTER_ALWAYS, _ADAPTER_WHEN_ON)
