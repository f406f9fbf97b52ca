"""`vramplan measure`."""

from dataclasses import replace
from typing import Any

import click

from calc.accuracy.measuring import measure
from calc.cli.inputs import read_inputs, scenario_options
from calc.cli.output import json_option, print_json, print_line, print_notes, print_table
from calc.units import format_bytes, format_seconds

_FIGURES = (
    ("Allocated peak", "peak_allocated_bytes", format_bytes),
    ("Reserved peak", "peak_reserved_bytes", format_bytes),
    ("Whole card", "device_bytes", format_bytes),
    ("Step time", "step_seconds", format_seconds),
)


@click.command("measure")
@json_option
@scenario_options
def command(files: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Run real steps with random weights on this machine's GPU, or its CPU, beside the prediction."""
    inputs = read_inputs(files, flags)
    scenario, warnings = inputs.scenario, inputs.warnings
    result = measure(scenario)
    result = replace(result, notes=(*warnings, *result.notes))
    if as_json:
        print_json(result)
        return
    outcome = "ran" if result.ran else f"ran out of memory (our verdict: {result.verdict})"
    print_line(f"The step {outcome} on: {result.device}")
    rows = []
    for title, name, text in _FIGURES:
        measured, predicted = getattr(result.measured, name), getattr(result.predicted, name)
        comparable = measured and predicted and (name != "step_seconds" or result.device != "cpu")
        error = f"{predicted / measured - 1:+.1%}" if comparable else ""
        if measured or predicted:
            rows.append((title, text(measured) if measured else "", text(predicted) if predicted else "", error))
    print_table(rows, ("", "Measured", "Predicted", "Error"))
    print_notes(result.notes)
