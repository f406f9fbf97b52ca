"""`vramplan advise`."""

import sys
from typing import Any

import click

from calc.cli.inputs import given_flags, read_inputs, scenario_options
from calc.cli.output import (
    json_option,
    print_line,
    print_notes,
    print_table,
    print_verdict,
    printable,
    show_status,
)
from calc.configs.edits import as_the_tool_runs, changes_for, flags_for
from calc.configs.flags import as_flags
from calc.configs.reading import Reading
from calc.report.serving import tone
from calc.results.records import VERDICT_WORDS
from calc.search.advice.deployment_result import DeploymentAdvice, deployment_rows
from calc.search.advice.ranking import RANKS
from calc.search.advice.result import LAYOUT_HEADER, Advice, describe, layout_rows
from calc.search.advisor import ALLOWANCES, rules_from, search
from calc.units import format_bytes


@click.command("advise")
@click.option(
    "--rank",
    type=click.Choice(list(RANKS), case_sensitive=False),
    default="speed",
    help="What makes an option best. [speed]",
)
@click.option("--lock", multiple=True, metavar="FIELD,...", help="Fields that must stay as they are.")
@click.option("--allow", multiple=True, metavar="NAME,...", help=f"Further changes to try: {', '.join(ALLOWANCES)}.")
@json_option
@scenario_options
def command(
    files: tuple[str, ...], rank: str, lock: tuple[str, ...], allow: tuple[str, ...], as_json: bool, **flags: Any
) -> None:
    """Find the best ways to make a run fit, or to make it faster."""
    inputs = read_inputs(files, flags)
    scenario, reading = inputs.scenario, inputs.reading
    rules = rules_from(lock, allow, as_the_tool_runs(reading, scenario) if reading else None, reading)
    advice = search(scenario, rank, rules, _show_progress if sys.stderr.isatty() else None)
    show_status()
    if as_json:
        inputs.print_json(advice)
        return
    is_traffic = isinstance(advice, DeploymentAdvice)
    print_verdict(tone(advice.current) if is_traffic else advice.current.verdict, advice.current.headline)
    print_notes(inputs.warnings, "Warnings")
    print_line(f"\n{advice.headline}")
    if isinstance(advice, DeploymentAdvice):
        _print_deployments(advice)
    else:
        _print_options(advice)
    _print_best(advice, reading, given_flags(flags))
    savings = [
        (describe(saving.changes), format_bytes(saving.saved_bytes), VERDICT_WORDS[saving.verdict])
        for saving in advice.savings
        if saving.saved_bytes > 0
    ]
    if savings:
        print_table(savings, ("Change", "Saves", "Then"), "What each single change saves")
    if advice.layouts:
        print_table(layout_rows(advice), LAYOUT_HEADER, "The best layouts over these GPUs")
    print_notes(advice.notes)
    inputs.print_account()


def _show_progress(advice: Advice) -> None:
    best = f"; best so far: {describe(advice.options[0].changes)}" if advice.options else ""
    show_status(printable(f"Tracing new settings ({advice._traces + 1}){best}")[:110])


def _print_options(advice: Advice) -> None:
    rows = advice._rows()
    for alters, title in ((False, "Same result"), (True, "Alters the result")):
        if group := [row for row, option in zip(rows, advice.options, strict=True) if option.alters_result == alters]:
            print_table(
                [list(row.values()) for row in group], list(group[0]), f"{title} (time and cost for {advice.work})"
            )


def _print_deployments(advice: DeploymentAdvice) -> None:
    if rows := deployment_rows(advice):
        print_table([list(row.values()) for row in rows], list(rows[0]))
        print_line("\nTo launch them")
    for number, option in enumerate(advice.options, 1):
        print_line(f"  {number}. {option.launch}")


def _print_best(advice: Advice, reading: Reading | None, given: dict[str, Any]) -> None:
    if not advice.options or not (best := advice.options[0]).changes:
        return
    flags = flags_for(reading, given, best.changes, best.scenario) if reading else best.changes
    print_line(f"\nFor option 1, add these flags to `vramplan estimate` or `vramplan export`:\n  {as_flags(flags)}")
    if reading:
        changes = changes_for(reading, best.scenario)
        if changes.edits:
            print_line(f"\nOr change your files:\n{changes.diff}")
        print_notes(changes.notes, "About these changes")
