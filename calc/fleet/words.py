"""Counts, moments, shares and lists of names, as the planner's sentences spell them."""

from collections.abc import Sequence
from datetime import datetime

from calc.errors import quoted

_MOST_NAMED = 3


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def moment_text(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M}"


def listed(names: Sequence[str]) -> str:
    shown = [quoted(name, 110) for name in names[:_MOST_NAMED]]
    shown += [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED)
    return joined(shown)


def joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:,.{1 if 0 < share < 0.1 else 0}%}"
