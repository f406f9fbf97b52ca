"""`vramplan machine`."""

import click

from calc.cli.output import json_option, print_json
from calc.configs.flags import as_flags
from calc.hardware.machine import this_machine
from calc.report.machine import machine_blocks
from calc.report.model import Code
from calc.report.terminal import print_blocks


@click.command("machine")
@json_option
def command(as_json: bool) -> None:
    """Show this machine's GPUs and RAM, and the flags that plan for it."""
    machine = this_machine()
    if as_json:
        print_json(machine)
    else:
        print_blocks(*machine_blocks(machine), Code("To plan for this machine, add", as_flags(machine.scenario)))
