"""Real steps on this machine, beside the prediction."""

from calc.accuracy.measuring import Measurement
from calc.report.model import Report, Sentences, Table
from calc.units import format_bytes, format_seconds

_FIGURES = (
    ("Allocated peak", "peak_allocated_bytes", format_bytes),
    ("Reserved peak", "peak_reserved_bytes", format_bytes),
    ("GPU total", "device_bytes", format_bytes),
    ("Step time", "step_seconds", format_seconds),
)


def measurement_report(result: Measurement) -> Report:
    outcome = "ran" if result.ran else f"ran out of memory (our verdict: {result.verdict})"
    rows = []
    for title, name, text in _FIGURES:
        measured, predicted = getattr(result.measured, name), getattr(result.predicted, name)
        comparable = measured and predicted and (name != "step_seconds" or result.device != "cpu")
        error = f"{predicted / measured - 1:+.1%}" if comparable else ""
        if measured or predicted:
            rows.append((title, text(measured) if measured else "", text(predicted) if predicted else "", error))
    table = Table("", ("", "Measured", "Predicted", "Error"), rows)
    return Report(f"The step {outcome} on: {result.device}", None, "", [table], [Sentences("Notes", result.notes)])
