"""What stands around a command: its launcher's flags, Slurm's directives and the environment."""

import re
from functools import partial

from calc.configs.findings import Strength
from calc.configs.gaps import GAPS
from calc.configs.sheet import Sheet, field_value, word
from calc.configs.tools import accelerate
from calc.configs.tools.tool import Row, Tool, read_only, table
from calc.errors import InputError, quoted
from calc.units import GIB, parse_number

_SLURM_GIB = {"": 2**-10, "k": 2**-20, "m": 2**-10, "g": 1, "t": 2**10}  # a bare number is megabytes
_DOCKER_BYTES = {"": 1, "b": 1} | {f"{p}{unit}": 1024**n for n, p in enumerate("kmgt", 1) for unit in ("", "b", "ib")}
# To Kubernetes, G is decimal and Gi is binary.
_KUBERNETES_BYTES = {"": 1} | {
    f"{p}{i}": base**n for n, p in enumerate("kmgt", 1) for i, base in (("", 1000), ("i", 1024))
}


def processes(value: object) -> int | None:
    return None if word(value) in ("gpu", "cpu") else field_value("gpus", value)


def machines(value: object) -> int:
    """An elastic run's `1:4` may start on the fewest."""
    return field_value("nodes", re.split("[:-]", word(value))[0])


def _read_memory(sheet: Sheet) -> None:
    entry = sheet.first("sbatch.mem")
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)i?b?", word(entry.value)) if entry else None
    if entry and found and (size := parse_number(found[1]) * _SLURM_GIB[found[2]]):  # 0 is the whole node
        sheet.state(entry, "host_ram_gib", entry.read(lambda _: field_value("host_ram_gib", size)), Strength.WEAK)


def _read_container_memory(sheet: Sheet) -> None:
    for name, scales in (("container.memory", _DOCKER_BYTES), ("container.memory_quantity", _KUBERNETES_BYTES)):
        sheet.take("host_ram_gib", name, read=partial(_gib, scales), strength=Strength.WEAK)


def _gib(scales: dict[str, int], value: object) -> float | None:
    size = parse_number(value, scales) / GIB
    return field_value("host_ram_gib", round(size, 3)) if size else None


def _read_card(sheet: Sheet) -> None:
    """Clusters name their cards as they like, so only a name that is a preset's counts."""
    for entry in sheet.all("sbatch.gpu", "container.node_card"):
        try:
            sheet.state(entry, "gpu", field_value("gpu", entry.value), Strength.WEAK)
        except InputError:
            if entry.plain[0] == "container":
                sheet.leave_out(
                    entry, "unknown_card", GAPS["unknown_card"]._replace(what=f"The card {quoted(entry.value)}")
                )


def _read_time_limit(sheet: Sheet) -> None:
    for entry in sheet.all("sbatch.time", "container.active_deadline_seconds"):
        sheet.state(entry, "time_limit_seconds", entry.value)


def _read_visible(sheet: Sheet) -> None:
    if entry := sheet.first("visible_gpus"):
        sheet.state(entry, "gpus_per_node", entry.read(processes), Strength.WEAK)
    if entry := sheet.first("sbatch.nodes"):
        sheet.state(entry, "nodes", entry.read(machines), Strength.WEAK)


LAUNCHER = Tool(
    "launcher",
    "the launcher",
    lambda sheet: False,
    table(
        *(Row(row.fields, row.read) for row in accelerate.ROWS.values()),
        Row(("visible_gpus",), _read_visible),
        read_only("gpus_per_node", "nproc_per_node", "num_gpus", read=processes),
        read_only("nodes", "nnodes", "num_nodes", read=machines),
        Row(("host_ram_gib",), _read_memory),
        Row(("container_memory",), _read_container_memory),
        Row(("gpu",), _read_card),
        Row(("time_limit_seconds",), _read_time_limit),
    ),
)
