"""How many nodes to own: the search, in the problem's whole numbers.

A candidate is a count of nodes for each pool that is for sale. It costs what owning them does, plus its schedule.
Greedy schedules lead to a good candidate and rank its rivals, and the solver takes the best few. The answer is proven
when no candidate is left whose lower bound is better.
"""

from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import permutations
from typing import NamedTuple

from calc.fleet.greedy import first_schedule
from calc.fleet.problem import Problem, Score, Slots
from calc.fleet.search import solve

Counts = tuple[int, ...]

# Work limits. Each is shared out by the number of jobs, since a schedule takes longer with more.
BOUNDS_WORK, GREEDY_WORK, SOLVER_WORK = 20_000, 1000, 600
_FEWEST_GREEDY = 12


class Offer(NamedTuple):
    pool: int
    node_cost: float  # of owning one node until the plan's end


class Purchase(NamedTuple):
    score: Score
    counts: Counts
    slots: Slots


class Buyer:
    """`largest` has as many nodes in each pool that is for sale as could be of use.

    The `adjustable` jobs are those that the planner would try other settings for, on a fleet too small for them.
    """

    def __init__(
        self, largest: Problem, offers: Sequence[Offer], adjustable: Sequence[int], on_progress: Callable[[float], None]
    ) -> None:
        self._largest, self._offers, self._on_progress = largest, offers, on_progress
        self._adjustable = [index for index in adjustable if largest.possible[index][1]]
        self._unsized: set[Counts] = set()  # the candidates on which some job would get other settings
        self._most = tuple(largest.pools[offer.pool].nodes for offer in offers)
        self._decisive, jobs = len(largest.priorities) + 1, max(1, len(largest.jobs))
        self._most_bounds = BOUNDS_WORK // (jobs * len(offers))
        self._most_greedy = max(_FEWEST_GREEDY, GREEDY_WORK // jobs)
        self._most_solves = max(1, SOLVER_WORK // jobs**2)
        self._tried: dict[Counts, Purchase] = {}
        self._floors: dict[Counts, Score] = {}  # that no schedule beats, without the owning

    @property
    def best(self) -> Purchase:
        return min(self._tried.values(), key=lambda purchase: (purchase.score, sum(purchase.counts)))

    def search(self, now: Counts) -> list[Counts] | None:
        """Gives every candidate that could beat `best`, or None where there are too many to list."""
        self._try(tuple(map(min, now, self._most)))
        self._try((0,) * len(now))
        self._try(self._nodes_used(first_schedule(self._largest)))
        self._descend()
        rivals, are_all = self._rivals()
        for counts in rivals:
            if self._is_open(counts):
                self._try(counts)
        ranked = sorted(self._tried.values(), key=lambda purchase: purchase.score)
        solves = 0
        for purchase in ranked:
            if solves < self._most_solves and self._is_open(purchase.counts):
                self._on_progress(0.5 + 0.5 * solves / self._most_solves)
                self._solve(purchase.counts)
                solves += 1
        return [*rivals, *self._unsized] if are_all else None

    def may_beat(self, counts: Counts, score: Score) -> bool:
        """No schedule is better than the best one on more nodes."""
        larger = (other for other in self._tried if other in self._floors and all(map(int.__ge__, other, counts)))
        floor = max([self._floor(counts), *(self._floors[other] for other in larger if other not in self._unsized)])
        if counts in self._unsized:  # what other settings would cost is not known
            floor = (*self._floor(self._most)[:-1], 0)
        return self._with_owning(floor, counts) < score

    def _problem(self, counts: Counts) -> Problem:
        pools = list(self._largest.pools)
        for offer, nodes in zip(self._offers, counts, strict=True):
            pools[offer.pool] = pools[offer.pool]._replace(nodes=nodes)
        jobs = (
            job._replace(modes=tuple(mode for mode in job.modes if mode.nodes <= pools[mode.pool].nodes))
            for job in self._largest.jobs
        )
        return Problem(tuple(pools), tuple(jobs))

    def _with_owning(self, score: Score, counts: Counts) -> Score:
        owning = sum(offer.node_cost * nodes for offer, nodes in zip(self._offers, counts, strict=True))
        return (*score[:-1], score[-1] + round(owning))

    def _keep(self, counts: Counts, problem: Problem, slots: Slots) -> None:
        score = self._with_owning(problem.score(slots)[: self._decisive], counts)
        if counts not in self._tried or score < self._tried[counts].score:
            self._tried[counts] = Purchase(score, counts, slots)

    def _try(self, counts: Counts) -> None:
        if counts not in self._tried and len(self._tried) < self._most_greedy:
            self._on_progress(0.5 * len(self._tried) / self._most_greedy)
            problem = self._problem(counts)
            self._keep(counts, problem, first_schedule(problem))

    def _solve(self, counts: Counts) -> None:
        problem = self._problem(counts)
        solution = solve(problem)
        self._keep(counts, problem, solution.slots)
        self._floors[counts] = max(self._floor(counts), solution.floor)

    def _nodes_used(self, slots: Slots) -> Counts:
        placed = [slot for slot in slots if slot]
        return tuple(
            len({node for slot in placed if slot.mode.pool == offer.pool for node in slot.nodes})
            for offer in self._offers
        )

    def _descend(self) -> None:
        """From the best so far to a better neighbour, in steps that halve."""
        step = 1 << max(max(self.best.counts).bit_length() - 1, 0)
        while step:
            start = self.best.counts
            for counts in self._neighbours(start, step):
                self._try(counts)
            if self.best.counts == start:
                step //= 2

    def _neighbours(self, counts: Counts, step: int) -> Iterator[Counts]:
        """With fewer or more nodes in one pool, or with some moved to another."""
        places = range(len(counts))
        moves = [{place: sign * step} for place in places for sign in (-1, 1)]
        moves += [{source: -step, target: step} for source, target in permutations(places, 2)]
        for move in moves:
            yield tuple(min(max(counts[place] + move.get(place, 0), 0), self._most[place]) for place in places)

    def _rivals(self) -> tuple[list[Counts], bool]:
        """The candidates whose bound beats the best so far, lowest first, and whether that is all of them."""
        floor, best, none = self._floor(self._most), self.best.score, (0,) * len(self._most)
        self._floor(none)
        if none in self._unsized:
            floor = (*floor[:-1], 0)
        waiting, seen, bounds = [(floor, none)], {none}, dict[Counts, Score]()
        while waiting and waiting[0][0] < best and len(bounds) < self._most_bounds:  # by the cost of owning
            _, counts = heappop(waiting)
            bounds[counts] = self._with_owning(self._floor(counts), counts)
            for place, nodes in enumerate(counts):
                more = (*counts[:place], nodes + 1, *counts[place + 1 :])
                if nodes < self._most[place] and more not in seen:
                    seen.add(more)
                    heappush(waiting, (self._with_owning(floor, more), more))
        rivals = sorted((counts for counts in bounds if bounds[counts] < best), key=bounds.__getitem__)
        return rivals, not waiting or waiting[0][0] >= best

    def _floor(self, counts: Counts) -> Score:
        if counts not in self._floors:
            problem = self._problem(counts)
            self._floors[counts] = problem.bound[: self._decisive]
            if any(not problem.possible[index][1] for index in self._adjustable):
                self._unsized.add(counts)
        return self._floors[counts]

    def _is_open(self, counts: Counts) -> bool:
        return self.may_beat(counts, self.best.score)
