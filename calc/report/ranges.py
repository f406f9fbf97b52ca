"""An estimate with its range, as a row or as a metric."""

from collections.abc import Callable

from calc.report.model import Figure
from calc.serving.rates import Estimate

RANGE_HEADER = ("Figure", "Expected", "Range")

Format = Callable[[float], str]


def range_row(label: str, estimate: Estimate | None, text: Format) -> tuple[str, str, str]:
    """A range whose ends read alike is left out."""
    if estimate is None:
        return label, "unknown", "unknown"
    low, high = text(estimate.low), text(estimate.high)
    return label, text(estimate.expected), "" if low == high else f"{low} to {high}"


def range_metrics(*entries: tuple[str, Estimate | None, Format, str]) -> list[Figure]:
    """Each entry is a label, an estimate, its format and an explanation. One that is unknown is left out."""
    return [
        Figure(*range_row(label, estimate, text), explanation)
        for label, estimate, text, explanation in entries
        if estimate
    ]
