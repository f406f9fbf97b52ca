"""`vramplan estimate`."""

from typing import Any

import click

from calc.cli.checking import check_option, exit_if_failing
from calc.cli.fix import fix_blocks
from calc.cli.inputs import given_flags, read_inputs, scenario_options
from calc.cli.output import json_option, print_json
from calc.estimation import estimate
from calc.report.serving import serving_report
from calc.report.terminal import print_blocks, print_report
from calc.report.training import training_report
from calc.results.notes import warning
from calc.training.result import TrainingResult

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
    result = result.with_notes((*too_long, *inputs.notes))
    if as_json:
        print_json(result)
    else:
        fix = fix_blocks(result, inputs, given_flags(flags))
        print_report(
            training_report(result, fix) if isinstance(result, TrainingResult) else serving_report(result, fix)
        )
        print_blocks(*inputs.account())
    if check:
        no_card = _NO_CARD if inputs.lacks_a_card else None
        exit_if_failing(result, [reason for reason in (no_card, overrun) if reason])
