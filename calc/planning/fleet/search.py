"""Improves the first schedule with CP-SAT: the whole problem where it is small, and part by part where it is not."""

import atexit
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from random import Random

from calc.errors import InputError
from calc.planning.fleet.greedy import first_schedule, last_ready, polished
from calc.planning.fleet.problem import Problem, Slot, Slots
from calc.planning.fleet.shuffling import neighbours, reshuffled
from calc.store import MemoryCache, digest
from calc.worker import Worker

SOLVERS = 2
SOLVER_SECONDS, SOLVER_MIB = 20, 400  # for one call, which takes under a second
WHOLE_JOBS, WHOLE_PAIRS = 25, 600  # pairs of a job and a node
WHOLE_WORK, PART_WORK = 0.1, 0.01
PART_JOBS, PART_POOLS, PART_NODES = 8, 4, 6
PARTS_WORK = 1600  # parts times jobs. At 200 jobs, 16 more parts gained under 0.5%.

_solutions: MemoryCache["Solution"] = MemoryCache(64)


@dataclass(frozen=True)
class Solution:
    slots: Slots
    proven: bool
    solver_failed: bool = False


class _Solvers:
    """A few capped processes, so that one that hangs holds up no other request. The next starts only when needed."""

    def __init__(self) -> None:
        self.workers = [Worker(SOLVER_SECONDS, SOLVER_MIB, "calc.planning.fleet.cpsat") for _ in range(SOLVERS)]
        self._calls = [0] * SOLVERS
        self._lock = threading.Lock()
        for worker in self.workers:
            atexit.register(worker.stop)

    def improve(self, problem: Problem, slots: Slots, work: float) -> tuple[Slots, bool]:
        with self._lock:
            chosen = self._calls.index(min(self._calls))
            self._calls[chosen] += 1
        try:
            found, proven = self.workers[chosen].run("improve", problem=problem.to_json(), slots=slots, work=work)
        finally:
            with self._lock:
                self._calls[chosen] -= 1
        return [slot and Slot.from_json(slot) for slot in found], proven


@cache
def solvers() -> _Solvers:
    return _Solvers()


@cache
def start_solver() -> None:
    """Importing OR-Tools takes most of a second, which can pass while the workloads are sized."""

    def start() -> None:
        with suppress(InputError):
            worker.run("improve", problem=Problem((), ()).to_json(), slots=[], work=0)

    worker = solvers().workers[0]
    threading.Thread(target=start, daemon=True).start()


def solve(problem: Problem, on_progress: Callable[[float], None] = lambda done: None) -> Solution:
    key = digest(problem.to_json())
    if known := _solutions.get(key):
        return known
    slots, proven = reshuffled(problem, first_schedule(problem), lambda done: on_progress(done / 2)), False
    try:
        if problem.score(slots) == problem.bound:
            proven = True
        elif _is_small(problem):
            slots, proven = _improved_whole(problem, slots)
        else:
            random, rounds = Random(0), min(PARTS_WORK // len(problem.jobs), len(problem.jobs) // 4)
            for done in range(rounds):
                on_progress((1 + done / rounds) / 2)
                if problem.meets_bound(slots):
                    break
                slots = _improved_in_part(problem, slots, random)
    except InputError:
        return Solution(slots, problem.meets_bound(slots), solver_failed=True)
    slots = polished(problem, slots)
    return _solutions.put(key, Solution(slots, proven or problem.meets_bound(slots)))


def _is_small(problem: Problem) -> bool:
    if len(problem.jobs) > WHOLE_JOBS:
        return False
    pools = problem.useful_pools
    return sum(pools[pool].nodes for _, modes in problem.possible for pool in {m.pool for m in modes}) <= WHOLE_PAIRS


def _improved_whole(problem: Problem, slots: Slots) -> tuple[Slots, bool]:
    return solvers().improve(Problem(problem.useful_pools, problem.jobs, problem.objective), slots, WHOLE_WORK)


def _improved_in_part(problem: Problem, slots: Slots, random: Random) -> Slots:
    free = neighbours(problem, slots, random, PART_JOBS)
    nodes = _some_nodes(problem, slots, free, random)
    numbers = [{node: number for number, node in enumerate(chosen)} for chosen in nodes]

    def inside(slot: Slot) -> Slot:
        known = numbers[slot.mode.pool]
        return slot._replace(nodes=tuple(known[node] for node in slot.nodes if node in known))

    fixed: Slots = [None if index in free else slot for index, slot in enumerate(slots)]
    jobs = []
    for index in free:
        job = problem.jobs[index]
        outside = [fixed[earlier] for earlier in job.after if earlier not in free]
        jobs.append(
            job._replace(
                modes=job.modes if all(outside) else (),
                earliest=max([job.earliest, *(slot.end for slot in outside if slot)]),
                latest=last_ready(problem, index, fixed),
                after=tuple(free.index(earlier) for earlier in job.after if earlier in free),
                required=any(fixed[follower] for follower in problem.followers[index]),
            )
        )
    pools = tuple(pool._replace(nodes=len(chosen)) for pool, chosen in zip(problem.pools, nodes, strict=True))
    taken = tuple(slot for slot in map(inside, filter(None, fixed)) if slot.nodes)
    part = Problem(pools, tuple(jobs), problem.objective, taken, problem.value("finish", fixed))
    found, _ = solvers().improve(part, [slot and inside(slot) for slot in (slots[i] for i in free)], PART_WORK)
    for index, slot in zip(free, found, strict=True):
        fixed[index] = slot and slot._replace(nodes=tuple(nodes[slot.mode.pool][node] for node in slot.nodes))
    return min(slots, fixed, key=problem.score)


def _some_nodes(problem: Problem, slots: Slots, free: list[int], random: Random) -> list[list[int]]:
    """By pool: the nodes that the free jobs hold now, and a few more."""
    held: list[set[int]] = [set() for _ in problem.pools]
    for slot in filter(None, (slots[index] for index in free)):
        held[slot.mode.pool].update(slot.nodes)
    wanted = sorted({mode.pool for index in free for mode in problem.possible[index][1]})
    for pool in random.sample(wanted, min(PART_POOLS, len(wanted))):
        count = problem.pools[pool].nodes
        held[pool].update(random.sample(range(count), min(count, PART_NODES)))
    return [sorted(nodes) for nodes in held]
