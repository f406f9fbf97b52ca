"""The strategy behind a name, and whether two names stand for one strategy.

While files are being read, a field may still be unset, or hold a looser word such as `fsdp`. The plainest strategy
then stands in for it.
"""

from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any

from calc.job.objectives import OBJECTIVES, Objective, Supervised
from calc.job.optimizers import OPTIMIZERS
from calc.job.rollouts import ROLLOUTS, ModelGenerate, Rollout
from calc.job.shardings import SHARDINGS, Sharding, Unsharded
from calc.job.tasks import TASKS
from calc.serving.engines import ENGINES


def sharding_named(name: str | None) -> type[Sharding]:
    return SHARDINGS.get(name or "", Unsharded)


def objective_named(name: str | None) -> type[Objective]:
    return OBJECTIVES.get(name or "", Supervised)


def rollout_named(name: str | None) -> type[Rollout]:
    return ROLLOUTS.get(name or "", ModelGenerate)


# For each field: its strategies, and all that a config can say about one of them.
_AS_CONFIGURED: dict[str, tuple[dict[str, Any], Callable[[Any], Hashable]]] = {
    "sharding": (SHARDINGS, attrgetter("library", "zero_stage", "fsdp_version", "exchanges_gradients")),
    "optimizer": (OPTIMIZERS, attrgetter("optim")),
    "objective": (OBJECTIVES, attrgetter("trl_script")),
    "task": (TASKS, attrgetter("head")),
    "rollout": (ROLLOUTS, attrgetter("uses_vllm", "is_colocated", "sleeps")),
    "engine": (ENGINES, attrgetter("program")),
}


def standard_value(field: str, value: Any) -> Any:
    """For a strategy, the first registered name that asks a tool for the same thing. Any other value stays as it is."""
    if field not in _AS_CONFIGURED:
        return value
    strategies, as_configured = _AS_CONFIGURED[field]
    if value not in strategies:
        return value
    return next(name for name, other in strategies.items() if as_configured(other) == as_configured(strategies[value]))


def same_value(field: str, first: Any, second: Any) -> bool:
    return first == second or standard_value(field, first) == standard_value(field, second)
