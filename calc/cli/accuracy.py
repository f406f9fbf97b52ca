"""`vramplan accuracy`."""

import click

from calc.accuracy.table import compare
from calc.cli.output import json_option, print_json
from calc.report.accuracy import accuracy_report
from calc.report.terminal import print_report


@click.command("accuracy")
@click.option("--rows", is_flag=True, help="Print every run, not only the summary.")
@json_option
def command(rows: bool, as_json: bool) -> None:
    """Predict every published GPU run that we hold, and print our error."""
    accuracy = compare()
    if as_json:
        print_json(accuracy)
    else:
        print_report(accuracy_report(accuracy, with_every_run=rows))
