"""`vramplan plan`."""

from collections.abc import Callable
from pathlib import Path

import click

from calc.cli.output import (
    json_option,
    print_json,
    print_line,
    print_notes,
    print_table,
    print_verdict,
    printable,
    show_status,
)
from calc.configs.documents import MAX_BYTES
from calc.errors import InputError, quoted
from calc.fleet import buy_or_rent, sheets, tables
from calc.fleet.dates import AmbiguousDateError, DateOrder
from calc.fleet.defaults import settled
from calc.fleet.files import as_plan, example_plan, to_yaml
from calc.fleet.format import Plan
from calc.fleet.planner import make_schedule
from calc.fleet.remarks import proof
from calc.fleet.report import html_report
from calc.fleet.schedule import Schedule
from calc.store import write_whole

_WRITERS: dict[str, Callable[[Schedule], bytes]] = {
    ".html": lambda schedule: html_report(schedule).encode(),
    ".yaml": lambda schedule: to_yaml(settled(schedule._plan)).encode(),
    ".csv": lambda schedule: sheets.to_csv(schedule._plan.workloads),
    ".xlsx": lambda schedule: sheets.to_xlsx(schedule._plan.workloads),
}
_WRITERS[".yml"] = _WRITERS[".yaml"]


@click.command("plan")
@click.argument("file", required=False)
@click.option("--example", is_flag=True, help="Use the worked example in place of FILE.")
@click.option("--workloads", metavar="SHEET", help="Take the workloads from a CSV or xlsx file.")
@click.option(
    "--dates",
    type=click.Choice(["day-first", "month-first"], case_sensitive=False),
    help="How to read the sheet's dates where 01/02/2027 could be either.",
)
@click.option(
    "--output",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Also write the report (.html), the plan (.yaml) or its workloads (.csv, .xlsx). May be repeated.",
)
@json_option
def command(
    file: str | None,
    example: bool,
    workloads: str | None,
    dates: DateOrder | None,
    output: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Schedule a team's workloads on a fleet of GPUs, with the bill and what to buy or rent."""
    if example == bool(file):
        raise InputError("Name one plan file. To start one: vramplan plan --example --output plan.yaml")
    for path in output:
        if path.suffix.lower() not in _WRITERS:
            raise InputError(f"--output takes a name that ends in {', '.join(_WRITERS)}, not {quoted(path.name)}.")
    plan = as_plan(file) if file else example_plan()
    schedule = _with_progress(_with_sheet(plan, Path(workloads), dates) if workloads else plan)
    for path in output:
        try:
            write_whole(path, _WRITERS[path.suffix.lower()](schedule))
        except OSError as error:
            raise InputError(f"{quoted(str(path), 200)} can't be written: {error.strerror}.") from None
    (print_json if as_json else _print)(schedule)


def _with_sheet(plan: Plan, path: Path, dates: DateOrder | None) -> Plan:
    try:
        with path.open("rb") as stream:
            imported = sheets.read_workloads(stream.read(MAX_BYTES + 1), path.name, dates)
    except OSError as error:
        raise InputError(f"{quoted(str(path), 200)} can't be read: {error.strerror}.") from None
    except AmbiguousDateError as error:
        raise InputError(f"{error} Or add --dates day-first or --dates month-first.") from None
    for warning in imported.warnings:
        click.echo(printable(warning), err=True)
    return plan.changed(workloads=imported.workloads)


def _with_progress(plan: Plan) -> Schedule:
    """The mix is searched for here too, so that its wait has a sign of progress."""
    try:
        schedule = make_schedule(plan, _show_progress)
        schedule._mix(_show_progress)
        return schedule
    finally:
        show_status()


def _show_progress(done: float, what: str) -> None:
    show_status(f"{done:4.0%} {what}")


def _print(schedule: Schedule) -> None:
    print_verdict("tight" if schedule._missed else "fits", schedule.headline)
    print_line(proof(schedule))
    print_notes(schedule._warnings, "Warnings")
    _print_rows(tables.placement_rows(schedule), "Schedule")
    left_out = [f"{entry.workload}: {entry.reason} {entry.remedy}" for entry in schedule.unplaced]
    print_notes([*left_out, *filter(None, [tables.all_additions(schedule)])], "Left out")
    _print_rows(tables.team_rows(schedule), "Teams")
    _print_rows(tables.pool_rows(schedule), "Fleet")
    if mix := schedule.mix:
        answer = [*buy_or_rent.break_evens(schedule), mix.headline, " ".join(buy_or_rent.caveats(schedule, mix))]
        print_notes(answer, "Buy or rent")
        _print_rows(buy_or_rent.mix_rows(schedule, mix))
    print_notes(schedule.notes[len(schedule._warnings) :])


def _print_rows(rows: list[tables.Row], title: str | None = None) -> None:
    if rows:
        print_table([list(row.values()) for row in rows], list(rows[0]), title)
