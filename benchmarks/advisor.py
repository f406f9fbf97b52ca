"""How long the advisor takes, and how near its search comes to trying everything."""

import os
import tempfile
import time
from functools import partial
from typing import Any
from unittest.mock import patch

from benchmarks.figures import Figure, median_seconds
from benchmarks.forgetting import forget_estimates
from calc import Scenario, advise
from calc.models.presets import all_presets
from calc.search.advice import Advice
from calc.search.advisor import rules_from, search
from calc.search.ranking import RANKINGS
from calc.search.trials import NO_CAPS
from calc.worker.process import shared_worker

_TOO_BIG = {"model": "llama-3.1-8b", "micro_batch": 8, "grad_accum": 4, "checkpointing": False}
_LARGE = {"model": "llama-3.1-70b", "gpus": 8, "micro_batch": 2, "grad_accum": 8}
SEARCHES: dict[str, tuple[dict[str, Any], str]] = {
    "8B on one GPU": (_TOO_BIG, ""),
    "8B on one GPU, LoRA and QLoRA allowed": (_TOO_BIG | {"gpu": "rtx-4090"}, "lora,qlora"),
    "3B on an L4, QLoRA allowed": (
        {"model": "llama-3.2-3b", "gpu": "l4", "micro_batch": 2, "grad_accum": 6, "optimizer": "adamw_torch"},
        "qlora",
    ),
    "70B on 8 GPUs": (_LARGE, ""),
    "70B, everything allowed": (_LARGE, "lora,qlora,gpu,gpus"),
    "serving 70B, any GPUs": ({"kind": "inference", "model": "llama-3.1-70b", "batch": 16}, "gpu,gpus"),
}
_MEGATRON = {"framework": "megatron", "gpu": "h100-sxm", "sharding": "zero1", "network_gbs": 50}
LAYOUTS: dict[str, dict[str, Any]] = {
    "405B on 16,384 GPUs": _MEGATRON | {"model": "llama-3.1-405b", "gpus": 16_384, "seq_len": 8192}
    | {"tensor_parallel": 8, "pipeline_parallel": 16, "grad_accum": 16},
    "DeepSeek-V3 on 2,048": _MEGATRON | {"model": "deepseek-v3", "gpus": 2048, "seq_len": 4096}
    | {"pipeline_parallel": 16, "expert_parallel": 64, "grad_accum": 128},
}  # fmt: skip


def run() -> list[Figure]:
    figures = _from_cold()
    for name, (fields, allow) in SEARCHES.items():
        advise(fields, allow=allow)
        seconds = median_seconds(partial(_search_afresh, fields, allow), 5)
        figures.append(Figure(f"Search, profiles cached: {name}", seconds, "s", at_most=1))
    for name, fields in LAYOUTS.items():
        while not advise(fields).complete:  # each search traces for up to a minute
            pass
        seconds = median_seconds(partial(_search_afresh, fields, ""), 3)
        figures.append(Figure(f"Layouts, profiles cached: {name}", seconds, "s", at_most=3))
    return figures + _against_everything()


def _search_afresh(fields: dict[str, Any], allow: str) -> None:
    forget_estimates()
    advise(fields, allow=allow)


def _from_cold() -> list[Figure]:
    """A model that no preset covers and an empty cache, so that even the run as it is needs a trace."""
    config = all_presets()["llama-3.1-8b"].config
    shared_worker().run("jobs.inventory", config=config)
    scenario = Scenario(**_TOO_BIG | {"model": config | {"num_hidden_layers": 30}})
    seen: list[float] = []

    def note(advice: Advice) -> None:
        if advice.options:
            seen.append(time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, VRAMPLAN_CACHE=empty):
        start = time.perf_counter()
        note(search(scenario, "speed", rules_from((), ()), note))
    return [
        Figure("From cold: first option", seen[0], "s", at_most=10),
        Figure("From cold: whole search", seen[-1], "s"),
    ]


def _against_everything() -> list[Figure]:
    """The search's best against the best of its whole space, for each ranking, with and without altering the result."""
    gaps = []
    for fields, allow in [case for name, case in SEARCHES.items() if "everything" not in name]:
        arguments = (Scenario(**fields), "speed", rules_from((), allow), None, NO_CAPS)
        searched, whole = search(*arguments, small_region=0), search(*arguments, small_region=10**6)
        for rank in RANKINGS:
            for found, best in zip(_bests(searched, rank), _bests(whole, rank), strict=True):
                gaps.append(found / best - 1 if found != best else 0)
    return [
        Figure(
            "Searches that found the best of their whole space", 100 * sum(gap < 1e-9 for gap in gaps) / len(gaps), "%"
        ),
        Figure("Worst gap to that best", 100 * max(gaps), "%"),
    ]


def _bests(advice: Advice, rank: str) -> list[float]:
    measures = [
        (option.alters_result, {"speed": option.seconds, "cost": option.usd, "changes": len(option.changes)}[rank] or 0)
        for option in advice.options
    ]
    same_result = [measure for alters, measure in measures if not alters]
    return [min(group, default=float("inf")) for group in (same_result, [measure for _, measure in measures])]
