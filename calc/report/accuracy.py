"""Predicted against measured, for the published runs."""

from collections.abc import Iterable

from calc.accuracy.serving import Comparison
from calc.accuracy.table import CREDITS, NEVER_CHECKED, SUMMARY_HEADER, Accuracy
from calc.report.model import Block, Report, Sentences, Table


def accuracy_report(accuracy: Accuracy, with_every_run: bool) -> Report:
    answer: list[Block] = [summary_table(accuracy)]
    if with_every_run:
        answer.append(_every_run_table(accuracy))
    return Report(accuracy.sentence(), None, "", answer, limits(accuracy))


def summary_table(accuracy: Accuracy) -> Table:
    return Table("Every group", SUMMARY_HEADER, accuracy.summary_rows())


def limits(accuracy: Accuracy) -> list[Sentences]:
    return [
        Sentences("Wrong verdicts", accuracy.wrong_verdicts),
        Sentences("Never checked on a GPU", NEVER_CHECKED),
        Sentences("Whole-card figures outside our range", accuracy.cards_outside_range),
        Sentences("Measured by", [f"{group}: {credit}" for group, credit in CREDITS.items()]),
    ]


def _every_run_table(accuracy: Accuracy) -> Table:
    rows = [(row.group, row.run, row.figure, *_figures(row)) for row in accuracy.comparisons]
    return Table("Every run", ("Runs", "Run", "Figure", "Measured", "Predicted", "Error"), rows)


def largest_misses(comparisons: Iterable[Comparison], most: int) -> Table:
    worst = sorted(comparisons, key=lambda row: -abs(row.error_percent))[:most]
    rows = [(row.run, *_figures(row)) for row in worst]
    return Table("The largest misses", ("Run", "Measured", "Predicted", "Error"), rows)


def _figures(row: Comparison) -> tuple[str, str, str]:
    return f"{row.measured:.4g}", f"{row.predicted:.4g}", f"{row.error_percent:+.1f}%"
