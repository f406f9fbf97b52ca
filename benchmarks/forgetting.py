"""Empties what the engine remembers beside the profiles, so that a repeated search does all its work again."""

from calc.training import passes, program, stages, workings
from calc.training.shardings import zero3


def forget_estimates() -> None:
    for cache in (workings._demands, program._outlines, program._updates):
        cache.clear()
    for function in (passes.sizes_at, zero3._coordinated, stages.stages_of, stages.rank_passes):
        function.cache_clear()
