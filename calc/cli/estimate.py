"""`vramplan estimate`."""

from dataclasses import replace
from typing import Any

import click

from calc.cli.inputs import read_inputs, scenario_options
from calc.cli.output import json_option, print_json, print_line, print_notes, print_table, print_verdict
from calc.estimation import estimate
from calc.training import wording
from calc.training.result import TrainingResult
from calc.units import format_seconds


@click.command("estimate")
@json_option
@click.option("--check", is_flag=True, help="Exit 1 unless the verdict is fits.")
@scenario_options
def command(files: tuple[str, ...], as_json: bool, check: bool, **flags: Any) -> None:
    """Memory, time and cost of a training run or a deployment.

    Each FILE is a config that you already have, or a saved scenario. Flags override the files.
    """
    inputs = read_inputs(files, flags)
    result, warnings = estimate(inputs.scenario), inputs.warnings
    if as_json:
        print_json(replace(result, notes=(*warnings, *result.notes)))
    elif isinstance(result, TrainingResult):
        print_training_report(result, warnings)
    else:
        from calc.cli.serving_report import print_report

        print_report(replace(result, notes=(*warnings, *result.notes)))
    if not as_json:
        inputs.print_account()
    if check and result.verdict != "fits":
        click.get_current_context().exit(1)


def print_training_report(result: TrainingResult, file_warnings: list[str]) -> None:
    print_verdict(result.verdict, result.headline)
    print_line(wording.summary(result))
    warnings = [*file_warnings, *result._workings.warnings]
    print_notes(warnings, "Warnings")
    print_table([row[:2] for row in wording.memory_rows(result)], title=f"GPU memory in {wording.peak_place(result)}")
    transfer = [("Transfer in each step", format_seconds(result.transfer_seconds))] * bool(result.transfer_seconds)
    print_table([*wording.host_rows(result), *transfer], title="Host RAM on each node")
    if rows := wording.time_rows(result):
        print_table(rows, title="Time and cost")
    notes = [wording.deepspeed_remark(result), *result.notes]
    print_notes([note for note in notes if note and note not in warnings])
