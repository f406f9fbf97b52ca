"""The scheduling problem in whole numbers: minutes from the plan's start, MiB, and small units of money."""

from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, NamedTuple, TypeVar

YEAR = 366 * 1440
FOREVER = 220 * YEAR  # past any date that a plan can reach
UNITS_PER_USD = 60 * 10**6  # so that a millionth of a dollar an hour is one unit a minute

Money = TypeVar("Money", int, float)
Score = tuple[int, ...]
Starts = dict[int, int]  # by service, the minute from which it is priced


def charge(rate: Money, owning: Money, start: int, end: int, plan_end: int) -> Money:
    """What holding GPUs adds to the bill, at `rate` and `owning` a minute. The search and the bill both use this.

    Up to the plan's end an owned node is paid for whether it is used or not, so only later minutes add its owning.
    """
    if end <= plan_end:
        return rate * (end - start)
    return rate * (end - start) + owning * (end - max(start, plan_end))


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
    rate: int  # the rent or the running cost of all its GPUs, for a minute
    owning: int
    is_rented: bool

    @property
    def tie_breaker(self) -> int:
        """Renting costs one unit more, so that an owned pool wins a tie."""
        return 1 if self.is_rented else 0

    @property
    def cost(self) -> int:
        """Ranks a job's modes where no date is known: a run within the plan, or one minute of a service."""
        return self.rate * (self.minutes or 1) + self.tie_breaker


class Job(NamedTuple):
    modes: tuple[Mode, ...]
    earliest: int
    latest: int  # a training job ends by then; a service starts by then
    until: int | None = None  # when a service gives its GPUs back
    priority: int = 0
    after: tuple[int, ...] = ()
    required: bool = False
    billed_until: int = 0  # of a service, which may keep its GPUs for longer
    plan_end: int = FOREVER

    def end(self, mode: Mode, start: int) -> int:
        return start + mode.minutes if self.until is None else self.until

    def billed_end(self, mode: Mode, start: int) -> int:
        return start + mode.minutes if self.until is None else self.billed_until

    def price(self, mode: Mode, start: int) -> int:
        return charge(mode.rate, mode.owning, start, self.billed_end(mode, start), self.plan_end) + mode.tie_breaker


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

    @property
    def decisive(self) -> int:
        """How many parts of a score a proof is about: the priorities and the objective."""
        return len(self.priorities) + 1

    def value(self, goal: str, slots: Slots, starts: Starts | None = None) -> int:
        if goal == "cost":
            priced_from = (starts or {}).get
            placed = enumerate(zip(self.jobs, slots, strict=True))
            return sum(job.price(slot.mode, priced_from(index, slot.start)) for index, (job, slot) in placed if slot)
        if goal == "finish":
            return max([self.last_finish, *(slot.end for slot in slots if slot and slot.mode.minutes)])
        return sum(weight * slot.ready for slot, weight in zip(slots, self.weights, strict=True) if slot)

    def score(self, slots: Slots, starts: Starts | None = None) -> Score:
        """Lower is better: the jobs left out at each priority, highest first, and then the goals.

        Without `starts` its cost is the schedule's own bill, less what owning the nodes costs until the plan's end.
        """
        left_out = dict.fromkeys(self.priorities, 0)
        for job, slot in zip(self.jobs, slots, strict=True):
            left_out[job.priority] += slot is None
        return (*left_out.values(), *(self.value(goal, slots, starts) for goal in self.goals))

    def better(self, slots: Slots, rival: Slots) -> Slots:
        """Each service is priced from the same start in both, so that putting one off is never a saving."""
        return rival if self.score(rival, self.starts_in(slots)) < self.score(slots) else slots

    @cached_property
    def movable_services(self) -> list[int]:
        """Those whose start, and so whose bill, depends on the schedule."""
        return [
            index
            for index, (job, (first, modes)) in enumerate(zip(self.jobs, self.possible, strict=True))
            if job.until and first < job.latest and any(mode.rate or mode.owning for mode in modes)
        ]

    def starts_in(self, slots: Slots) -> Starts:
        starts = {}
        for index in self.movable_services:
            slot = slots[index]
            starts[index] = slot.start if slot else self.possible[index][0]
        return starts

    @cached_property
    def last_starts(self) -> Starts:
        return {index: self.jobs[index].latest for index in self.movable_services}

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

    def _least_cost(self, index: int, start: int) -> int:
        return min((self.jobs[index].price(mode, start) for mode in self.possible[index][1]), default=0)

    @cached_property
    def least_costs(self) -> list[int]:
        """A job costs least from its first start, and a service from its last."""
        return [self._least_cost(i, self.last_starts.get(i, first)) for i, (first, _) in enumerate(self.possible)]

    def excess_cost(self, index: int, slot: Slot) -> int:
        """What a cheaper slot could save."""
        job = self.jobs[index]
        least = self._least_cost(index, slot.start) if job.until else self.least_costs[index]
        return job.price(slot.mode, slot.start) - least

    @cached_property
    def bound(self) -> Score:
        """A score that no schedule beats in any part: each job as if it had the fleet to itself."""
        fastest = ((start, min(modes, key=lambda m: m.minutes, default=None)) for start, modes in self.possible)
        score = self.score([mode and Slot(mode, start, start + mode.minutes, ()) for start, mode in fastest])
        return self._with_cost(score, sum(self.least_costs))

    def bound_from(self, starts: Starts) -> Score:
        """For services that are priced from `starts`."""
        more = sum(self._least_cost(index, start) - self.least_costs[index] for index, start in starts.items())
        return self._with_cost(self.bound, sum(self.least_costs) + more)

    def _with_cost(self, score: Score, cost: int) -> Score:
        place = len(self.priorities) + self.goals.index("cost")
        return (*score[:place], cost, *score[place + 1 :])

    def meets_bound(self, slots: Slots) -> bool:
        """In priorities and in the objective, for the starts that it gives its services."""
        return self.score(slots)[: self.decisive] == self.bound_from(self.starts_in(slots))[: self.decisive]
