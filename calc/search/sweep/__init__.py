"""`calc.sweep`: one job over the values of a field or two."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

from calc.errors import InputError, SupersededError
from calc.estimation import estimate
from calc.job import unmodelled
from calc.scenario import Scenario, as_scenario, is_set
from calc.search.advice.space import Changes
from calc.search.sweep.fewest import fewest_gpus, fits_as_modelled
from calc.search.sweep.following import changed, with_followers
from calc.search.sweep.methods import methods
from calc.search.sweep.result import Row, Sweep, Variant
from calc.search.sweep.table import best_first
from calc.search.sweep.values import MOST_ROWS, field_named, is_open, values_of

MOST_FIELDS = 2
STAND_IN_MODEL = "gpt2"  # for a scenario that names none, since its models are swept
_CHOOSE_THE_METHOD = {"method", "quantization"}
_CHOOSE_THE_COUNT = {"gpus", "nodes"}

Progress = Callable[[int, int], None]  # rows done, and rows in all


def sweep(scenario: Scenario | Mapping[str, Any], **fields: Any) -> Sweep:
    """The scenario at each value of one field, or at each pair of values of two. Up to 500 rows.

    Values are a list, or text such as "1,2,4" or "512..32k:x2". None or "all" takes a field's usual ones.
    A sweep of `gpu` also gives the fewest of each card. `model="all"` gives the presets that fit, largest first, each
    by the method that gives up least.
    """
    if "model" in fields and isinstance(scenario, Mapping):
        scenario = {"model": STAND_IN_MODEL, **scenario}
    return swept(as_scenario(scenario), fields)


def swept(given: Scenario, fields: Mapping[str, Any], on_progress: Progress | None = None) -> Sweep:
    named = {field_named(name, given.kind): values for name, values in fields.items()}
    if not 1 <= len(fields) <= MOST_FIELDS or len(named) < len(fields):
        raise InputError("Name one field to sweep, or two different ones, such as gpu, model or micro_batch=1,2,4.")
    axes = {name: values_of(name, values) for name, values in named.items()}
    if (total := prod(map(len, axes.values()))) > MOST_ROWS:
        sizes = " by ".join(f"{len(values)} of {name}" for name, values in axes.items())
        raise InputError(f"{sizes} make {total:,} rows, and the limit is {MOST_ROWS}. Name fewer values.")
    finds_models = "model" in named and is_open(named["model"])
    finds_method = finds_models and _CHOOSE_THE_METHOD.isdisjoint(axes)
    finds_fewest = "gpu" in axes and not finds_models and _CHOOSE_THE_COUNT.isdisjoint(axes)
    rows = []
    for done, values in enumerate(product(*axes.values())):
        if on_progress:
            on_progress(done, total)
        rows.append(_row(given, dict(zip(axes, values, strict=True)), finds_method, finds_fewest))
    if not any(row.result for row in rows):
        raise InputError(rows[0].error)
    left_out = [row for row in rows if not _can_run(row)] if finds_models else []
    if finds_models:
        rows = sorted((row for row in rows if _can_run(row)), key=lambda row: -row.result.parameters)
    notes = (*_notes(given, rows), *_left_out_notes(rows, left_out))
    found = Sweep(tuple(axes), rows, notes, given, finds_models, finds_fewest)
    return replace(found, rows=best_first(found)) if list(named) == ["gpu"] and is_open(named["gpu"]) else found


def _row(given: Scenario, values: Changes, finds_method: bool, finds_fewest: bool) -> Row:
    changes = with_followers(given, values)
    try:
        scenario = changed(given, changes)
        if finds_method:
            return _by_first_method(given, scenario, values)
        result = estimate(scenario)
        fewest = fewest_gpus(scenario, result) if finds_fewest else None
    except SupersededError:
        raise
    except InputError as refusal:
        return Row(changes, None, None, str(refusal))
    return Row(changes, result, fewest and Variant(changes | fewest[0], fewest[1]))


def _by_first_method(given: Scenario, scenario: Scenario, values: Changes) -> Row:
    """The first that fits; else the last that could be estimated."""
    tried = [Row(values, None)]
    for method in methods(scenario):
        tried.append(row := _row(given, values | method, False, False))
        if row.result and (_is_too_long(row) or fits_as_modelled(row.result)):
            break
    return next((row for row in reversed(tried) if row.result), tried[1])


def _is_too_long(row: Row) -> bool:
    run, result = row.result.scenario, row.result
    model = result.job.model
    length = "seq_len" if run.kind == "training" else "context"
    return getattr(run, length) > (model.inventory.max_length or getattr(run, length))


def _can_run(row: Row) -> bool:
    return bool(row.result) and not _is_too_long(row) and fits_as_modelled(row.result)


def _notes(given: Scenario, rows: list[Row]) -> Iterator[str]:
    yield from unmodelled.sentences_on(given.unmodelled)
    dropped = {name for row in rows for name, value in row.changes.items() if value is None}
    if "usd_per_gpu_hour" in dropped:
        yield "Your price holds for your own card. The others have their prices on record."
    if any(name.startswith("measured") or name == "mfu" for name in dropped):
        yield "What you measured holds only for the run that you measured. The other rows are predicted."
    if any("gpu" in row.changes and "fp16" in map(row.changes.get, ("weight_dtype", "autocast")) for row in rows):
        yield "Cards without bf16 run it in fp16, which alters the result."
    if given.kind == "training" and any(row.fewest and row.fewest.result.scenario.gpus > given.gpus for row in rows):
        keeps_sharding = is_set(given, "sharding") and given.sharding not in ("none", "ddp")
        yield (
            f"The fewest GPUs are found by doubling{'' if keeps_sharding else ', with the weights sharded'}. Each GPU "
            "keeps the microbatch, so the global batch grows once there is no accumulation left to cut."
        )


def _left_out_notes(rows: list[Row], left_out: list[Row]) -> Iterator[str]:
    shown = [row.changes.get("model") for row in rows]
    models_by_reason: dict[str, list[str]] = {}
    for row in left_out:
        if row.changes["model"] not in shown:
            models_by_reason.setdefault(_why_left_out(row), []).append(row.changes["model"])
    for reason, models in models_by_reason.items():
        yield f"These {reason}: {', '.join(dict.fromkeys(models))}."


def _why_left_out(row: Row) -> str:
    if row.error:
        return "can't take this job"
    return "are made for shorter lengths" if _is_too_long(row) else "don't fit"
