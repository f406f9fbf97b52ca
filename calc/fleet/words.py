"""Moments, shares and lists of names, as the planner's sentences spell them."""

from collections.abc import Sequence
from datetime import datetime

from calc.errors import quoted
from calc.results.words import joined

_MOST_NAMED = 3


def moment_text(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M}"


def listed(names: Sequence[str]) -> str:
    shown = [quoted(name, 110) for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        shown.append(f"{len(names) - _MOST_NAMED} more")
    return joined(shown)


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{share:,.1%}" if 0 < share < 0.1 else f"{share:,.0%}"
