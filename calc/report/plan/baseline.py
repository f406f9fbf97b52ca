"""How a schedule compares with a baseline. Both are given in the schedule's currency."""

from calc.fleet.format import Plan
from calc.fleet.remarks import headline
from calc.fleet.schedule import Placement, Schedule
from calc.report.model import Sentences, Table
from calc.report.plan.tables import until, when

_ABSENT = "not in the plan"


def against_baseline(baseline: Schedule, schedule: Schedule) -> tuple[Sentences, Table]:
    plan = baseline.plan.model_copy(update={"currency": schedule.plan.currency})
    sentence, moved = (
        headline(plan, baseline.placements, baseline.usd, baseline.idle_usd),
        what_moved(baseline, schedule),
    )
    if not moved:
        sentence += " No workload has moved."
    return Sentences("Against the baseline", [sentence], "paragraphs"), moved


def what_moved(baseline: Schedule, schedule: Schedule) -> Table:
    """The workloads whose place, dates or cost differ."""
    before, after = _states(baseline, schedule.plan), _states(schedule, schedule.plan)
    rows = ((name, before.get(name, _ABSENT), after.get(name, _ABSENT)) for name in before | after)
    return Table("", ("Workload", "Baseline", "Now"), [(name, old, new) for name, old, new in rows if old != new])


def _states(schedule: Schedule, shown_by: Plan) -> dict[str, str]:
    left_out = {entry.workload: "left out" for entry in schedule.unplaced}
    return left_out | {placement.workload: _state(placement, shown_by) for placement in schedule.placements}


def _state(placement: Placement, shown_by: Plan) -> str:
    dates = f"{when(placement.start)} to {until(placement.end)}"
    if placement.late:
        dates += " (late)"
    return f"{placement.gpus} on {placement.pool}, {dates}, {shown_by.money(placement.usd)}"
