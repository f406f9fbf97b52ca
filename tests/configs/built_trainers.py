"""Builds each export's real trainer, whose checks go further than its arguments'. A part of real_tools.py's process."""

import re
import runpy
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from unittest.mock import patch

WORDS = ("<pad>", "<end>", "one", "two")
ROWS = {
    "sft": {"text": "one two"},
    "dpo": {"prompt": "one", "chosen": " two", "rejected": " one"},
    "reward": {"chosen": "one two", "rejected": "two one"},
    "grpo": {"prompt": "one"},
    "distillation": {"prompt": "one"},
}


class Built(Exception):
    """The trainer has passed its checks, and would now train."""


def save_tokenizer(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, unk_token="<pad>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>").save_pretrained(folder)


@contextmanager
def until_training():
    """Liger is not installed, and what the trainers check of it needs none of its kernels."""
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state(reset_partial_state=True)
    with ExitStack() as stack:
        stack.enter_context(patch("transformers.Trainer.train", side_effect=Built))
        stack.enter_context(patch("transformers.trainer.apply_liger_kernel"))
        stack.enter_context(suppress(Built))
        yield
        raise AssertionError("It never came to train.")


def script(path):
    with until_training():
        runpy.run_path(str(path))
    return {}


def trainer(path):
    from datasets import Dataset

    name = re.search(r"-m trl\.scripts\.(\w+)", path.read_text())[1]
    module = import_module(f"trl.scripts.{name}")
    flags = ["--config", str(path), "--use_cpu", "--dataset_name", "rows"]
    if name == "grpo":
        flags += ["--reward_funcs", "think_format_reward"]
    rows = Dataset.from_list([ROWS[name]] * 8)
    with until_training(), patch("datasets.load_dataset", return_value={"train": rows, "test": rows}):
        module.main(*module.make_parser().parse_args_and_config(flags))
    return {}
