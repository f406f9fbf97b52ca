"""A sweep of every GPU, with the fewest of each, and of every model."""

from typing import Any

import calc
from benchmarks.figures import Figure, median_seconds
from benchmarks.forgetting import forget_estimates

JOBS: dict[str, dict[str, Any]] = {
    "8B with LoRA": {"model": "llama-3.1-8b", "method": "lora"},
    "8B in full": {"model": "llama-3.1-8b"},
    "70B with QLoRA": {"model": "llama-3.1-70b", "method": "qlora"},
    "serving 70B": {"kind": "inference", "model": "llama-3.3-70b", "batch": 16},
}


def _seconds(fields: dict[str, Any], swept: str) -> float:
    """With its table, since a result works out its figures only when they are read."""

    def afresh() -> None:
        forget_estimates()
        calc.sweep(fields, **{swept: "all"}).to_pandas()

    afresh()  # imports, and reads the profiles
    return median_seconds(afresh, 5)


def run() -> list[Figure]:
    figures = [Figure(f"Sweep of every GPU: {name}", _seconds(job, "gpu"), "s", 0.5) for name, job in JOBS.items()]
    return [*figures, Figure("Sweep of every model on an RTX 4090", _seconds({"gpu": "rtx-4090"}, "model"), "s")]
