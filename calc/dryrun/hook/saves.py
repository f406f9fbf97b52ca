"""Libraries' saves. In the sandbox they run as they are, and hollow tensors are written as their shapes."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from ...card.replacing import nothing, wrap
from ..sandbox.inside import redirects
from .channel import SETTINGS
from .patching import Patch

# These delete or replace other files before they write any weights. So with --allow-writes, real_files.py would stop
# them too late.
_SAVES = {
    "transformers.modeling_utils": ("PreTrainedModel.save_pretrained",),
    "transformers.trainer": ("Trainer.save_model", "Trainer._save_checkpoint"),
    "peft.peft_model": ("PeftModel.save_pretrained",),
    "accelerate.accelerator": ("Accelerator.save_state", "Accelerator.save_model"),
    "diffusers.models.modeling_utils": ("ModelMixin.save_pretrained",),
    "diffusers.pipelines.pipeline_utils": ("DiffusionPipeline.save_pretrained",),
    "huggingface_hub.hub_mixin": ("ModelHubMixin.save_pretrained",),
    "huggingface_hub.serialization._torch": ("save_torch_state_dict",),
    "sentence_transformers": ("SentenceTransformer.save", "CrossEncoder.save"),
    "torch.distributed.checkpoint.filesystem": ("FileSystemWriter.prepare_local_plan",),
    "torch.onnx": ("export",),
}


def install() -> None:
    if not SETTINGS["allow_writes"]:
        redirects.install()


def _stop(*_: Any, **__: Any) -> None:
    import_module(".real_files", __package__).stop()


def _stop_at(paths: tuple[str, ...]) -> Callable[[Any], None]:
    def change(module: Any) -> None:
        for path in paths:
            owner, _, name = path.rpartition(".")
            wrap(getattr(module, owner) if owner else module, name)(_stop)

    return change


def _one_ranks_checkpoint(planner: Any) -> None:
    """Only rank 0 saves its shards, so a plan that has every shard can't be asked for."""

    @wrap(planner, "_validate_global_plan")
    def validate(usual: Any, _: Any, metadata: Any) -> Any:
        return usual([], type(metadata)({}))


def _other_ranks_states(utilities: Any) -> None:
    """FSDP1 gathers an optimizer's state for every parameter, and rank 0 has none for those outside its shard."""

    @wrap(utilities, "_convert_state_with_orig_params")
    def convert(usual: Any, keys: list[Any], numbers: Any, units: dict[str, Any], *rest: Any) -> Any:
        known = {key.unflat_param_names[0] for key in keys}
        trained = [name for name, unit in units.items() if unit.param_requires_grad[unit.param_indices[name]]]
        others = [utilities._OptimStateKey((name,), True) for name in trained if name not in known]
        return usual([*keys, *others], numbers, units, *rest)


# The rest is for Landlock's mirror, which code in Rust and C++ does not know of.


def _tokenizers(module: Any) -> None:
    @wrap(module.PreTrainedTokenizerBase, "save_pretrained")
    def save_pretrained(usual: Any, self: Any, save_directory: Any, *arguments: Any, **keywords: Any) -> Any:
        folder = redirects.turned(save_directory, "folder")
        for name in ("tokenizer.json", "vocab.json", "merges.txt"):
            redirects.turned(Path(folder, name), "writing")
        return usual(self, folder, *arguments, **keywords)


def _found_files(hub: Any) -> None:
    @wrap(hub, "cached_files")
    def cached_files(usual: Any, *arguments: Any, **keywords: Any) -> Any:
        found = usual(*arguments, **keywords)
        return found and [redirects.turned(file, "reading") for file in found]


def _arrow(pyarrow: Any) -> None:
    if redirects.MIRROR:
        redirects.redirect(pyarrow, "memory_map", path="reading")


def _tensors_by_value(reductions: Any) -> None:
    """Shared memory would turn a worker's hollow tensor into real zeros, and Landlock forbids /dev/shm."""
    reductions.init_reductions = nothing
    sys.modules["torch"].UntypedStorage._new_shared = classmethod(lambda cls, size, **_: cls(size))


PATCHES: list[Patch] = [
    *((module, _stop_at(paths)) for module, paths in _SAVES.items() if SETTINGS["allow_writes"]),
    ("torch.distributed.checkpoint.default_planner", _one_ranks_checkpoint),
    ("torch.distributed.fsdp._optim_utils", _other_ranks_states),
    ("transformers.tokenization_utils_base", _tokenizers),
    ("transformers.utils.hub", _found_files),
    ("pyarrow", _arrow),
    ("torch.multiprocessing.reductions", _tensors_by_value),
]
