"""`vramplan dry-run`."""

from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import click
import yaml

from calc.cli.checking import check_option, exit_if_failing
from calc.cli.estimate import estimate_report
from calc.cli.inputs import Inputs, given_flags, scenario_options
from calc.cli.output import json_option, print_json
from calc.dryrun.running import Request, outcome_of
from calc.dryrun.scenario import scenario_of
from calc.errors import InputError, quoted
from calc.hardware.gpus import find_gpu
from calc.report.terminal import print_line, print_report, printable
from calc.scenario import FORMAT_VERSION, Scenario, as_scenario, fewest_nodes, is_set
from calc.scenario.fields import as_text
from calc.training.estimate import estimate_training

_DASHBOARD = "http://127.0.0.1:8501/"  # where `vramplan app` opens, and so where its cookie counts


class _Command(click.Command):
    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "--", "COMMAND..."]


@click.command("dry-run", cls=_Command, context_settings={"allow_interspersed_args": False})
@json_option
@check_option
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Write the scenario to this YAML file.")
@click.option(
    "--timeout", type=click.IntRange(1, 86_400), default=600, metavar="SECONDS", help="When to give up. [600]"
)
@click.option("--allow-writes", is_flag=True, help="Let the command's changes to files be real.")
@scenario_options
def command(
    files: tuple[str, ...],
    as_json: bool,
    check: bool,
    save: Path | None,
    timeout: float,
    allow_writes: bool,
    **flags: Any,
) -> None:
    """Run your own training command up to where training would begin, and estimate what it would train.

    This runs your code, with no GPU and no weights, and drops its changes to files. Flags, such as --gpu, override
    what it finds.
    """
    given = given_flags(flags)
    planned = as_scenario({"model": "unnamed"} | given)
    _check_request(files, planned, save)
    changes = "Its changes to files are real." if allow_writes else "Your files stay as they are."
    click.echo(
        f"This runs your code, up to where training would begin, with no GPU and no weights. {changes}", err=True
    )
    nodes = planned.nodes if is_set(planned, "nodes") else fewest_nodes(planned.gpus)
    per_node = max(planned.gpus // nodes, 1) if is_set(planned, "gpus") else None
    report = outcome_of(Request(files, find_gpu(planned.gpu), per_node, timeout, 3, allow_writes), _pass_on).trainer
    assert report
    found = scenario_of(report, {name: getattr(planned, name) for name in given if is_set(planned, name)})
    if save:  # first, so that a refusal by the estimate loses nothing
        _save(found.scenario, save)
    result = estimate_training(found.scenario).with_notes(found.notes)
    link = f"{_DASHBOARD}?{urlencode({name: as_text(value) for name, value in found.scenario.to_dict().items()})}"
    if as_json:
        print_json(result)
    else:
        print_line()
        print_report(estimate_report(result, Inputs(found.scenario), given))
    click.echo(f"\nStart the dashboard with `vramplan app`, and open:\n{link}", err=as_json)
    if check:
        exit_if_failing(result)


def _check_request(words: tuple[str, ...], planned: Scenario, save: Path | None) -> None:
    if not words:
        raise InputError("Give the command to run, as in: vramplan dry-run -- python train.py")
    if planned.kind != "training":
        raise InputError("A dry run is for training. Give a serving command to `vramplan estimate`.")
    if save and not save.parent.is_dir():
        raise InputError(f"{quoted(str(save), 200)} can't be written: its folder does not exist.")


def _pass_on(printed: bytes) -> None:
    if printed:
        click.echo(printed.decode(errors="replace"), nl=False, err=True)


def _save(scenario: Scenario, file: Path) -> None:
    fields = {"version": FORMAT_VERSION} | scenario.to_dict()
    try:
        file.write_text(yaml.safe_dump(fields, sort_keys=False), encoding="utf-8")
    except OSError as error:
        raise InputError(f"{quoted(str(file), 200)} can't be written: {error.strerror}.") from None
    click.echo(printable(f"The scenario is in {file}."), err=True)
