"""torch.cuda's counters of memory, from the card's allocator."""

from types import SimpleNamespace
from typing import Any

import torch

from ..device.allocator import POOLS, STAT
from .card import Card
from .replacing import always, nothing, replace


def memory_stats(card: Card, index: int) -> dict[str, Any]:
    ledger = card.ledger(index)
    stats: dict[str, Any] = ledger.stats()
    uncounted = {pool: dict.fromkeys(STAT, 0) for pool in POOLS}
    stats |= {"active_bytes": stats["allocated_bytes"], "active": stats["allocation"]}
    stats |= dict.fromkeys(("segment", "inactive_split", "inactive_split_bytes"), uncounted)
    stats |= dict.fromkeys(("oversize_allocations", "oversize_segments"), uncounted["all"])
    return stats | {"num_alloc_retries": ledger.retries(), "num_ooms": len(card.failures), "max_split_size": -1}


def install(card: Card) -> None:
    def free_and_total(index: int) -> tuple[int, int]:
        return max(card.model.memory_bytes - card.used_bytes(index), 0), card.model.memory_bytes

    def reset_peaks(index: int) -> None:
        card.ledger(index).reset("peak")

    def reset_totals(index: int) -> None:
        card.ledger(index).reset("allocated", "freed")

    replace(
        torch._C,
        _cuda_memoryStats=lambda index: memory_stats(card, index),
        _cuda_resetPeakMemoryStats=reset_peaks,
        _cuda_resetAccumulatedMemoryStats=reset_totals,
        _cuda_emptyCache=card.empty_cache,
        _cuda_setMemoryFraction=lambda fraction, _: card.set_fraction(fraction),
        _cuda_getMemoryFraction=lambda _: card.fraction,
        _cuda_getAllocatorBackend=always("native"),
        _cuda_cudaCachingAllocator_is_enabled=always(True),
        _cuda_clearCublasWorkspaces=card.clear_workspaces,
        _cuda_cudaCachingAllocator_set_allocator_settings=card.set_allocator_settings,
        _cuda_hostMemoryStats=always({}),
        _host_emptyCache=nothing,
        _accelerator_setAllocatorSettings=card.set_allocator_settings,
        _accelerator_getDeviceStats=lambda index: memory_stats(card, index),
        _accelerator_resetPeakStats=reset_peaks,
        _accelerator_resetAccumulatedStats=reset_totals,
        _accelerator_emptyCache=card.empty_cache,
        _accelerator_emptyHostCache=nothing,
        _accelerator_getMemoryInfo=free_and_total,
        _accelerator_isAllocatorInitialized=always(True),
    )
    torch.cuda._cudart = SimpleNamespace(
        cudaMemGetInfo=free_and_total,
        cudaError=SimpleNamespace(success=0),
        **dict.fromkeys(("cudaProfilerStart", "cudaProfilerStop", "cudaHostRegister", "cudaHostUnregister"), always(0)),
    )
