"""`vramplan machine`."""

import click

from calc.cli.output import json_option, print_json, print_line, print_notes, print_table
from calc.configs.flags import as_flags
from calc.hardware.machine import gpu_rows, this_machine
from calc.units import format_bytes


@click.command("machine")
@json_option
def command(as_json: bool) -> None:
    """Show this machine's GPUs and RAM, and the flags that plan for it."""
    machine = this_machine()
    if as_json:
        print_json(machine)
        return
    print_line(f"RAM: {format_bytes(machine.ram_available_bytes)} available of {format_bytes(machine.ram_total_bytes)}")
    if rows := gpu_rows(machine):
        print_table([list(row.values()) for row in rows], list(rows[0]))
    print_line(f"\nTo plan for this machine, add: {as_flags(machine.scenario)}")
    print_notes(machine.notes)
