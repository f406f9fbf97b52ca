"""Keys for the task: the head that a class or a script's name stands for, images, and sound."""

import re

from calc.configs.config import Config, Entry, field_value, word
from calc.configs.findings import HEAD, SCRIPT
from calc.configs.tools.tool import Keys, Row
from calc.errors import InputError
from calc.scenario import Scenario
from calc.units import parse_count, parse_number, parse_switch

# The first pattern that is in the name decides.
_BY_CLASS = {
    "MultipleChoice": "multiple_choice",
    "SequenceClassification|CrossEncoder": "classification",
    "TokenClassification|QuestionAnswering": "token_classification",
    "ImageClassification": "image_classification",
    "AudioClassification": "audio_classification",
    "SpeechSeq2Seq|CTC|WhisperForConditional": "speech_to_text",
    "MaskedLM": "masked_lm",
    "Seq2SeqLM": "seq2seq",
    "CausalLM|LMHeadModel": "causal_lm",
    "SentenceTransformer|FeatureExtraction": "embedding",
    "Detection|Segmentation|Depth|MaskedImage|FrameClassification|XVector|SparseEncoder|CLIPModel": "other_head",
}
# transformers' examples, and the scripts that are named after them.
_BY_SCRIPT = {
    "swag": "multiple_choice",
    "audio_classification": "audio_classification",
    "image_classification": "image_classification",
    "speech_recognition|asr|whisper": "speech_to_text",
    "summarization|translation|seq2seq": "seq2seq",
    "ner|qa": "token_classification",
    r"glue|xnli|classif\w*": "classification",
    "mlm": "masked_lm",
    "clm": "causal_lm",
    "object_detection|segmentation|clip|mim|mae": "other_head",
}
_FROZEN_TOWER = ("freeze_vision_tower", "freeze_vit", "freeze_mm_modules", "freeze_vision_encoder")
_TRAINED_TOWER = ("finetune_vision_layers", "tune_mm_vision", "train_tower")
_IMAGE_SIGNS = ("processor_type", "image_folder", "image_dir", "media_dir", "image_min_pixels", "min_pixels")
_TAKES_IMAGES = re.compile(r"Vision|ImageTextToText|Multimodal")


def state_task(config: Config, entry: Entry, task: str) -> None:
    if task == "multiple_choice":
        config.mark_unmodelled(entry, "several_sequences")
    if task == "other_head":
        config.mark_unmodelled(entry, "other_head")
    else:
        config.state(entry, "task", "classification" if task == "multiple_choice" else task)


def read_class(config: Config, entry: Entry | None) -> None:
    if entry is None:
        return
    name = str(entry.value)[:200]
    if task := next((task for part, task in _BY_CLASS.items() if re.search(part, name)), None):
        state_task(config, entry, task)
    if _TAKES_IMAGES.search(name):
        config.state(entry, "has_images", True)


def read_head(config: Config) -> None:
    read_class(config, config.first(HEAD))
    script = config.first(SCRIPT)
    if script and not config.value_of("task"):
        name = word(script.value)
        tasks = (task for words, task in _BY_SCRIPT.items() if re.search(f"(?<![a-z])({words})(?![a-z])", name))
        if task := next(tasks, None):
            config.assume("task", "classification" if task == "multiple_choice" else task, "from the script's name")
            if task in ("multiple_choice", "other_head"):
                state_task(config, script, task)
    config.read_field("clip_seconds", "max_duration_in_seconds", "max_length_seconds", read=parse_number)


def _read_images(config: Config) -> None:
    config.read_field("train_tower", *_FROZEN_TOWER, read=lambda frozen: not parse_switch(frozen))
    config.read_field("train_tower", *_TRAINED_TOWER)
    config.read_field("max_pixels", "image_max_pixels", "max_pixels", read=_pixels)
    for entry in config.all("image_size", "img_size"):
        size = "x".join(map(str, entry.value[-2:])) if isinstance(entry.value, list) else entry.value
        try:
            config.state(entry, "image_size", field_value("image_size", size))
        except InputError:
            config.mark_unmodelled(entry, "other_image_size")
    if any(map(config.value_of, ("train_tower", "max_pixels", "image_size"))) or config.first(
        *_FROZEN_TOWER, *_IMAGE_SIGNS
    ):
        config.assume("has_images", True, "the file has keys for images")


def _pixels(value: object) -> int | None:
    return parse_count(value) or None


def tower_row(frozen_key: str = "") -> Row:
    """`frozen_key` is the tool's switch that freezes the tower, if it has one."""

    def write(run: Scenario) -> Keys:
        return {frozen_key: not run.train_tower} if frozen_key and run.images else {}

    return Row(("train_tower", "images"), _read_images, write)
