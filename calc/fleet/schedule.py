"""What `calc.plan` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from calc.fleet.currency import Currency
from calc.fleet.format import Plan, Pool
from calc.results.records import Record, Verdict, plain
from calc.scenario import Scenario

Progress = Callable[[float, str], None]  # the share that is done, and what is going on


def no_progress(done: float, what: str) -> None:
    pass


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
    verdict: Verdict | None  # a booking has none, and no scenario
    rough: bool
    scenario: Scenario | None
    _open_ended: bool = field(default=False, repr=False)
    _savings: dict[str, Any] = field(default_factory=dict, repr=False, hash=False)  # the advisor's, that it needs
    _estimated: Scenario | None = field(default=None, repr=False, compare=False)  # before its defaults were filled in

    @property
    def is_service(self) -> bool:
        return self.scenario is not None and self.scenario.kind == "inference"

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
    addition: Addition | None  # the smallest that was found to place this one
    remedy: str


@dataclass(frozen=True)
class PoolUse(Record):
    """A pool from the plan's start to its end, and past that the GPUs that are still at work."""

    pool: str
    gpu_hours: float
    utilisation: float | None  # of a cloud pool's limit; none without nodes
    usd: float  # with `idle_usd`
    idle_usd: float
    rent_usd_per_gpu_hour: float | None  # for a pool with a purchase price: what its GPU could be rented for
    break_even_utilisation: float | None  # none where running alone costs as much as renting


@dataclass(frozen=True)
class Mix(Record):
    """How many nodes to own in each pool that has a purchase price, and what is then rented."""

    headline: str
    owned_nodes: dict[str, int]
    rented_nodes: dict[str, int]  # that are used, by cloud pool
    usd: float
    saving_usd: float  # below 0 where it costs more to meet more deadlines
    missed: tuple[str, ...]  # the workloads that are not on time even so
    proven_cheapest: bool
    _schedule: "Schedule" = field(repr=False, compare=False)

    @property
    def plan(self) -> Plan:
        """With this mix as its fleet."""
        return self._schedule._plan


class Fewest(NamedTuple):
    offloads: bool
    gpus: int


@dataclass(frozen=True)
class Schedule(Record):
    headline: str
    placements: tuple[Placement, ...]
    unplaced: tuple[Unplaced, ...]
    additions: tuple[Addition, ...]  # together they place every workload that has an addition
    proven_best: bool
    finish: str | None  # of the last job
    usd: float  # the teams' and `idle_usd`
    cloud_usd: float
    idle_usd: float
    usd_by_team: dict[str, float]
    gpu_hours_by_team: dict[str, float]
    pools: tuple[PoolUse, ...]
    currency: Currency  # of the sentences; every number is in dollars
    notes: tuple[str, ...]
    _plan: Plan = field(repr=False, compare=False)
    _fits: dict[str, dict[str, Fewest | None]] = field(repr=False)  # by workload, and by each pool that it allows
    _warnings: tuple[str, ...] = field(repr=False, compare=False)  # the notes that belong beside the headline
    _proven_for_its_starts: bool = field(repr=False, compare=False)  # those of its services
    _lasting: bool = field(repr=False, compare=False)  # false where the solver failed, and another try may do better
    _mixes: list[Mix | None] = field(default_factory=list, repr=False, compare=False)  # the one, once it is found

    @property
    def mix(self) -> Mix | None:
        """The cheapest mix of owned and rented nodes, searched for when first read. None without a purchase price."""
        return self._mix(no_progress)

    def _mix(self, on_progress: Progress) -> Mix | None:
        from calc.fleet.mix import cheapest_mix  # which makes schedules

        if not self._mixes:
            self._mixes.append(cheapest_mix(self, on_progress))
        return self._mixes[0]

    @property
    def _missed(self) -> tuple[str, ...]:
        late = (placement.workload for placement in self.placements if placement.late)
        return (*late, *(entry.workload for entry in self.unplaced))

    def _nodes_used(self, pool: Pool) -> int:
        return len({node for item in self.placements if item.pool == pool.name for node in item.node_numbers})

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"mix": plain(self.mix)}

    def _repr_html_(self) -> str:
        from calc.fleet.in_notebook import as_html  # which imports this module

        return as_html(self)
