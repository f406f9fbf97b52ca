"""The changes that need torch. Each part is imported only when the script imports the library that it changes."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ...card.replacing import wrap
from .patching import Patch


def _part(name: str) -> Any:
    import_module("torch")
    return import_module(f".{name}", __package__)


def _change(part: str, function: str) -> Callable[[Any], None]:
    return lambda module: getattr(_part(part), function)(module)


def _safetensors(package: Any) -> None:
    """A script may import it before torch, or use it without."""

    @wrap(package, "safe_open")
    def safe_open(usual: Any, filename: Any, framework: str, *arguments: Any, **keywords: Any) -> Any:
        if framework not in ("pt", "torch", "pytorch"):
            return usual(filename, framework, *arguments, **keywords)
        return _part("safetensors_files").OpenFile(usual, filename, *arguments, **keywords)


PATCHES: list[Patch] = [
    ("torch", _change("torch_files", "load_hollow")),
    ("torch", _change("unread", "accept_in_modules")),
    ("torch", _change("real_files", "guard_torch")),
    ("safetensors", _safetensors),
    ("safetensors.torch", _change("safetensors_files", "keep_hollow")),
    ("transformers.quantizers.base", _change("checkpoints", "quantize_on_load")),
    ("transformers.modeling_utils", _change("weights", "load_from_configs")),
    ("transformers.generation.utils", _change("weights", "skip_unplayable_samples")),
    ("peft.utils.save_and_load", _change("checkpoints", "load_absent_adapters")),
    ("peft.tuners.lora.config", _change("weights", "remember_targets")),
    ("diffusers.quantizers.base", _change("checkpoints", "quantize_on_load")),
    ("diffusers.models.modeling_utils", _change("checkpoints", "load_diffusers_from_configs")),
    ("diffusers.pipelines.pipeline_loading_utils", _change("checkpoints", "accept_any_variant")),
    ("timm.models._builder", _change("checkpoints", "skip_timm_weights")),
    ("accelerate.state", _change("accelerating", "start_without_deepspeed")),
    ("accelerate.accelerator", _change("accelerating", "give_up_on_plugins")),
    ("accelerate.utils.other", _change("accelerating", "unwrap_without_deepspeed")),
    ("deepspeed", _change("accelerating", "refuse_engine")),
    ("transformers.training_args", _change("trainers", "check_arguments")),
    ("transformers.trainer_callback", _change("trainers", "stop_after_steps")),
    ("transformers.trainer", _change("trainers", "play_training")),
    ("trl.kernels", _change("trl_kernels", "load_with_triton")),
    ("trl.kernels.chunked_divergence", _change("trl_kernels", "use_triton")),
    ("trl.trainer.utils", _change("trl_kernels", "use_triton")),
    ("trl.models.utils", _change("trainers", "shard_references")),
    ("transformers.trainer", _change("accumulating", "skip_repeats")),
    ("transformers.trainer", _change("evaluation", "play_few_batches")),
]
