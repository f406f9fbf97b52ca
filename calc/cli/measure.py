"""`vramplan measure`."""

from dataclasses import replace
from typing import Any

import click

from calc.accuracy.measuring import measure
from calc.cli.inputs import read_inputs, scenario_options
from calc.cli.output import json_option, print_json
from calc.report.measurement import measurement_report
from calc.report.terminal import print_report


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
    else:
        print_report(measurement_report(result))
