"""From the rows that a dry run read to the run's length and tokens."""

from collections.abc import Sequence
from math import ceil
from typing import Any

from calc.job.mesh import split_gpus
from calc.job.objectives import objective_of
from calc.job.tasks import TEXT, task_of
from calc.scenario import Scenario


def mean_batch_width(widths: Sequence[Sequence[int]], batch: int) -> float:
    """The expected longest of `batch` rows drawn at random. `widths` holds each width, rising, with its rows."""
    total = sum(rows for _, rows in widths)
    mean, below = 0.0, 0
    for width, rows in widths:
        mean += width * (((below + rows) / total) ** batch - (below / total) ** batch)
        below += rows
    return mean


def run_tokens(rows: dict[str, Any], arguments: dict[str, Any], run: Scenario) -> int | None:
    """All that passes through the model, with the padding, which takes as long as any token."""
    is_grouped = arguments.get("group_by_length") or arguments.get("train_sampling_strategy") == "group_by_length"
    drawn = 1 if is_grouped or rows["flattened"] else run.micro_batch
    objective, task = objective_of(run), task_of(run)
    completion = run.completion_len if objective.generates else 0
    width = min(mean_batch_width(rows["widths"], drawn) + completion, run.seq_len)
    if task.takes != TEXT:  # The encoder's work does not shrink with the transcript.
        width = run.seq_len
    if arguments["max_steps"] > 0:
        examples = arguments["max_steps"] * run.micro_batch * run.grad_accum * run.gpus // split_gpus(run)
    else:
        examples = (rows["count"] or 0) * arguments["num_train_epochs"]
        if objective.samples_groups:
            examples *= run.generations * arguments.get("num_iterations", 1)
    return ceil(round(examples * max(rows["sequences"], objective.sequences * task.sides) * width, 3)) or None
