"""What a model is trained to do: its head, and what an example is."""

from math import prod
from typing import NamedTuple

from calc.models.images import classified_size
from calc.models.inventory import Inventory
from calc.models.source import Model
from calc.scenario import Scenario

TEXT, IMAGE, SOUND = "text", "images", "sound"
CLIP_FRAMES = 1500  # 30 seconds


class Task(NamedTuple):
    head: str  # what the tracer builds, and what an objective or a tool asks for
    title: str
    takes: str = TEXT
    language: str = ""  # for a head over the vocabulary, its kind as an inventory names it
    sides: int = 1  # forward passes that one backward follows
    has_own_length: bool = False  # The input is always as long: an image's patches, or a clip's frames.
    note: str = ""

    @property
    def is_causal(self) -> bool:
        return self.language == "causal"


_ALL = (
    Task("causal_lm", "causal language model", language="causal"),
    Task("masked_lm", "masked language model", language="masked"),
    Task("seq2seq", "sequence-to-sequence model", language="seq2seq"),
    Task("classification", "classifier"),
    Task("token_classification", "token classifier"),
    Task(
        "embedding",
        "embedding model",
        sides=2,
        note="An example is a pair of texts, each of the sequence length, with in-batch negatives. With a hard "
        "negative for each pair, give a microbatch 1.5 times as large.",
    ),
    Task("image_classification", "image classifier", IMAGE, has_own_length=True),
    Task("audio_classification", "audio classifier", SOUND, has_own_length=True),
    Task("speech_to_text", "speech recogniser", SOUND),
)
TASKS = {task.head: task for task in _ALL}
LANGUAGE_TASKS = {task.language: task.head for task in _ALL if task.language}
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


def task_of(run: Scenario) -> Task:
    """Until a model says otherwise, `auto` stands for a causal language model."""
    return TASKS["causal_lm" if run.task == "auto" else run.task]


def takes(inventory: Inventory) -> str:
    if inventory.task not in LANGUAGE_TASKS and inventory.config.keys() & {"num_mel_bins", "conv_stride"}:
        return SOUND
    return IMAGE if not inventory.vocabulary and "num_channels" in inventory.config else TEXT


def checkpoint_task(model: Model) -> str:
    inventory, names = model.inventory, model.config.get("architectures")
    name = str(names[0]) if isinstance(names, list) and names else ""
    found = next((task for ending, task in _BY_ENDING[takes(inventory)].items() if name.endswith(ending)), "")
    return found or language_task(inventory)


def language_task(inventory: Inventory) -> str:
    """A model with no such head is traced as a dense one, and marked as rough."""
    return LANGUAGE_TASKS.get(inventory.task, "causal_lm")


def tasks_for(inventory: Inventory) -> list[str]:
    return [name for name, task in TASKS.items() if task.takes == takes(inventory)]


def fixed_length(run: Scenario, model: Model) -> int | None:
    """Where the input has a length of its own: an image's patches, or Whisper's frames."""
    task, config = task_of(run), model.inventory.config
    if not task.has_own_length:
        return None
    if task.takes == SOUND:
        return config.get("max_source_positions")
    patch = config.get("patch_size")
    if type(patch) is not int:
        return 1
    return 1 + prod(side // patch for side in classified_size(model, run.image_size))
