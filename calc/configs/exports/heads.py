"""For each task that the plain Trainer runs: its model class, and code that makes a random row at full size."""

from typing import NamedTuple

from calc.job.tasks import IMAGE, TEXT, task_of
from calc.models.images import classified_size
from calc.models.source import Model
from calc.scenario import Scenario

_TOKENS = "tokens = torch.randint(model.config.get_text_config().vocab_size, (SEQ_LEN,))"
_CLASS = "0 if model.config.num_labels > 1 else 0.0"  # A single output is a score.


class Head(NamedTuple):
    model_class: str
    peft_task: str | None
    labels: str
    needs_row_ends: bool = False  # It classifies from the last token of each row.

    @property
    def is_classifier(self) -> bool:
        return self.labels == _CLASS


HEADS = {
    "causal_lm": Head("AutoModelForCausalLM", "CAUSAL_LM", "tokens"),
    "masked_lm": Head("AutoModelForMaskedLM", None, "tokens"),
    "seq2seq": Head("AutoModelForSeq2SeqLM", "SEQ_2_SEQ_LM", "tokens"),
    "classification": Head("AutoModelForSequenceClassification", "SEQ_CLS", _CLASS, needs_row_ends=True),
    "token_classification": Head("AutoModelForTokenClassification", "TOKEN_CLS", "torch.zeros_like(tokens)"),
    "image_classification": Head("AutoModelForImageClassification", None, _CLASS),
    "audio_classification": Head("AutoModelForAudioClassification", None, _CLASS),
    "speech_to_text": Head("AutoModelForSpeechSeq2Seq", None, "tokens"),
}
# wav2vec2 and its kin read raw sound through convolutions, and transcribe with CTC.
_HEADS_ON_RAW_SOUND = HEADS | {
    "speech_to_text": Head("AutoModelForCTC", None, "tokens[: min(32, SEQ_LEN // 2)].clamp(min=1)")
}


def head_of(run: Scenario, model: Model) -> Head:
    heads = _HEADS_ON_RAW_SOUND if "conv_stride" in model.inventory.config else HEADS
    return heads[task_of(run).head]


def row_lines(run: Scenario, model: Model) -> list[str]:
    head, inputs, lines = head_of(run, model), _inputs(run, model), []
    if "tokens" in inputs + head.labels:
        lines.append(_TOKENS)
    if head.needs_row_ends:
        lines.append("if model.config.pad_token_id is None:  # a decoder needs it to find each row's end")
        lines.append("    model.config.pad_token_id = 0")
        if model.inventory.config.get("is_encoder_decoder"):
            lines.append("tokens[-1] = model.config.eos_token_id  # it classifies from the end token")
    return [*lines, f'row = {{{inputs}, "labels": {head.labels}}}']


def _inputs(run: Scenario, model: Model) -> str:
    config, takes = model.inventory.config, task_of(run).takes
    dtype = ", dtype=model.dtype" if run.autocast == "none" else ""
    if takes == TEXT:
        return '"input_ids": tokens'
    if takes == IMAGE:
        sides = classified_size(model, run.image_size)
        return f'"pixel_values": torch.randn(model.config.num_channels, {sides[0]}, {sides[1]}{dtype})'
    if "conv_stride" not in config:
        return f'"input_features": torch.randn(model.config.num_mel_bins, 2 * model.config.max_source_positions{dtype})'
    samples = run.seq_len
    for kernel, stride in zip(config["conv_kernel"][::-1], config["conv_stride"][::-1], strict=True):
        samples = (samples - 1) * stride + kernel
    return f'"input_values": torch.randn({samples}{dtype})'
