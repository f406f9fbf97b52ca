"""Keys for what surrounds the training step: evaluation, the shape of the rows, and the allocator."""

import re

from calc.configs.findings import UNREAD
from calc.configs.sheet import Sheet, field_value, is_on, word
from calc.units import parse_switch

ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
# Every release of torch reads this name; only the newer ones read PYTORCH_ALLOC_CONF too.
ALLOCATOR_VARIABLE, EXPANDABLE = "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"
_OTHER_ALLOCATOR = re.compile(r"roundup_power2_divisions|backend:cudamallocasync")


def read_allocator(sheet: Sheet) -> None:
    """The variable may be a key at any depth, or `NAME=value` in a list of them."""
    for entry in sheet.entries.values():
        settings = word(entry.value) if entry.plain[-1].upper() in ALLOCATOR_VARIABLES else ""
        for item in entry.value if isinstance(entry.value, list) else ():
            if isinstance(item, str) and item.partition("=")[0] in ALLOCATOR_VARIABLES:
                settings = word(item)
        if settings := settings.replace(" ", ""):
            sheet.state(entry, "allocator", "expandable" if "expandable_segments:true" in settings else "default")
            if _OTHER_ALLOCATOR.search(settings):
                sheet.leave_out(entry, "allocator_options")


def read_steps(sheet: Sheet) -> None:
    """The run's length, to set against a time limit. A negative count leaves it to the epochs."""
    for entry in sheet.entries.values():
        is_steps = entry.plain[-1] in ("max_steps", "train_iters") or entry.plain == ("training", "steps")
        if is_steps and entry.plain[0] != UNREAD and re.fullmatch(r"[1-9]\d{0,11}(\.0)?", word(entry.value), re.ASCII):
            sheet.state(entry, "train_steps", int(float(word(entry.value))))


def read_evaluation(sheet: Sheet) -> None:
    """transformers/trainer.py: evaluation_loop keeps logits only for compute_metrics."""
    signs = [entry for entry in sheet.all("eval_strategy", "evaluation_strategy") if is_on(entry.value)]
    signs += [entry for entry in sheet.all("do_eval", "eval_on_start", "calls.evaluate") if is_on(entry.value)]
    if not signs:
        sheet.all("per_device_eval_batch_size", "eval_batch_size")  # understood, and idle
        return
    sheet.state(signs[0], "evaluates", True)
    sheet.take("eval_batch", "per_device_eval_batch_size", "eval_batch_size")
    metrics = sheet.first("trainer.compute_metrics")
    if metrics is None or sheet.switch("prediction_loss_only"):
        return
    reduced = sheet.first("trainer.preprocess_logits_for_metrics") or sheet.switch("batch_eval_metrics")
    if reduced:
        sheet.state(metrics, "eval_batches_kept", 1)
    elif moved := sheet.first("eval_accumulation_steps"):
        sheet.state(moved, "eval_batches_kept", moved.read(lambda value: field_value("eval_batch", value)))
        sheet.ignore(moved, "The logits of all rows then gather in host RAM, which is not counted.")
    elif sheet.take("eval_rows_kept", "trainer.eval_rows") is None:
        sheet.leave_out(metrics, "gathered_logits")


def read_packing(
    sheet: Sheet, *, packed: tuple[str, ...], padded: tuple[str, ...] = (), full: tuple[str, ...] = ()
) -> None:
    """States `rows` from the first of these switches that is on. concluding.py says what each kind means."""
    for rows, names in (("packed", packed), ("padded", padded), ("full", full)):
        for entry in sheet.all(*names):
            if not isinstance(entry.value, dict) and is_on(entry.value):
                sheet.state(entry, "rows", rows)
                return


def read_trl_rows(sheet: Sheet) -> None:
    """trl/trainer/sft_trainer.py: only wrapped packing lets examples see each other, and so needs no mask."""
    strategy = sheet.first("packing_strategy")
    if strategy and word(strategy.value) == "wrapped":
        read_packing(sheet, packed=("padding_free",), full=("packing",))
    else:
        read_packing(sheet, packed=("padding_free", "packing"), padded=("pad_to_max_length",))
    if not sheet.says("rows") and (entry := sheet.first("padding")) and word(entry.value) == "max_length":
        sheet.state(entry, "rows", "padded")
    elif not sheet.says("rows") and entry and word(entry.value) in ("true", "longest"):
        sheet.state(entry, "rows", "ragged")


def read_use_cache(sheet: Sheet) -> None:
    """Under other parents the name is a dataset's cache."""
    for entry in sheet.all("use_cache"):
        if entry.plain[:-1] in ((), ("training",), ("model",)):
            sheet.state(entry, "use_cache", entry.read(parse_switch))
