"""Takes a few jobs out and puts them back in another order, keeping whatever is no worse.

A round costs a hundredth of a CP-SAT call, so the solver's work limit is left for what this can't find.
"""

from collections.abc import Callable
from random import Random

from calc.fleet.board import Board
from calc.fleet.greedy import (
    MOST_WORK,
    best_slot,
    cheapest,
    first_start,
    last_ready,
    leanest,
    polished,
    soonest,
)
from calc.fleet.problem import FOREVER, Problem, Slots

ROUNDS_PER_JOB, MOST_ROUNDS = 25, 3000


def reshuffled(problem: Problem, slots: Slots, on_progress: Callable[[float], None]) -> Slots:
    board, random, score = Board(problem.pools, slots), Random(0), problem.score(slots)
    decisive, starts = problem.decisive, problem.starts_in(slots)
    bound = problem.bound_from(starts)
    rounds = min(MOST_ROUNDS, ROUNDS_PER_JOB * len(slots))
    for done in range(rounds):
        if score[:decisive] == bound[:decisive] or board.work > MOST_WORK:
            break
        if done % 200 == 0:
            on_progress(done / rounds)
        free = neighbours(problem, slots, random, random.randint(2, 8))
        target = score[decisive - 1] - random.randint(0, 1) if problem.objective == "time" else FOREVER
        trial = _put_back(problem, board, slots, free, target, random)
        stranded = any(trial[later] for index in free if not trial[index] for later in problem.followers[index])
        new_score = None if stranded else problem.score(trial, starts)
        if new_score is not None and new_score <= score:
            slots, score = trial, new_score
            moved = problem.starts_in(slots)
            if moved != starts:
                starts, score, bound = moved, problem.score(slots), problem.bound_from(moved)
        else:
            _rebook(board, free, trial, slots)
        board.work += len(slots)  # what choosing and scoring cost
    return polished(problem, slots)


def _put_back(problem: Problem, board: Board, slots: Slots, free: list[int], target: int, random: Random) -> Slots:
    trial = list(slots)
    for index in free:
        trial[index] = None
    _rebook(board, free, slots, trial)
    waiting = (
        free[:1] + random.sample(free[1:], len(free) - 1) if random.random() < 0.5 else random.sample(free, len(free))
    )
    while waiting:
        index = next(index for index in waiting if not set(problem.jobs[index].after).intersection(waiting))
        waiting.remove(index)
        job = problem.jobs[index]
        start = first_start(job, trial)
        if start is not None:
            latest = last_ready(problem, index, trial)
            taste = random.choice((cheapest, cheapest, cheapest, leanest, soonest))
            slot = None if job.until or target >= latest else best_slot(board, job, start, target, taste)
            trial[index] = slot = slot or best_slot(board, job, start, latest, taste)
            if slot:
                board.book(slot)
    return trial


def _rebook(board: Board, indices: list[int], old: Slots, new: Slots) -> None:
    for slot in filter(None, (old[index] for index in indices)):
        board.release(slot)
    for slot in filter(None, (new[index] for index in indices)):
        board.book(slot)


def neighbours(problem: Problem, slots: Slots, random: Random, count: int) -> list[int]:
    """A job that could do better, the jobs that it depends on or holds up, and some that are in its way."""
    hopeful = [index for index, (_, modes) in enumerate(problem.possible) if modes]
    left_out = [index for index in hopeful if not slots[index]]
    placed = {index: slot for index, slot in enumerate(slots) if slot}
    if left_out and (not placed or random.random() < 0.5):
        focus = random.choice(left_out)
    elif problem.objective == "time":
        focus = max(placed, key=lambda index: placed[index].end if placed[index].mode.minutes else 0)
    else:
        excess = [1 + problem.excess_cost(index, slot) for index, slot in placed.items()]
        focus = random.choices(list(placed), excess)[0]
    job, (start, modes) = problem.jobs[focus], problem.possible[focus]
    pool = min(random.choices(modes, k=3), key=lambda mode: mode.cost if problem.objective == "cost" else 0).pool
    in_the_way = [
        index
        for index, slot in placed.items()
        if slot.mode.pool == pool and slot.start < (job.until or job.latest) and slot.end > start
    ]
    related = [*job.after, *problem.followers[focus]][: count // 2]
    others = [
        *random.sample(in_the_way, min(count, len(in_the_way))),
        *random.sample(hopeful, min(count, len(hopeful))),
    ]
    return list(dict.fromkeys([focus, *related, *others]))[:count]
