"""This machine's RAM and GPUs."""

from calc.hardware.machine import Machine, gpu_rows
from calc.report.model import Block, Figure, Figures, Sentences, Table
from calc.units import format_bytes


def machine_blocks(machine: Machine) -> list[Block]:
    available = f"{format_bytes(machine.ram_available_bytes)} available"
    return [
        Figures("", [Figure("System RAM", format_bytes(machine.ram_total_bytes), available)]),
        Table.of_records("", gpu_rows(machine)),
        Sentences("Notes", machine.notes),
    ]
