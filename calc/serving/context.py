"""The context of a server for which only the mean lengths are given: one that real requests fit in."""

from dataclasses import replace
from math import ceil

from calc.results.records import worst
from calc.scenario import MAX_LENGTH
from calc.serving.deployment import Deployment
from calc.serving.engines import engine_of, memory_of, refusals_of

# In the public traces of Azure (2023) and Mooncake, the longest request is 4 to 13 times the mean.
_LONGEST = 16
# In Azure's, 99% of the requests are under 4 times the mean.
_MOST = 4
DEFAULT_CONTEXT = 8192
_SPARE = 1.1  # our pool may be this much over the real one, and a server whose longest request has no room won't start
_SHARED_SLOT = 2  # means, for each further slot of llama.cpp, where a full cache fails the requests that are running
_LENGTHS = tuple(size for power in range(4, 24) for size in (3 * 2 ** (power - 1), 2 ** (power + 1)))


def ample_context(mean: int, limit: int | None) -> int:
    wanted = max(_LONGEST * mean, DEFAULT_CONTEXT)
    return _within(next((size for size in _LENGTHS if size >= wanted), MAX_LENGTH), mean, limit)


def least_context(mean: int, limit: int | None) -> int:
    """A shorter one turns away more than a few real requests."""
    return _within(_MOST * mean, mean, limit)


def _within(context: int, mean: int, limit: int | None) -> int:
    return max(min(context, limit or MAX_LENGTH, MAX_LENGTH), mean)


def with_admitting_context(deployment: Deployment, limit: int | None) -> Deployment:
    """The longest that costs nothing in the verdict. `deployment` has the mean request's."""
    mean = deployment.context
    least, ample = least_context(mean, limit), ample_context(mean, limit)
    lengths = [ample, *(size for size in reversed(_LENGTHS) if least < size < ample)]
    if not engine_of(deployment).pooled:  # llama.cpp's slots share one cache, and the context is each one's part of it
        slots = deployment.scenario.batch
        lengths = [min(size, ceil((size + (slots - 1) * _SHARED_SLOT * mean) / slots)) for size in lengths]
        least = ceil((least + (slots - 1) * mean) / slots)
    shortest = deployment.at(least)
    verdict = memory_of(shortest).verdict
    for candidate in map(deployment.at, lengths):
        memory = memory_of(candidate)
        has_room = memory.full_concurrency >= _SPARE if engine_of(deployment).pooled else memory.verdict == "fits"
        if has_room and worst(memory.verdict, verdict) == verdict:
            return candidate
    if engine_of(deployment).pooled and not _starts(shortest):
        shorter = [*(size for size in reversed(_LENGTHS) if mean < size < least), mean]
        for candidate in map(deployment.at, shorter):
            if _starts(candidate):
                return replace(candidate, least_context=least)
    return shortest


def _starts(deployment: Deployment) -> bool:
    return not refusals_of(deployment, memory_of(deployment))
