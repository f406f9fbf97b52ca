"""Improves the first schedule with CP-SAT: the whole problem where it is small, and part by part where it is not."""

import atexit
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from random import Random

from calc.errors import InputError
from calc.fleet.exhaustive import try_every_order
from calc.fleet.greedy import first_schedule, last_ready, polished
from calc.fleet.problem import Problem, Score, Slot, Slots, Starts
from calc.fleet.shuffling import neighbours, reshuffled
from calc.store import MemoryCache, digest
from calc.worker.process import Worker

SOLVERS = 2
SOLVER_SECONDS, SOLVER_MIB = 20, 400  # for one call, which takes under a second
WHOLE_JOBS, WHOLE_PAIRS = 25, 600  # pairs of a job and a node
WHOLE_WORK, PART_WORK = 0.1, 0.01
PART_JOBS, PART_POOLS, PART_NODES = 8, 4, 6
PARTS_WORK = 1600  # parts times jobs. At 200 jobs, 16 more parts gained under 0.5%.
_REPRICINGS = 2

_solutions: MemoryCache["Solution"] = MemoryCache(64)


@dataclass(frozen=True)
class Solution:
    slots: Slots
    floor: Score  # in priorities and in the objective; no schedule beats it
    proven: bool  # it reaches the floor
    proven_for_its_starts: bool  # only a schedule that starts some service later could beat it
    solver_failed: bool = False


class _Solvers:
    """A few capped processes, so that one that hangs holds up no other request. The next starts only when needed."""

    def __init__(self) -> None:
        self.workers = [Worker(SOLVER_SECONDS, SOLVER_MIB, "calc.fleet.cpsat") for _ in range(SOLVERS)]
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
    slots = reshuffled(problem, first_schedule(problem), lambda done: on_progress(done / 2))
    proven_from = None
    try:
        if not _is_small(problem):
            slots = _improved_part_by_part(problem, slots, on_progress)
        elif problem.score(slots) != problem.bound_from(problem.starts_in(slots)):
            slots, proven_from = _improved_whole(problem, slots)
    except InputError:
        return replace(_judged(problem, slots, None), solver_failed=True)
    return _solutions.put(key, _judged(problem, slots, proven_from))


def _judged(problem: Problem, slots: Slots, proven_from: Starts | None) -> Solution:
    """`proven_from` has the services' starts at whose prices the solver proved it best. A proof is of the real bill."""
    starts, decisive = problem.starts_in(slots), problem.decisive
    is_by_cost = problem.objective == "cost"
    is_best = problem.meets_bound(slots) or proven_from == starts or (proven_from is not None and not is_by_cost)
    floor = problem.bound[:decisive]
    if is_best and (starts == problem.last_starts or not is_by_cost):
        floor = problem.score(slots)[:decisive]
    elif is_by_cost and starts:
        tried = try_every_order(problem, slots)
        if tried:
            found, floor = tried
            slots = slots if found is slots else polished(problem, found)
            is_best = problem.starts_in(slots) == problem.starts_in(found)
    all_run = all(slots[index] for index in problem.movable_services)
    return Solution(slots, floor, problem.score(slots)[:decisive] == floor, is_best and all_run)


def _is_small(problem: Problem) -> bool:
    if len(problem.jobs) > WHOLE_JOBS:
        return False
    pools = problem.useful_pools
    return sum(pools[pool].nodes for _, modes in problem.possible for pool in {m.pool for m in modes}) <= WHOLE_PAIRS


def _improved_whole(problem: Problem, slots: Slots) -> tuple[Slots, Starts | None]:
    """Also gives the starts for which it is proven best. Where the solver moves a service, its prices have changed."""
    whole = Problem(problem.useful_pools, problem.jobs, problem.objective)
    for _ in range(_REPRICINGS):
        starts = problem.starts_in(slots)
        found, proven = solvers().improve(whole, slots, WHOLE_WORK)
        slots = polished(problem, found)
        if (
            not proven
            or problem.objective != "cost"
            or problem.starts_in(slots) == starts
            or problem.meets_bound(slots)
        ):
            break
    return slots, starts if proven else None


def _improved_part_by_part(problem: Problem, slots: Slots, on_progress: Callable[[float], None]) -> Slots:
    random, rounds = Random(0), min(PARTS_WORK // len(problem.jobs), len(problem.jobs) // 4)
    for done in range(rounds):
        on_progress((1 + done / rounds) / 2)
        if problem.meets_bound(slots):
            break
        slots = _improved_in_part(problem, slots, random)
    return polished(problem, slots)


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
    return problem.better(slots, fixed)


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
