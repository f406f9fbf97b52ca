"""What stands around a command: its launcher's flags, Slurm's directives and the environment."""

import re
from functools import partial

from calc.configs.config import Config, field_value, word
from calc.configs.findings import Strength
from calc.configs.gaps import GAPS
from calc.configs.tools import accelerate
from calc.configs.tools.tool import Row, Tool, read_only, table
from calc.errors import InputError, quoted
from calc.units import GIB, parse_number

_SLURM_GIB = {"": 2**-10, "k": 2**-20, "m": 2**-10, "g": 1, "t": 2**10}  # A bare number is megabytes.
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


def _read_memory(config: Config) -> None:
    entry = config.first("sbatch.mem")
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)i?b?", word(entry.value)) if entry else None
    size = parse_number(found[1]) * _SLURM_GIB[found[2]] if found else 0
    if entry and size:  # To Slurm, 0 is the whole node.
        config.state(entry, "host_ram_gib", entry.read(lambda _: field_value("host_ram_gib", size)), Strength.WEAK)


def _read_container_memory(config: Config) -> None:
    for name, scales in (("container.memory", _DOCKER_BYTES), ("container.memory_quantity", _KUBERNETES_BYTES)):
        config.read_field("host_ram_gib", name, read=partial(_gib, scales), strength=Strength.WEAK)


def _gib(scales: dict[str, int], value: object) -> float | None:
    size = parse_number(value, scales) / GIB
    return field_value("host_ram_gib", round(size, 3)) if size else None


def _read_card(config: Config) -> None:
    """Clusters name their cards as they like, so only a name that is a preset's counts."""
    for entry in config.all("sbatch.gpu", "container.node_card"):
        try:
            config.state(entry, "gpu", field_value("gpu", entry.value), Strength.WEAK)
        except InputError:
            if entry.plain[0] == "container":
                config.mark_unmodelled(
                    entry, "unknown_card", GAPS["unknown_card"]._replace(what=f"The card {quoted(entry.value)}")
                )


def _read_time_limit(config: Config) -> None:
    for entry in config.all("sbatch.time", "container.active_deadline_seconds"):
        config.state(entry, "time_limit_seconds", entry.value)


def _read_visible(config: Config) -> None:
    if entry := config.first("visible_gpus"):
        config.state(entry, "gpus_per_node", entry.read(processes), Strength.WEAK)
    if entry := config.first("sbatch.nodes"):
        config.state(entry, "nodes", entry.read(machines), Strength.WEAK)


LAUNCHER = Tool(
    "launcher",
    "the launcher",
    lambda config: False,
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
