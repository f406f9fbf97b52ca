"""What `calc.diagnose` returns."""

from dataclasses import dataclass, field
from typing import Any, Literal

from calc.results.records import Record
from calc.units import format_bytes

Cause = Literal[
    "states",
    "activations",
    "logits",
    "fragmentation",
    "other_process",
    "loading",
    "evaluation",
    "saving",
    "kv_cache",
    "host_ram",
    "nccl",
    "unknown",
]

# Every key that `observed` can have, in the order in which views show them.
TITLES = {
    "source": "Reported by",
    "place": "Where",
    "gpu": "GPU",
    "failed_gpus": "GPUs that failed",
    "requested_bytes": "Failed request",
    "allocation": "In our estimate, that is",
    "total_bytes": "The card's memory",
    "free_bytes": "Free",
    "allocated_bytes": "In tensors",
    "reserved_bytes": "Reserved by PyTorch, with the tensors",
    "allowed_bytes": "Allowed to the process",
    "other_process_bytes": "Held by other processes",
    "weights_bytes": "Weights",
    "kv_needed_bytes": "KV cache needed",
    "kv_available_bytes": "KV cache available",
    "context": "Context",
    "longest_context": "Longest context that fits",
    "max_sequences": "Most sequences",
    "state_blocks": "Blocks in the cache",
    "gpu_memory_utilization": "GPU memory utilisation",
    "host_total_bytes": "The node's RAM",
    "host_used_bytes": "RAM in use",
    "process_bytes": "RAM of the killed process",
}


@dataclass(frozen=True)
class Diagnosis(Record):
    cause: Cause
    headline: str
    observed: dict[str, Any]  # only what the log gives
    remedies: tuple[str, ...]  # the best first
    notes: tuple[str, ...] = ()  # with a scenario, where the log and our estimate disagree
    _request_range: tuple[float, float] | None = field(default=None, repr=False)  # of a tensor that prints so
    _machine: dict[str, Any] = field(default_factory=dict, repr=False)  # the log's sizes, where the scenario's differ
    _fixes: tuple[dict[str, Any], ...] = field(default=(), repr=False)  # the advisor's, as changes to the scenario
    _has_its_share: bool = field(default=False, repr=False)  # no utilisation would give vLLM more

    def __post_init__(self) -> None:
        known = {name: self.observed[name] for name in TITLES if self.observed.get(name) is not None}
        object.__setattr__(self, "observed", known)

    @property
    def _rows(self) -> list[tuple[str, str]]:
        return [(TITLES[name], _shown(name, value)) for name, value in self.observed.items()]


def _shown(name: str, value: Any) -> str:
    if name.endswith("_bytes"):
        return format_bytes(value)
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return f"{value:,}" if isinstance(value, int) else str(value)
