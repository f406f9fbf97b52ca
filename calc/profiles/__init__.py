"""Traced steps as plain data, and where to get them."""

from calc.profiles.supply import NeedsTrace, traces_forbidden

__all__ = ["NeedsTrace", "traces_forbidden"]
