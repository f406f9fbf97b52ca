"""The time of a preset's serving estimate with lengths that it has not seen, and of a search for traffic.

A result works its figures out when they are asked for, so each estimate is read whole.
"""

import statistics
from itertools import count

import calc
from benchmarks.figures import Figure, median_seconds, seconds_of
from calc.models.presets import all_presets
from calc.models.source import load_model
from calc.serving.engines import ENGINES

_CHAT = {"kind": "inference", "input_tokens": 2000, "output_tokens": 300}
_TARGETS = {"max_first_token_seconds": 1, "min_tokens_per_second": 20}
_SEARCHED = ("llama-3.1-8b", "llama-3.3-70b", "qwen3-30b-a3b", "deepseek-v3")


def _milliseconds(model: str, engine: str) -> float:
    contexts = count(8000)
    scenario = {"kind": "inference", "model": model, "engine": engine, "gpu": "h100-sxm"}
    return 1000 * median_seconds(lambda: calc.estimate(scenario | {"context": next(contexts)}).to_dict(), 15)


def _traffic_milliseconds(model: str, load: str) -> float | None:
    """None where it doesn't start, and so has no traffic to work out."""
    lengths = count(2000)
    scenario = _CHAT | {"model": model, "gpu": "b200", "tensor_parallel": 1, load: 8}
    if not calc.estimate(scenario).to_dict()["traffic"]:
        return None
    return 1000 * median_seconds(lambda: calc.estimate(scenario | {"input_tokens": next(lengths)}).to_dict(), 15)


def _search_seconds(model: str) -> float:
    """The first search for this model, over every card."""
    return seconds_of(lambda: calc.advise(_CHAT | {"model": model, "requests_per_second": 20} | _TARGETS))


def run() -> list[Figure]:
    models = [preset for preset in all_presets() if load_model(preset).inventory.task in ("causal", "seq2seq")]
    calc.advise(_CHAT | {"model": "qwen3-0.6b"})  # imports
    searches = [_search_seconds(model) for model in _SEARCHED]
    loads = (_traffic_milliseconds(model, load) for model in models for load in ("batch", "requests_per_second"))
    with_traffic = list(filter(None, loads))
    times = [_milliseconds(model, engine) for model in models for engine in ENGINES]
    return [
        Figure("Serving estimate, median preset", statistics.median(times), "ms", at_most=2),
        Figure("Serving estimate, slowest preset", max(times), "ms", at_most=2),
        Figure("Estimate with traffic, median preset", statistics.median(with_traffic), "ms", at_most=10),
        Figure("Estimate with traffic, slowest preset", max(with_traffic), "ms", at_most=10),
        Figure("Search for traffic over every GPU, slowest of four models", max(searches), "s", at_most=2),
    ]
