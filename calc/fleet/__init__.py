"""`calc.plan`: what runs where and when, what it costs, and what to add to the fleet."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from calc.fleet.format import Plan
    from calc.fleet.schedule import Schedule


def plan(plan: "Plan | Mapping[str, Any] | str | PathLike[str]") -> "Schedule":
    """Schedule a plan's workloads on its fleet. Raises `InputError` for bad input."""
    # Imported here, since the solver's process loads this package and needs none of it.
    from calc.fleet.files import as_plan
    from calc.fleet.mix import schedule_with_mix

    return schedule_with_mix(as_plan(plan))
