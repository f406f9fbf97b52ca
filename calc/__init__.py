"""vramplan's library. The names in `__all__` are public; every submodule is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from calc.errors import InputError

if TYPE_CHECKING:
    from calc.configs.reading import read_configs
    from calc.diagnosis import diagnose
    from calc.estimation import estimate
    from calc.modules import estimate_module
    from calc.planning.advisor import advise
    from calc.planning.fleet import plan
    from calc.planning.fleet.format import Plan
    from calc.planning.sweep import sweep
    from calc.scenario import Scenario
    from calc.sizing.size import size

__all__ = [
    "InputError",
    "Plan",
    "Scenario",
    "advise",
    "diagnose",
    "estimate",
    "estimate_module",
    "plan",
    "read_configs",
    "size",
    "sweep",
]

# Loaded on first use, so that a command pays only for what it runs.
_HOMES = {
    "Plan": "calc.planning.fleet.format",
    "Scenario": "calc.scenario",
    "advise": "calc.planning.advisor",
    "diagnose": "calc.diagnosis",
    "estimate": "calc.estimation",
    "estimate_module": "calc.modules",
    "plan": "calc.planning.fleet",
    "read_configs": "calc.configs.reading",
    "size": "calc.sizing.size",
    "sweep": "calc.planning.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'calc' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value
