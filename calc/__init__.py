"""vramplan's library. The names in `__all__` are public; every submodule is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from calc.errors import InputError

if TYPE_CHECKING:
    from calc.estimation import estimate
    from calc.scenario import Scenario

__all__ = [
    "InputError",
    "Scenario",
    "estimate",
]

# Loaded on first use, so that a command pays only for what it runs.
_HOMES = {
    "Scenario": "calc.scenario",
    "estimate": "calc.estimation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'calc' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value
