"""The scheduling problem in whole numbers: minutes from the plan's start, MiB, and small units of money."""

from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

YEAR = 366 * 1440
FOREVER = 220 * YEAR  # past any date that a plan can reach


class Capacity(NamedTuple):
    nodes: int
    gpus: int  # on each node
    ram: int


class Mode(NamedTuple):
    """One way to run a job: part of one node, or whole nodes."""

    pool: int
    nodes: int
    gpus: int  # on each node
    ram: int
    minutes: int  # 0 for a service
    cost: int


class Job(NamedTuple):
    modes: tuple[Mode, ...]
    earliest: int
    latest: int  # a training job ends by then; a service starts by then
    until: int | None = None  # when a service gives its GPUs back
    priority: int = 0
    after: tuple[int, ...] = ()
    required: bool = False

    def end(self, mode: Mode, start: int) -> int:
        return start + mode.minutes if self.until is None else self.until


class Slot(NamedTuple):
    mode: Mode
    start: int
    end: int
    nodes: tuple[int, ...]

    @property
    def ready(self) -> int:
        """When its owner has what they asked for: a training job's end, a service's start."""
        return self.start + self.mode.minutes

    @classmethod
    def from_json(cls, data: list[Any]) -> "Slot":
        return cls(Mode(*data[0]), data[1], data[2], tuple(data[3]))


Slots = list[Slot | None]  # by job


@dataclass(frozen=True)
class Problem:
    pools: tuple[Capacity, ...]
    jobs: tuple[Job, ...]
    objective: str = "cost"
    taken: tuple[Slot, ...] = ()  # by jobs outside a part of a larger problem
    last_finish: int = 0  # of those

    def to_json(self) -> list[Any]:
        return [self.pools, self.jobs, self.objective, self.taken, self.last_finish]

    @classmethod
    def from_json(cls, data: list[Any]) -> "Problem":
        pools, jobs, objective, taken, last_finish = data
        read = (Job(*job)._replace(modes=tuple(Mode(*mode) for mode in job[0]), after=tuple(job[5])) for job in jobs)
        slots = tuple(map(Slot.from_json, taken))
        return cls(tuple(Capacity(*pool) for pool in pools), tuple(read), objective, slots, last_finish)

    @cached_property
    def order(self) -> list[int]:
        """Every job after those it waits for."""
        return list(TopologicalSorter({index: job.after for index, job in enumerate(self.jobs)}).static_order())

    @cached_property
    def followers(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.jobs]
        for index, job in enumerate(self.jobs):
            for earlier in job.after:
                found[earlier].append(index)
        return found

    @cached_property
    def priorities(self) -> list[int]:
        return sorted({job.priority for job in self.jobs}, reverse=True)

    @cached_property
    def weights(self) -> list[int]:
        """Where all else is equal, higher priorities are ready sooner."""
        rank = {priority: 1 + min(rank, 20) for rank, priority in enumerate(reversed(self.priorities))}
        return [rank[job.priority] for job in self.jobs]

    @property
    def goals(self) -> tuple[str, ...]:
        """After priorities: the objective, then what breaks its ties."""
        return ("cost", "waiting") if self.objective == "cost" else ("finish", "cost", "waiting")

    def value(self, goal: str, slots: Slots) -> int:
        if goal == "cost":
            return sum(slot.mode.cost for slot in slots if slot)
        if goal == "finish":
            return max([self.last_finish, *(slot.end for slot in slots if slot and slot.mode.minutes)])
        return sum(weight * slot.ready for slot, weight in zip(slots, self.weights, strict=True) if slot)

    def score(self, slots: Slots) -> tuple[int, ...]:
        """Lower is better: the jobs left out at each priority, highest first, and then the goals."""
        left_out = dict.fromkeys(self.priorities, 0)
        for job, slot in zip(self.jobs, slots, strict=True):
            left_out[job.priority] += slot is None
        return (*left_out.values(), *(self.value(goal, slots) for goal in self.goals))

    @cached_property
    def possible(self) -> list[tuple[int, list[Mode]]]:
        """For each job, its first start and the modes that could be on time, if it had the fleet to itself."""
        found: list[tuple[int, list[Mode]]] = [(0, [])] * len(self.jobs)
        ends = [2 * FOREVER] * len(self.jobs)
        for index in self.order:
            job = self.jobs[index]
            start = max([job.earliest, *(ends[earlier] for earlier in job.after)])
            modes = [m for m in job.modes if start + m.minutes <= job.latest and m.nodes <= self.pools[m.pool].nodes]
            found[index] = start, modes
            ends[index] = min((job.end(mode, start) for mode in modes), default=2 * FOREVER)
        return found

    @cached_property
    def dates_allow(self) -> list[bool]:
        """For each job, whether it could be on time if jobs took no time. If not, no GPUs would help."""
        allowed, ends = [False] * len(self.jobs), [0] * len(self.jobs)
        for index in self.order:
            job = self.jobs[index]
            start = max([job.earliest, *(ends[earlier] for earlier in job.after)])
            allowed[index] = start <= job.latest and all(allowed[earlier] for earlier in job.after)
            ends[index] = job.until or start
        return allowed

    @cached_property
    def useful_pools(self) -> tuple[Capacity, ...]:
        """Without the nodes that would stand empty even if every job ran at once."""
        most = [0] * len(self.pools)
        for _, modes in self.possible:
            for pool in {mode.pool for mode in modes}:
                most[pool] += max(mode.nodes for mode in modes if mode.pool == pool)
        return tuple(pool._replace(nodes=min(pool.nodes, nodes)) for pool, nodes in zip(self.pools, most, strict=True))

    @cached_property
    def least_costs(self) -> list[int]:
        return [min((mode.cost for mode in modes), default=0) for _, modes in self.possible]

    @cached_property
    def bound(self) -> tuple[int, ...]:
        """A score that no schedule beats in any part: each job as if it had the fleet to itself."""

        def alone(key: str) -> tuple[int, ...]:
            chosen = (
                (start, min(modes, key=lambda m: getattr(m, key), default=None)) for start, modes in self.possible
            )
            return self.score([mode and Slot(mode, start, start + mode.minutes, ()) for start, mode in chosen])

        return tuple(map(min, alone("cost"), alone("minutes")))

    def meets_bound(self, slots: Slots) -> bool:
        """In priorities and in the objective."""
        decisive = len(self.priorities) + 1
        return self.score(slots)[:decisive] == self.bound[:decisive]
