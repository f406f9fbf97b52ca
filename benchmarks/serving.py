"""The time of a preset's serving estimate, on every engine, with a context that it has not seen."""

import statistics
from itertools import count

import calc
from benchmarks.figures import Figure, median_seconds
from calc.inference.engines import ENGINES
from calc.models.presets import all_presets
from calc.models.source import load_model


def _milliseconds(model: str, engine: str) -> float:
    contexts = count(8000)
    scenario = {"kind": "inference", "model": model, "engine": engine, "gpu": "h100-sxm"}
    return 1000 * median_seconds(lambda: calc.estimate(scenario | {"context": next(contexts)}), 15)


def run() -> list[Figure]:
    models = [preset for preset in all_presets() if load_model(preset).inventory.task in ("causal", "seq2seq")]
    times = [_milliseconds(model, engine) for model in models for engine in ENGINES]
    return [
        Figure("Serving estimate, median preset", statistics.median(times), "ms", at_most=2),
        Figure("Serving estimate, slowest preset", max(times), "ms", at_most=2),
    ]
