"""A dry run has no weights, so what it saves of a model is hollow.

In the sandbox that is harmless, and the script can load it again. With --allow-writes it would take a real model's
place, and to skip it would let the script go on to delete what it believes it has saved. So there the run stops.
"""

import json
import os
import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ...card.replacing import nothing, wrap
from ..sandbox.inside import redirects
from .channel import SETTINGS, refuse
from .guards import WEIGHTS
from .patching import Patch

_HOLLOW = "vramplan_hollow"  # Under this key, a file's metadata holds the shapes and dtypes that the file stands for.
_NO_WEIGHTS = (
    "The script is about to save weights, and a dry run has none. With --allow-writes the save would be real and "
    "empty, so the run was stopped before it. Drop --allow-writes, or have the script skip that save."
)


def install() -> None:
    if not SETTINGS["allow_writes"]:
        redirects.install()


@cache
def note_hollow_weights() -> None:
    """A file that is opened for torch.save is emptied before the save is called."""

    def stop_before_emptying(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int) and details[2] & os.O_TRUNC:
            file = Path(os.fsdecode(details[0]))
            if file.name.endswith((*WEIGHTS, ".pkl", ".tar")) and file.is_file():
                refuse(_NO_WEIGHTS)

    if SETTINGS["allow_writes"]:
        sys.addaudithook(stop_before_emptying)


def _stop_if_real() -> None:
    if SETTINGS["allow_writes"]:
        refuse(_NO_WEIGHTS)


def _is_hollow(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_is_hollow, value.values()))
    if isinstance(value, (list, tuple)):
        return any(map(_is_hollow, value))
    return isinstance(value, sys.modules["torch"].nn.Module) or getattr(value, "is_meta", False) is True


def _torch(torch: Any) -> None:
    @wrap(torch, "save")
    def save(usual: Any, obj: Any, f: Any, *arguments: Any, **keywords: Any) -> None:
        if _is_hollow(obj):  # scripts also keep tokenised rows this way
            _stop_if_real()
        usual(obj, redirects.turned(f, "writing", keeps_content=False), *arguments, **keywords)


def _safetensors(module: Any) -> None:
    @wrap(module, "save_file")
    def save_file(usual: Any, tensors: dict[str, Any], filename: Any, metadata: Any = None) -> None:
        hollow = {name: (list(tensor.shape), str(tensor.dtype)) for name, tensor in tensors.items() if tensor.is_meta}
        if hollow:
            _stop_if_real()
            metadata = {**(metadata or {}), _HOLLOW: json.dumps(hollow)}
        real = {name: tensor for name, tensor in tensors.items() if name not in hollow}
        usual(real, redirects.turned(filename, "writing", keeps_content=False), metadata)

    @wrap(module, "load_file")
    def load_file(usual: Any, filename: Any, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        torch, filename = sys.modules["torch"], redirects.turned(filename, "reading")
        tensors = usual(filename, *arguments, **keywords)
        with module.safe_open(filename, "pt") as file:
            hollow = json.loads((file.metadata() or {}).get(_HOLLOW, "{}"))
        for name, (shape, dtype) in hollow.items():
            tensors[name] = torch.empty(shape, dtype=getattr(torch, dtype.removeprefix("torch.")), device="meta")
        return tensors

    module.save_model = lambda model, filename, metadata=None, **_: module.save_file(
        model.state_dict(), filename, metadata
    )


def _save_weights(model: Any, folder: Path, name: str) -> None:
    import_module("safetensors.torch").save_file(dict(model.named_parameters()), folder / name, {"format": "pt"})


def _models(modeling: Any) -> None:
    def save_pretrained(self: Any, save_directory: Any, *_: Any, **__: Any) -> None:
        _stop_if_real()
        self.config.architectures = [type(self).__name__]
        self.config.save_pretrained(save_directory)
        _save_weights(self, Path(save_directory), "model.safetensors")

    modeling.PreTrainedModel.save_pretrained = save_pretrained


def _adapters(peft_model: Any) -> None:
    def save_pretrained(self: Any, save_directory: Any, *_: Any, **__: Any) -> None:
        _stop_if_real()
        for name, config in self.peft_config.items():
            folder = Path(save_directory, "" if name == "default" else name)
            config.save_pretrained(str(folder))
            _save_weights(self, folder, "adapter_model.safetensors")

    peft_model.PeftModel.save_pretrained = save_pretrained


def _trainer(module: Any) -> None:
    def save_model(self: Any, output_dir: Any = None, *_: Any, **__: Any) -> None:
        _stop_if_real()
        for part in (self.model, getattr(self, "processing_class", None)):
            if part is not None and hasattr(part, "save_pretrained"):
                part.save_pretrained(output_dir or self.args.output_dir)

    module.Trainer.save_model = save_model
    module.Trainer.save_state = module.Trainer.save_metrics = nothing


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
    ("torch", _torch),
    ("safetensors.torch", _safetensors),
    ("transformers.modeling_utils", _models),
    ("peft.peft_model", _adapters),
    ("transformers.trainer", _trainer),
    ("transformers.tokenization_utils_base", _tokenizers),
    ("transformers.utils.hub", _found_files),
    ("pyarrow", _arrow),
    ("torch.multiprocessing.reductions", _tensors_by_value),
]
