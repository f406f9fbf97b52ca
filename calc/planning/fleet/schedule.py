"""What `calc.plan` returns."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from calc.planning.fleet.format import Plan
from calc.results import Record, Verdict
from calc.scenario import Scenario


@dataclass(frozen=True)
class Placement(Record):
    workload: str
    team: str
    pool: str
    gpus: int  # held and billed
    node_numbers: tuple[int, ...]  # from 1, within the pool
    host_ram_bytes: int  # held on each of those
    start: str
    end: str
    late: bool
    gpu_hours: float
    usd: float
    verdict: Verdict
    rough: bool
    scenario: Scenario
    _open_ended: bool = field(default=False, repr=False)
    _notes: tuple[str, ...] = field(default=(), repr=False)

    @property
    def span(self) -> tuple[datetime, datetime]:
        return datetime.fromisoformat(self.start), datetime.fromisoformat(self.end)


@dataclass(frozen=True)
class Addition(Record):
    """More nodes for a pool of the fleet, or a new pool under a name that the fleet doesn't have."""

    pool: str
    gpu: str | dict[str, Any]
    nodes: int
    gpus_per_node: int


@dataclass(frozen=True)
class Unplaced(Record):
    workload: str
    team: str
    reason: str
    addition: Addition | None  # the smallest that would place this one
    remedy: str


class Fit(NamedTuple):
    offloads: bool
    gpus: int


@dataclass(frozen=True)
class Schedule(Record):
    headline: str
    placements: tuple[Placement, ...]
    unplaced: tuple[Unplaced, ...]
    additions: tuple[Addition, ...]  # together they place every workload that has an addition
    proven_best: bool
    finish: str | None  # of the last training job
    usd: float
    cloud_usd: float
    usd_by_team: dict[str, float]
    gpu_hours_by_team: dict[str, float]
    notes: tuple[str, ...]
    _plan: Plan = field(repr=False, compare=False)
    _fits: dict[str, dict[str, Fit | None]] = field(repr=False)  # by workload, and by each pool that it allows
    _warnings: tuple[str, ...] = field(repr=False, compare=False)  # the notes that belong beside the headline
    _lasting: bool = field(repr=False, compare=False)  # false where the solver failed, and another try may do better
