"""Keys for what surrounds the training step: evaluation, the shape of the rows, and the allocator."""

import re

from calc.configs.config import Config, field_value, is_on, word
from calc.configs.findings import UNREAD
from calc.units import parse_switch

ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
# Every release of torch reads this name; only the newer ones read PYTORCH_ALLOC_CONF too.
ALLOCATOR_VARIABLE, EXPANDABLE = "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"
_OTHER_ALLOCATOR = re.compile(r"roundup_power2_divisions|backend:cudamallocasync")


def read_allocator(config: Config) -> None:
    """The variable may be a key at any depth, or `NAME=value` in a list of them."""
    for entry in config.entries.values():
        settings = word(entry.value) if entry.plain[-1].upper() in ALLOCATOR_VARIABLES else ""
        for item in entry.value if isinstance(entry.value, list) else ():
            if isinstance(item, str) and item.partition("=")[0] in ALLOCATOR_VARIABLES:
                settings = word(item)
        if settings := settings.replace(" ", ""):
            config.state(entry, "allocator", "expandable" if "expandable_segments:true" in settings else "default")
            if _OTHER_ALLOCATOR.search(settings):
                config.mark_unmodelled(entry, "allocator_options")


def read_steps(config: Config) -> None:
    """The run's length, to set against a time limit. A negative count leaves it to the epochs."""
    for entry in config.entries.values():
        is_steps = entry.plain[-1] in ("max_steps", "train_iters") or entry.plain == ("training", "steps")
        if is_steps and entry.plain[0] != UNREAD and re.fullmatch(r"[1-9]\d{0,11}(\.0)?", word(entry.value), re.ASCII):
            config.state(entry, "train_steps", int(float(word(entry.value))))


def read_evaluation(config: Config) -> None:
    """transformers/trainer.py: evaluation_loop keeps logits only for compute_metrics."""
    signs = config.all_on("eval_strategy", "evaluation_strategy")
    signs += config.all_on("do_eval", "eval_on_start", "calls.evaluate")
    if not signs:
        config.mark_known("per_device_eval_batch_size", "eval_batch_size")  # understood, and idle
        return
    config.state(signs[0], "evaluates", True)
    config.read_field("eval_batch", "per_device_eval_batch_size", "eval_batch_size")
    metrics = config.first("trainer.compute_metrics")
    if metrics is None or config.switch("prediction_loss_only"):
        return
    reduced = config.first("trainer.preprocess_logits_for_metrics") or config.switch("batch_eval_metrics")
    if reduced:
        config.state(metrics, "eval_batches_kept", 1)
    elif moved := config.first("eval_accumulation_steps"):
        config.state(moved, "eval_batches_kept", moved.read(lambda value: field_value("eval_batch", value)))
        config.ignore(moved, "The logits of all rows then gather in host RAM, which is not counted.")
    elif config.read_field("eval_rows_kept", "trainer.eval_rows") is None:
        config.mark_unmodelled(metrics, "gathered_logits")


def read_packing(
    config: Config, *, packed: tuple[str, ...], padded: tuple[str, ...] = (), full: tuple[str, ...] = ()
) -> None:
    """States `rows` from the first of these switches that is on. `deriving` says what each kind means."""
    for rows, names in (("packed", packed), ("padded", padded), ("full", full)):
        for entry in config.all(*names):
            if not isinstance(entry.value, dict) and is_on(entry.value):
                config.state(entry, "rows", rows)
                return


def read_trl_rows(config: Config) -> None:
    """trl/trainer/sft_trainer.py: only wrapped packing lets examples see each other, and so needs no mask."""
    strategy = config.first("packing_strategy")
    if strategy and word(strategy.value) == "wrapped":
        read_packing(config, packed=("padding_free",), full=("packing",))
    else:
        read_packing(config, packed=("padding_free", "packing"), padded=("pad_to_max_length",))
    padding = config.first("padding")
    if padding is None or config.value_of("rows"):
        return
    if word(padding.value) == "max_length":
        config.state(padding, "rows", "padded")
    elif word(padding.value) in ("true", "longest"):
        config.state(padding, "rows", "ragged")


def read_use_cache(config: Config) -> None:
    """Under other parents the name is a dataset's cache."""
    for entry in config.all("use_cache"):
        if entry.plain[:-1] in ((), ("training",), ("model",)):
            config.state(entry, "use_cache", entry.read(parse_switch))
