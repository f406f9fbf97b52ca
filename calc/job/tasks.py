"""What a model is trained to do: its head, and what an example is."""

from math import prod
from typing import NamedTuple

from calc.models.images import classified_size
from calc.models.inventory import Inventory
from calc.models.source import Model
from calc.scenario import Scenario

TEXT, IMAGE, SOUND = "text", "images", "sound"
LANGUAGE_TASKS = {"causal": "causal_lm", "masked": "masked_lm", "seq2seq": "seq2seq"}  # by the inventory's name
CLIP_FRAMES = 1500  # 30 seconds


class Task(NamedTuple):
    title: str
    takes: str = TEXT
    sides: int = 1  # forward passes that one backward follows
    note: str = ""


TASKS = {
    "causal_lm": Task("causal language model"),
    "masked_lm": Task("masked language model"),
    "seq2seq": Task("sequence-to-sequence model"),
    "classification": Task("classifier"),
    "token_classification": Task("token classifier"),
    "embedding": Task(
        "embedding model",
        sides=2,
        note="An example is a pair of texts, each of the sequence length, with in-batch negatives. With a hard "
        "negative for each pair, give a microbatch 1.5 times as large.",
    ),
    "image_classification": Task("image classifier", IMAGE),
    "audio_classification": Task("audio classifier", SOUND),
    "speech_to_text": Task("speech recogniser", SOUND),
}
# By how a checkpoint's class is named. The first that matches decides.
_BY_ENDING = {
    TEXT: {
        **dict.fromkeys(("ForSequenceClassification", "ForMultipleChoice", "ForRewardModel"), "classification"),
        **dict.fromkeys(("ForTokenClassification", "ForQuestionAnswering"), "token_classification"),
        **dict.fromkeys(("HeadModel", "HeadsModel"), ""),
        "Model": "embedding",
    },
    IMAGE: {"": "image_classification"},
    SOUND: {"Classification": "audio_classification", "": "speech_to_text"},
}


def takes(inventory: Inventory) -> str:
    if inventory.task not in LANGUAGE_TASKS and inventory.config.keys() & {"num_mel_bins", "conv_stride"}:
        return SOUND
    return IMAGE if not inventory.vocabulary and "num_channels" in inventory.config else TEXT


def own_task(model: Model) -> str:
    """That of the checkpoint's own head."""
    inventory, names = model.inventory, model.config.get("architectures")
    name = str(names[0]) if isinstance(names, list) and names else ""
    found = next((task for ending, task in _BY_ENDING[takes(inventory)].items() if name.endswith(ending)), "")
    return found or language_task(inventory)


def language_task(inventory: Inventory) -> str:
    """A model with no such head is traced as a dense one, and marked as rough."""
    return LANGUAGE_TASKS.get(inventory.task, "causal_lm")


def tasks_for(inventory: Inventory) -> list[str]:
    return [name for name, task in TASKS.items() if task.takes == takes(inventory)]


def fixed_length(task: str, run: Scenario, model: Model) -> int | None:
    """Where the input has a length of its own: an image's patches, or Whisper's frames."""
    config = model.inventory.config
    if task == "audio_classification":
        return config.get("max_source_positions")
    if task != "image_classification":
        return None
    patch = config.get("patch_size")
    return 1 + prod(side // patch for side in classified_size(model, run.image_size)) if type(patch) is int else 1
