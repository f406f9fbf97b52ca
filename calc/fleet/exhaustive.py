"""Every order, way and set of nodes of a small problem, with each job as early as it can then be.

A service is billed from its start, so a schedule that holds one up may cost less. The solver leaves those savings out,
and only this search can say that there are none.
"""

from calc.fleet.board import Board
from calc.fleet.greedy import first_start
from calc.fleet.problem import Problem, Score, Slot, Slots

MOST_JOBS = 6
MOST_NODES = 10  # of one pool that could be of use, since every set of them is tried
MOST_WORK = 10_000  # in `Board.work`: about a tenth of a second


class _TooMuchWork(Exception):
    pass


def try_every_order(problem: Problem, slots: Slots) -> tuple[Slots, Score] | None:
    """The best schedule that starts no service later than `slots` does, and the lowest score of all schedules.

    None where there are too many to try.
    """
    if len(problem.jobs) > MOST_JOBS or any(pool.nodes > MOST_NODES for pool in problem.useful_pools):
        return None
    search = _Search(problem, slots)
    try:
        search.extend([None] * len(slots))
    except _TooMuchWork:
        return None
    return search.best, search.floor


class _Search:
    def __init__(self, problem: Problem, slots: Slots) -> None:
        self._problem, self._board = problem, Board(problem.pools)
        self._seen: set[tuple[Slot | None, ...]] = set()
        self.best = self._dated_by = slots
        self._best_score = self.floor = problem.score(slots)[: problem.decisive]

    def extend(self, slots: Slots) -> None:
        problem, board = self._problem, self._board
        state = tuple(slots)
        if state in self._seen:
            return
        self._seen.add(state)
        self._consider(slots)
        options = self._options(slots)
        if self._bound(slots, options) >= self._best_score:
            return
        for index, found in options.items():
            for slot in sorted(found, key=lambda slot: problem.jobs[index].price(slot.mode, slot.start)):
                board.book(slot)
                self.extend([*slots[:index], slot, *slots[index + 1 :]])
                board.release(slot)

    def _consider(self, slots: Slots) -> None:
        score = self._problem.score(slots)[: self._problem.decisive]
        self.floor = min(self.floor, score)
        if score[:-1] < self._best_score[:-1]:  # more is on time, whenever the services start
            self._dated_by = slots
        if score < self._best_score and not self._holds_up_a_service(slots):
            self.best, self._best_score = slots, score

    def _holds_up_a_service(self, slots: Slots) -> bool:
        pairs = ((slots[index], self._dated_by[index]) for index in self._problem.movable_services)
        return any(slot.start > before.start for slot, before in pairs if slot and before)

    def _options(self, slots: Slots) -> dict[int, list[Slot]]:
        """The slots of each job that waits for nothing more."""
        options: dict[int, list[Slot]] = {}
        for index, job in enumerate(self._problem.jobs):
            start = None if slots[index] else first_start(job, slots)
            if start is not None:
                options[index] = []
                for mode in self._problem.possible[index][1]:
                    options[index] += self._board.slots_on_any_nodes(job, mode, start)
                    if self._board.work > MOST_WORK:
                        raise _TooMuchWork
        return options

    def _bound(self, slots: Slots, options: dict[int, list[Slot]]) -> Score:
        """Placing more jobs takes room and gives none, so a job that has no slot now will never have one."""
        problem = self._problem
        left_out, cost = dict.fromkeys(problem.priorities, 0), problem.value("cost", slots)
        lost: set[int] = set()
        for index in problem.order:
            job = problem.jobs[index]
            if slots[index]:
                continue
            if not options.get(index, problem.possible[index][1]) or lost.intersection(job.after):
                lost.add(index)
                left_out[job.priority] += 1
            elif index in options and not job.until:
                cost += min(job.price(slot.mode, slot.start) for slot in options[index])
            else:
                cost += problem.least_costs[index]
        return (*left_out.values(), cost)
