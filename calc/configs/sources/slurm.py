"""What a job asks Slurm for, in `#SBATCH` lines and srun's flags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from calc.configs.config import plain_key

_DIRECTIVE = re.compile(r"^#SBATCH[ \t]+([^#\n]*)", re.MULTILINE)
_FLAG = re.compile(r"(?:^|\s)(?:--([\w-]+)[= ]+|-([NnGtC]) ?)([^\s-]\S*)")
_SHORT = {"N": "nodes", "n": "ntasks", "G": "gpus", "t": "time", "C": "constraint"}
_GPUS = re.compile(r"(?:([A-Za-z][\w.-]*):)?(\d{1,5})")


@dataclass(frozen=True)
class Request:
    nodes: int | None
    gpus_per_node: int | None
    tasks_per_node: int | None
    card: str | None
    memory: str | None
    seconds: int | None  # its time limit

    @property
    def variables(self) -> dict[str, int]:
        """Those that Slurm sets for the job."""
        nodes = self.nodes or (1 if self.gpus_per_node else None)
        values = {
            **dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), nodes),
            **dict.fromkeys(("SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"), self.gpus_per_node),
            "SLURM_NTASKS_PER_NODE": self.tasks_per_node,
            "SLURM_NTASKS": (nodes or 0) * (self.tasks_per_node or 1),
        }
        return {name: value for name, value in values.items() if value}


def _flags(words: Sequence[str]) -> dict[str, str]:
    found = _FLAG.findall(" ".join(words))
    return {_SHORT.get(short) or plain_key(name): value.strip("\"'") for name, short, value in found}


def _seconds(time: str) -> int:
    """sbatch(1): minutes, minutes:seconds or hours:minutes:seconds; after `days-`, the hours come first. 0 is none."""
    found = re.fullmatch(r"(?:(\d{1,5})-)?(\d{1,9}(?::\d{1,9}){0,2})", time, re.ASCII)
    if not found:
        return 0
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86_400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return ceil(seconds / 60) * 60  # Slurm rounds up to the minute


def request_of(script: str, srun_flags: Sequence[str] = ()) -> Request:
    job, step = _flags(_DIRECTIVE.findall(script)), _flags(srun_flags)
    flags = job | step
    limit = min(filter(None, (_seconds(asked.get("time", "")) for asked in (job, step))), default=None)

    def count(name: str) -> int | None:
        found = re.match(r"\d{1,5}", flags.get(name, ""))
        return int(found[0]) if found else None

    nodes = count("nodes")
    tasks = count("ntasks_per_node") or (count("ntasks") or 0) // (nodes or 1) or None
    gres = next((part[4:] for part in flags.get("gres", "").split(",") if part.startswith("gpu:")), "")
    # Each way to ask for GPUs, and what makes it a count for one node.
    ways = ((gres, 1.0), (flags.get("gpus_per_node"), 1), (flags.get("gpus"), 1 / (nodes or 1)))
    for asked, share in (*ways, (flags.get("gpus_per_task"), tasks or 1)):
        if found := _GPUS.fullmatch(asked or ""):
            card = found[1] or flags.get("constraint")
            return Request(nodes, round(int(found[2]) * share) or None, tasks, card, flags.get("mem"), limit)
    return Request(nodes, None, tasks, flags.get("constraint"), flags.get("mem"), limit)
