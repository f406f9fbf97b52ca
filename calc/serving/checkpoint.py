"""Exact weights from a checkpoint's headers, where the Hub or a folder has them."""

from dataclasses import replace
from functools import lru_cache

from calc.errors import InputError
from calc.models.checkpoints import Checkpoint
from calc.models.gguf import find_gguf, names_gguf
from calc.models.hub import NotOnHubError
from calc.models.inventory import Inventory
from calc.models.safetensors import read_safetensors
from calc.models.source import Model, load_model
from calc.results.notes import Note, remark
from calc.scenario import Scenario, is_set
from calc.serving.weights import LoadedWeights, Loading, weigh


def find_checkpoint(scenario: Scenario) -> tuple[Model, Checkpoint | None, list[Note]]:
    """The model, its checkpoint if headers could be read, and why not otherwise. A preset never asks the Hub."""
    wanted = scenario.quantization if is_set(scenario, "quantization") else None
    if isinstance(scenario.model, str) and (scenario.engine == "llama.cpp" or names_gguf(scenario.model)):
        if scenario.engine != "llama.cpp":
            raise InputError("A GGUF file is sized for llama.cpp. Set engine to llama.cpp, or name the base model.")
        if found := find_gguf(scenario.model, wanted):
            return *found, []
    model = load_model(scenario.model)
    if model.preset_id or scenario.engine == "llama.cpp":
        return model, None, []
    try:
        checkpoint = read_safetensors(model)
    except NotOnHubError:
        return model, None, []
    except InputError as error:
        wording = "The checkpoint's headers were not read, so weights are sized from the config. {error}"
        return model, None, [remark("unread_headers", wording, error=str(error))]
    return model, checkpoint, []


@lru_cache(maxsize=512)
def loaded_weights(inventory: Inventory, loading: Loading, checkpoint: Checkpoint | None) -> LoadedWeights:
    """Each part at its size in the files, split and padded in the ratio that the engine gives our own count of it."""
    loaded = weigh(inventory, loading)
    if checkpoint is None or len(checkpoint.blocks) != len(loaded.blocks):
        return loaded
    stored = loaded if checkpoint.gguf else weigh(inventory, Loading("files", loading.format, 2))

    def scaled(in_files: int, ours: int, as_loaded: int) -> int:
        return in_files * as_loaded // ours if ours else in_files

    blocks = tuple(map(scaled, checkpoint.blocks, stored.blocks, loaded.blocks))
    parts = {
        part: scaled(getattr(checkpoint, part), getattr(stored, part), getattr(loaded, part))
        for part in ("embedding", "head", "rest")
    }
    experts = checkpoint.experts or tuple(map(scaled, blocks, loaded.blocks, loaded.experts))
    return replace(loaded, blocks=blocks, experts=experts, **parts)
