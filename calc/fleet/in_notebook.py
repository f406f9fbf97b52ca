"""A schedule as a notebook shows it: the answer, when each workload runs, and the tables."""

from calc.fleet import buy_or_rent, tables
from calc.fleet.charts import team_colours
from calc.fleet.dates import opening
from calc.fleet.remarks import proof
from calc.fleet.schedule import Schedule
from calc.report import html as notebook

_MOST_ROWS = 40


def as_html(schedule: Schedule) -> str:
    """Without the mix, which takes a search."""
    more = len(schedule.placements) - _MOST_ROWS
    return notebook.card(
        schedule.headline,
        notebook.remarks([proof(schedule), *schedule._warnings]),
        _timeline(schedule),
        tables.as_html(tables.placement_rows(schedule)[:_MOST_ROWS]),
        notebook.remarks([f"{more:,} more are in .placements."] * (more > 0)),
        tables.as_html(tables.unplaced_rows(schedule)[:_MOST_ROWS]),
        tables.as_html(tables.pool_rows(schedule)),
        notebook.remarks(buy_or_rent.break_evens(schedule)),
    )


def _timeline(schedule: Schedule) -> str:
    placements, colours = schedule.placements[:_MOST_ROWS], team_colours(schedule)
    if not placements:
        return ""
    start, last = opening(schedule._plan.start), max(placement.end for placement in placements)
    whole = max(placement.span[1] for placement in placements) - start
    spans = {
        item.workload: ((item.span[0] - start) / whole, (item.span[1] - start) / whole, colours[item.team])
        for item in placements
    }
    return notebook.spans(spans, f"From {tables.when(start.isoformat())} to {tables.until(last)}, coloured by team")
