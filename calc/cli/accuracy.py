"""`vramplan accuracy`."""

import click

from calc.accuracy.table import CREDITS, NEVER_CHECKED, SUMMARY_HEADER, compare
from calc.cli.output import json_option, print_json, print_line, print_notes, print_table


@click.command("accuracy")
@click.option("--rows", is_flag=True, help="Print every run, not only the summary.")
@json_option
def command(rows: bool, as_json: bool) -> None:
    """Predict every published GPU run that we hold, and print our error."""
    accuracy = compare()
    if as_json:
        print_json(accuracy)
        return
    print_line(accuracy.sentence())
    print_table(accuracy.summary_rows(), SUMMARY_HEADER)
    if rows:
        lines = [
            (
                row.group,
                row.run,
                row.figure,
                f"{row.measured:.4g}",
                f"{row.predicted:.4g}",
                f"{row.error_percent:+.1f}%",
            )
            for row in accuracy.comparisons
        ]
        print_table(lines, ("Runs", "Run", "Figure", "Measured", "Predicted", "Error"))
    print_notes(accuracy.wrong_verdicts, "Wrong verdicts")
    print_notes(accuracy.cards_outside_range, "Outside our range")
    print_notes([f"{group}: {credit}" for group, credit in CREDITS.items()], "Measured by")
    print_notes(NEVER_CHECKED, "Never checked on a GPU")
