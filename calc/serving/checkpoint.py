"""Exact weights from a checkpoint's headers, where the Hub or a folder has them."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from calc.errors import InputError
from calc.models.checkpoints import Checkpoint
from calc.models.gguf import find_gguf, names_gguf
from calc.models.hub import NotOnHubError
from calc.models.inventory import Inventory
from calc.models.safetensors import read_safetensors
from calc.models.source import Model, load_model
from calc.results.notes import Note, remark
from calc.scenario import Scenario, is_set
from calc.serving.weights import AS_SAFETENSORS, LoadedWeights, Loading, weigh


class Source(NamedTuple):
    model: Model
    checkpoint: Checkpoint | None = None  # where its headers could be read
    notes: tuple[Note, ...] = ()  # why they could not


def find_checkpoint(scenario: Scenario, reads_gguf: bool) -> Source:
    """A preset never asks the Hub."""
    if isinstance(scenario.model, str) and reads_gguf:
        found = find_gguf(scenario.model, scenario.quantization if is_set(scenario, "quantization") else None)
        if found:
            return Source(*found)
    elif isinstance(scenario.model, str) and names_gguf(scenario.model):
        raise InputError("A GGUF file is sized for llama.cpp. Set engine to llama.cpp, or name the base model.")
    model = load_model(scenario.model)
    if model.preset_id or reads_gguf:
        return Source(model)
    try:
        return Source(model, read_safetensors(model))
    except NotOnHubError:
        return Source(model)
    except InputError as error:
        wording = "The checkpoint's headers were not read, so weights are sized from the config. {error}"
        return Source(model, notes=(remark("unread_headers", wording, error=str(error)),))


@lru_cache(maxsize=512)
def loaded_weights(inventory: Inventory, loading: Loading, checkpoint: Checkpoint | None) -> LoadedWeights:
    """Each part has its size in the files. It is then split and padded in the same ratio as our count of it is."""
    loaded = weigh(inventory, loading)
    if checkpoint is None or len(checkpoint.blocks) != len(loaded.blocks):
        return loaded
    stored = loaded if checkpoint.gguf else weigh(inventory, Loading(AS_SAFETENSORS, loading.format, 2))

    def scaled(in_files: int, ours: int, as_loaded: int) -> int:
        return in_files * as_loaded // ours if ours else in_files

    blocks = tuple(map(scaled, checkpoint.blocks, stored.blocks, loaded.blocks))
    parts = {
        part: scaled(getattr(checkpoint, part), getattr(stored, part), getattr(loaded, part))
        for part in ("embedding", "head", "rest")
    }
    experts = checkpoint.experts or tuple(map(scaled, blocks, loaded.blocks, loaded.experts))
    return replace(loaded, blocks=blocks, experts=experts, **parts)
