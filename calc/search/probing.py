"""Tries the points of a space, and finds the lean ones that show whether anything in a region fits."""

from collections.abc import Iterable, Iterator
from functools import cache

from calc.search.candidate import Candidate
from calc.search.regions import Region, moved
from calc.search.space.axes import CARD, COUNT, LAYOUT, Point, Proposal, Space
from calc.search.trials import Trials


class Probe:
    def __init__(self, space: Space, trials: Trials) -> None:
        self._space, self._trials = space, trials
        self._batch, self._two_edged = space.axis_number(space.BATCH), space.axis_number(space.TWO_EDGED)
        self.proposal, self._ascending = cache(space.proposal), cache(self._by_value)
        self.rejected: set[Candidate] = set()  # Their tensors fit, but the allocator or a doubt says otherwise.
        self.misfits: dict[Candidate, None] = {}  # all that were found not to fit, in order

    def tried(self, proposal: Proposal | None) -> Candidate | None:
        """One that was rejected stands for the same run with expandable segments, since fragmentation is the cause."""
        candidate = self._trials.run(*proposal) if proposal else None
        if candidate is None or candidate not in self.rejected:
            return candidate
        if candidate.result.scenario.allocator != "default" or "allocator" in self._space.rules.locked:
            return candidate
        return self._trials.run(candidate.changes | {"allocator": "expandable"}, candidate.effort)

    def at(self, point: Point) -> Candidate | None:
        return self.tried(self.proposal(point))

    def may_fit(self, candidate: Candidate | None) -> bool:
        if candidate is None:
            return False
        if candidate.may_fit and candidate not in self.rejected:
            return True
        self.misfits[candidate] = None
        return False

    def batch_sizes(self, point: Point, region: Region) -> list[Point]:
        """The point at each microbatch, from the smallest."""
        if self._batch is None:
            return [point]
        return [moved(point, self._batch, index) for index in self._ascending(region, self._batch)]

    def alternatives(self, point: Point, region: Region) -> list[Point]:
        """The point with each choice on the two-edged axis, from the leanest."""
        return [point] if self._two_edged is None else region.along(point, self._two_edged)[::-1]

    def lean_fits(self, region: Region) -> Iterator[Point]:
        """In each layout on the run's own hardware, then on each count, and then on the fewest of each other card."""
        for layout in reversed(region.choices[LAYOUT]):
            if point := self._first_fit(self._from_the_leanest(self._leanest(region, layout), region)):
                yield point
        if not region.varies_hardware:
            return
        lean, counts = self._leanest(region, region.choices[LAYOUT][-1]), list(self._ascending(region, COUNT))
        for count in reversed(counts):
            point = self._in_some_layout(moved(lean, COUNT, count), region)
            if point:
                yield point
            elif self.proposal(moved(lean, COUNT, count)):  # Fewer can't hold it either.
                break
        for card in reversed(region.choices[CARD]):
            while counts:
                if point := self._in_some_layout(moved(moved(lean, CARD, card), COUNT, counts[0]), region):
                    yield point
                    break
                del counts[0]  # The next card is smaller, and needs at least as many.

    def _by_value(self, region: Region, axis: int) -> list[int]:
        """The choices of an axis of numbers, from the smallest."""
        name, choices = list(self._space.axes.items())[axis]
        now = getattr(self._space.now, name)
        return sorted(region.choices[axis], key=lambda index: choices[index].fields.get(name, now))

    def _leanest(self, region: Region, layout: int) -> Point:
        """The smallest microbatch, and on each other axis the last choice that can run in this layout."""
        plain = moved(region.nearest(self._space.origin), LAYOUT, layout)
        smallest = self.batch_sizes(plain, region)[0]
        settings = [axis for axis in range(LAYOUT + 1, len(plain)) if axis != self._batch]
        leanest = smallest
        for axis in settings:
            leanest = moved(leanest, axis, region.choices[axis][-1])
        if self._runs(leanest):
            return leanest
        # Some choice is refused or has no profile at hand, so they are taken one by one.
        point = smallest if self.at(smallest) else plain
        if self.at(point) is None:
            return leanest
        for axis in settings:
            point = next(filter(self._runs, reversed(region.along(point, axis))), point)
        return point

    def _runs(self, point: Point) -> bool:
        candidate = self.at(point)
        return candidate is not None and not candidate.is_refused

    def _in_some_layout(self, lean: Point, region: Region) -> Point | None:
        """In the most sparing layout that this hardware allows, or where that can't run, in the plainest."""
        points = [point for point in region.along(lean, LAYOUT) if self.proposal(point)]
        return self._first_fit(
            cell for point in points[-1:] + points[:1] for cell in self._from_the_leanest(point, region)
        )

    def _from_the_leanest(self, lean: Point, region: Region) -> list[Point]:
        """The leanest may be what fails: offloaded checkpoints take host RAM, and a larger cache takes headroom."""
        return [lean, *self.alternatives(lean, region)]

    def _first_fit(self, points: Iterable[Point]) -> Point | None:
        """Training's points need more and more of the GPU, so it gives up at the first that fails for that alone."""
        for point in points:
            candidate = self.at(point)
            if self.may_fit(candidate):
                return point
            is_too_large = candidate and not candidate.host_short_bytes and not candidate.is_refused
            if is_too_large and self._space.IS_SLOW_TO_ESTIMATE:
                break
        return None
