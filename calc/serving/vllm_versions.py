"""What differs among vLLM's versions and among cards. Read from its sources, 0.11 to 0.36."""

import re
from dataclasses import dataclass
from functools import lru_cache

from calc.errors import InputError, quoted
from calc.hardware.gpus import Gpu


@dataclass(frozen=True)
class Version:
    since: tuple[int, int]
    utilization: float
    block_tokens: int
    graphs_in_budget: bool  # In earlier versions, CUDA graphs come on top of the budget.
    measured: bool  # The cache is sized after the warm-up, less a margin.
    counts_in_flight: bool  # A window also holds a batch for each pipeline stage, and one that is scheduled ahead.
    state_pages: int  # A request takes 2 where prefix caching covers recurrent layers.


VERSIONS = (
    Version((0, 34), 1.0, 64, graphs_in_budget=True, measured=True, counts_in_flight=True, state_pages=2),
    Version((0, 26), 0.92, 16, graphs_in_budget=True, measured=False, counts_in_flight=True, state_pages=2),
    Version((0, 20), 0.92, 16, graphs_in_budget=True, measured=False, counts_in_flight=False, state_pages=1),
    Version((0, 0), 0.9, 16, graphs_in_budget=False, measured=False, counts_in_flight=False, state_pages=1),
)
NEWEST = "0.36.0"
# The sampler sorts the logits before 0.17. Our logs show the sort's size only before 0.12, since those of 0.12 ran too
# few sequences to tell.
SORT_MEASURED_BEFORE, SORTS_BEFORE = (0, 12), (0, 17)
LARGE_CARD_GIB, LARGEST_CARD_GIB = 70, 160


@lru_cache(maxsize=64)
def number_of(version: str) -> tuple[int, int]:
    found = re.match(r"(\d+)\.(\d+)", NEWEST if version == "latest" else version)
    if not found:
        raise InputError(f"engine_version: {quoted(version)} is not a vLLM version such as 0.19.0.")
    return int(found[1]), int(found[2])


@lru_cache(maxsize=64)
def version_of(version: str) -> Version:
    return next(known for known in VERSIONS if number_of(version) >= known.since)


def batch_limits(gpu: Gpu) -> tuple[int, int]:
    """The server's default max_num_batched_tokens and max_num_seqs (engine/arg_utils.py, get_batch_defaults)."""
    if gpu.memory_gib >= LARGEST_CARD_GIB:
        return 16384, 1024
    if gpu.memory_gib >= LARGE_CARD_GIB and not gpu.id.startswith(("a100", "dgx-spark")):
        return 8192, 1024
    return 2048, 256
