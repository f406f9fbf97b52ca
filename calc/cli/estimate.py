"""`vramplan estimate`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from calc.cli.checking import check_option, exit_if_failing
from calc.cli.inputs import Inputs, given_flags, read_inputs, scenario_options
from calc.cli.output import json_option, print_json, print_line, print_notes, print_table, print_verdict
from calc.estimation import estimate
from calc.results.notes import warning
from calc.results.records import further_warnings, is_refused_whatever_the_room, needs_a_fix
from calc.training import wording
from calc.training.result import TrainingResult
from calc.units import format_seconds

_NO_CARD = "The files name no card that we know, so these figures are for the default one. Add --gpu."


@click.command("estimate")
@json_option
@check_option
@scenario_options
def command(files: tuple[str, ...], as_json: bool, check: bool, **flags: Any) -> None:
    """Memory, time and cost of a training run or a deployment.

    Each FILE is a config that you already have, or a saved scenario. Flags override the files.
    """
    inputs = read_inputs(files, flags)
    result = estimate(inputs.scenario)
    overrun = inputs.overrun(result)
    too_long = (warning("time_limit", "{text}", text=overrun),) if overrun else ()
    result = result._with_notes((*too_long, *inputs.notes))
    name_a_fix = partial(print_fix, result, inputs, given_flags(flags))
    if as_json:
        print_json(result)
    elif isinstance(result, TrainingResult):
        print_training_report(result, name_a_fix)
    else:
        from calc.cli.serving_report import print_report

        print_report(result, name_a_fix)
    if not as_json:
        inputs.print_account()
    if check:
        no_card = _NO_CARD if inputs.lacks_a_card else None
        exit_if_failing(result, [reason for reason in (no_card, overrun) if reason])


def print_fix(result: Any, inputs: Inputs, given: dict[str, Any]) -> None:
    if not needs_a_fix(result):
        return
    # Only here, so that a run that fits is answered without loading the advisor.
    from calc.configs.flags import as_flags
    from calc.search.advice.best_fix import NO_FIX, best_fix
    from calc.search.advice.space import Rules

    scenario, reading = inputs.scenario, inputs.reading
    if reading:
        from calc.configs.edits import as_the_tool_runs, flags_for
    fix = best_fix(scenario, Rules(adapt=as_the_tool_runs(reading, scenario) if reading else None))
    if fix is None and is_refused_whatever_the_room(result):  # the headline says what to change
        return
    if fix is None:
        print_line(f"\n{NO_FIX} `vramplan advise` says how close it gets, and `vramplan sweep gpu` tries other cards.")
        return
    changes = fix.option.changes
    flags = flags_for(reading, given, changes, fix.option.scenario) if reading else changes
    print_line(f"\n{fix.title}: {as_flags(flags)}")
    print_line(f"{fix.outcome} `vramplan advise` gives other ways.")


def print_training_report(result: TrainingResult, name_a_fix: Callable[[], None]) -> None:
    print_verdict(result.verdict, result.headline)
    print_line(wording.summary(result))
    name_a_fix()
    print_notes(further_warnings(result), "Warnings")
    print_table([row[:2] for row in wording.memory_rows(result)], title=f"GPU memory in {wording.peak_place(result)}")
    print_table(
        wording.tensor_rows(result)[:5], wording.TENSOR_HEADER, title="Largest tensors then, beside weights and states"
    )
    print_table([row[:2] for row in wording.phase_rows(result)], title="Allocated on the GPU, by phase")
    transfer = [("Transfer in each step", format_seconds(result.transfer_seconds))] * bool(result.transfer_seconds)
    print_table([*wording.host_rows(result), *transfer], title="Host RAM on each node")
    if rows := wording.time_rows(result):
        print_table(rows, title=wording.time_title(result))
    notes = [wording.deepspeed_remark(result), *result.notes[len(result.warnings) :]]
    print_notes([note for note in notes if note])
