"""A first schedule, one job at a time. CP-SAT starts from it, and it stands in when CP-SAT can't run."""

from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heappush
from itertools import product
from typing import Any

from calc.fleet.board import Board
from calc.fleet.problem import FOREVER, Job, Mode, Problem, Slot, Slots

Taste = Callable[[Mode], float]  # lower is preferred; among equals, the one that is ready first
MOST_WORK = 1_500_000  # in `Board.work`; no further pass starts after it
_WORK_PER_JOB = 20  # what sorting and scoring cost, in those units
_HALVINGS = 6


def cheapest(mode: Mode) -> float:
    return mode.cost


def leanest(mode: Mode) -> float:
    return mode.nodes * mode.gpus * (mode.minutes or 1)


def soonest(mode: Mode) -> float:
    return 0 if mode.minutes else leanest(mode)


def best_slot(board: Board, job: Job, start: int, latest: int, taste: Taste) -> Slot | None:
    best = None
    for mode in sorted(job.modes, key=lambda mode: (taste(mode), mode.minutes, mode.cost)):
        if best and taste(mode) > taste(best.mode):
            break
        best = board.first_slot(job, mode, start, best.ready - 1 if best else latest) or best
    if best and taste is cheapest and best.mode.owning and job.billed_end(best.mode, best.start) > job.plan_end:
        return _cheapest_past_the_end(board, job, start, latest)
    return best


def _cheapest_past_the_end(board: Board, job: Job, start: int, latest: int) -> Slot:
    """Past the plan's end an owned GPU costs more, so each mode is priced where it would run."""
    slots = filter(None, (board.first_slot(job, mode, start, latest) for mode in job.modes))
    return min(slots, key=lambda slot: (job.price(slot.mode, start if job.until else slot.start), slot.ready))


def first_start(job: Job, slots: Slots) -> int | None:
    """None while something that it waits for has no slot."""
    earlier = [slots[index] for index in job.after]
    return max([job.earliest, *(slot.end for slot in earlier if slot)]) if all(earlier) else None


def last_ready(problem: Problem, index: int, slots: Slots) -> int:
    """By its own date, and before its followers start."""
    later = (slots[follower] for follower in problem.followers[index])
    return min([problem.jobs[index].latest, *(slot.start for slot in later if slot)])


def first_schedule(problem: Problem) -> Slots:
    """The best of several passes, which differ in the order of the jobs and in the modes that they prefer."""
    passes = _Passes(problem)
    for by_priority, taste in product((True, False), (cheapest, leanest, soonest)):
        if not passes.best or not problem.meets_bound(passes.best):
            passes.run(by_priority, taste, FOREVER)
    if problem.objective == "time":
        low = problem.bound[len(problem.priorities)]
        for _ in range(_HALVINGS):
            target = (low + problem.value("finish", passes.best)) // 2
            for taste in (leanest, cheapest):
                passes.run(False, taste, target)
            low = target if problem.value("finish", passes.best) > target else low
    return polished(problem, passes.best)


def complete_schedule(problem: Problem) -> tuple[Slots | None, int]:
    """One in which every job that has a mode is placed, if a pass finds one; and the work that it took."""
    passes = _Passes(problem)
    for by_priority, taste in product((False, True), (leanest, cheapest, soonest)):
        passes.run(by_priority, taste, FOREVER)
        if all(slot for job, slot in zip(problem.jobs, passes.best, strict=True) if job.modes):
            return passes.best, passes.work
    return None, passes.work


class _Passes:
    def __init__(self, problem: Problem) -> None:
        self._problem, self.work = problem, 0
        self.best: Slots = []

    def run(self, by_priority: bool, taste: Taste, target: int) -> None:
        if self.work > MOST_WORK:
            return
        problem, board = self._problem, Board(self._problem.pools)
        due, priority, length = self._urgency(target)

        def rank(index: int) -> tuple[int, ...]:
            holds_gpus = problem.jobs[index].until is not None
            urgency = priority[index] if by_priority else 0
            return -urgency, not holds_gpus, due[index], -length[index], index

        slots: Slots = [None] * len(problem.jobs)
        for index in in_order(problem, rank):
            job = problem.jobs[index]
            start = first_start(job, slots)
            if start is not None:
                slot = best_slot(board, job, start, due[index], taste)
                slots[index] = slot = slot or best_slot(board, job, start, job.latest, soonest)
                if slot:
                    board.book(slot)
        self.work += board.work + _WORK_PER_JOB * len(slots)
        self.best = problem.better(self.best, slots) if self.best else slots

    def _urgency(self, target: int) -> tuple[list[int], list[int], list[int]]:
        """Each job's date, priority and size, with what its followers pass back to it."""
        problem = self._problem
        due = [job.latest if job.until else min(job.latest, target) for job in problem.jobs]
        priority = [job.priority for job in problem.jobs]
        length = [int(min(map(leanest, job.modes), default=0)) for job in problem.jobs]
        for index in reversed(problem.order):
            if modes := problem.possible[index][1]:
                for earlier in problem.jobs[index].after:
                    due[earlier] = min(due[earlier], due[index] - min(mode.minutes for mode in modes))
                    priority[earlier] = max(priority[earlier], priority[index])
        return due, priority, length


def in_order(problem: Problem, rank: Callable[[int], Any]) -> Iterable[int]:
    waits = [len(job.after) for job in problem.jobs]
    ready = [(rank(index), index) for index, count in enumerate(waits) if not count]
    heapify(ready)
    while ready:
        _, index = heappop(ready)
        yield index
        for follower in problem.followers[index]:
            waits[follower] -= 1
            if not waits[follower]:
                heappush(ready, (rank(follower), follower))


def polished(problem: Problem, slots: Slots) -> Slots:
    """Moves one job at a time to a cheaper or earlier slot, and adds those that have room. Nothing waits in vain."""
    slots, board = list(slots), Board(problem.pools, slots)
    for _ in range(3):
        before = list(slots)
        finish = problem.value("finish", slots) if problem.objective == "time" else FOREVER
        for index in in_order(problem, lambda index: _turn(problem, slots, index)):
            job, old = problem.jobs[index], slots[index]
            start = first_start(job, slots)
            if start is None or board.work > MOST_WORK:
                continue
            latest = last_ready(problem, index, slots)
            if old:
                board.release(old)
                latest = latest if job.until else min(latest, finish)
            slots[index] = slot = best_slot(board, job, start, latest, cheapest)
            if slot:
                board.book(slot)
        if slots == before:
            break
    return slots


def _turn(problem: Problem, slots: Slots, index: int) -> tuple[int, int]:
    slot = slots[index]
    return (0, slot.start) if slot else (1, -problem.jobs[index].priority)
