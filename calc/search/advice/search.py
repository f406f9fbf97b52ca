"""Which candidates to estimate.

A small space is tried whole. In a large one, the leanest settings show what can fit at all, and from the best of
those one setting at a time is changed while that helps. Every candidate that is estimated can become an option.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import combinations, islice, product

from calc.search.advice.ranking import RANKS
from calc.search.advice.space import Effect, Point, Space
from calc.search.advice.trials import Trial, Trials

WHOLE_SPACE = 300  # points
_STARTS = 2  # for each kind of effect and each ranking
_WIDE_SEARCH = 1000  # points; past it, only the options that leave the result alone get a second start
_COMBINATIONS = 40  # pairs, and then triples, of the changes that save most
Key = Callable[[Trial], tuple[float, ...]]


class Search:
    def __init__(self, space: Space, trials: Trials, whole_space: int = WHOLE_SPACE) -> None:
        self._space, self._trials = space, trials
        self.is_whole = space.size <= whole_space
        self._names = list(space.axes)
        self._axes = list(space.axes.values())
        self._origin: Point = (0,) * len(self._axes)
        self._seen: dict[Point, Trial | None] = {}
        # A search runs again after traces and after a winner fails, and meets the same points.
        self._candidate = cache(space.candidate)
        self._effects = sorted({choice.effect for axis in self._axes for choice in axis})
        self._hardware = [self._names.index(name) for name in space.HARDWARE]
        self._hardware_varies = any(len(self._axes[axis]) > 1 for axis in self._hardware)
        self._layout = self._names.index(space.LAYOUT)
        self._ladder = self._names.index(space.LADDER) if space.LADDER else None
        self._rungs = [] if self._ladder is None else self._ascending(self._ladder)

    def run(self) -> None:
        self._seen.clear()
        keys = {rank: cache(key) for rank, key in RANKS.items()}  # a trial's figures hold for one run
        for effect in self._effects:  # first, since they are the likeliest to fit
            self._seed(effect)
        singles = self.single_changes()
        if self.is_whole:
            for point in sorted(product(*(range(len(axis)) for axis in self._axes)), key=_moves):
                self._try(point)
            return
        ranks = ("speed", "cost") if self._hardware_varies else ("speed",)
        for effect in self._effects:
            self._combine(singles, effect)
        # Round by round, so that a cap on the work leaves no kind of option out.
        for round_, rank in [(0, "changes"), *product(range(_STARTS), ranks)]:
            is_wide = len(self._seen) > _WIDE_SEARCH
            for effect in self._effects[:1] if round_ and is_wide else self._effects:
                for start in self._starts(effect, keys[rank])[round_ : round_ + 1]:
                    self._climb(start, effect, keys[rank])

    def single_changes(self) -> dict[Point, Trial]:
        axes = (axis for axis in range(len(self._axes)) if axis != self._hardware[0])
        points = (_with(self._origin, axis, index) for axis in axes for index in range(1, len(self._axes[axis])))
        return {point: trial for point in points if (trial := self._try(point))}

    def _try(self, point: Point) -> Trial | None:
        if point not in self._seen:
            candidate = self._candidate(point)
            self._seen[point] = self._trials.run(*candidate) if candidate else None
        return self._seen[point]

    def _fits(self, point: Point) -> bool:
        return bool((trial := self._try(point)) and trial.fits)

    def _indices(self, axis: int, effect: Effect) -> list[int]:
        return [index for index, choice in enumerate(self._axes[axis]) if choice.effect <= effect]

    def _leanest(self, effect: Effect) -> Point:
        point = self._origin
        for axis in set(range(len(self._axes))) - {*self._hardware, self._layout}:
            point = _with(point, axis, self._indices(axis, effect)[-1])
        if self._ladder is not None:
            point = _with(point, self._ladder, self._rungs[0])
        return point

    def _seed(self, effect: Effect) -> None:
        lean = self._leanest(effect)
        card_axis, count_axis = self._hardware
        for layout in range(len(self._axes[self._layout])):
            for count in range(len(self._axes[count_axis])):
                if count and self._ladder is not None and layout not in self._best_layouts():
                    break
                self._try(_with(_with(lean, self._layout, layout), count_axis, count))
        if self._space.COSTLIEST and (effect is Effect.NONE or not self._hardware_varies):
            # Doing without it may fit only where all else is lean, which no single step would find.
            axis = self._names.index(self._space.COSTLIEST)
            for index, layout in product(range(len(self._axes[axis]) - 1), range(len(self._axes[self._layout]))):
                list(self._rebalanced(_with(_with(lean, self._layout, layout), axis, index)))
        counts = self._ascending(count_axis)
        for card in range(len(self._axes[card_axis]) - 1, 0, -1):  # a smaller card needs at least as many
            while counts and not self._fits_on(_with(_with(lean, card_axis, card), count_axis, counts[0])):
                del counts[0]

    def _best_layouts(self) -> list[int]:
        """The layout as it is, and the last with no offload, which shards the most."""
        layouts = self._axes[self._layout]
        on_gpus = [index for index, choice in enumerate(layouts) if choice.fields.get("offload", "none") == "none"]
        return [0, on_gpus[-1]]

    def _fits_on(self, lean: Point) -> bool:
        layouts = self._best_layouts() if self._ladder is not None else range(len(self._axes[self._layout]))
        return any(self._fits(_with(lean, self._layout, layout)) for layout in layouts)

    def _value(self, axis: int, index: int) -> int:
        name = self._names[axis]
        return self._axes[axis][index].fields.get(name, getattr(self._space.now, name))

    def _ascending(self, axis: int) -> list[int]:
        """The axis's indices, from its smallest value up."""
        return sorted(range(len(self._axes[axis])), key=lambda index: self._value(axis, index))

    def _starts(self, effect: Effect, key: Key) -> list[Point]:
        """The best points so far that fit, each on other hardware or in another layout."""
        # Where the hardware varies, going on from a milder effect's best saves choosing it all over again.
        mildest = Effect.NONE if self._hardware_varies else effect
        seen = {point: trial for point, trial in self._seen.items() if trial and trial.fits}
        fitting = {point: trial for point, trial in seen.items() if mildest <= trial.effect <= effect}
        starts: dict[Point, Point] = {}
        for point in sorted(fitting, key=lambda point: key(fitting[point])):
            starts.setdefault((point[self._layout], point[self._hardware[0]]), point)
        return list(starts.values())

    def _climb(self, point: Point, effect: Effect, key: Key) -> None:
        def score(point: Point) -> tuple[float, ...]:
            trial = self._try(point)
            assert trial is not None
            return key(trial)

        axes = [axis for axis in range(len(self._axes)) if len(self._axes[axis]) > 1]
        settled = 0
        while settled < len(axes):
            axis = axes[0]
            axes.append(axes.pop(0))
            moves = [_with(point, axis, index) for index in self._indices(axis, effect)]
            # One that is worse and doesn't fit either would only be worse still with a smaller microbatch.
            moves = [move for move in moves if self._try(move) and (self._fits(move) or score(move) < score(point))]
            fitting = [moved for move in moves for moved in self._rebalanced(move) if self._within(moved, effect)]
            best = min([point, *fitting], key=score)
            point, settled = best, settled + 1 if best == point else 1

    def _within(self, point: Point, effect: Effect) -> bool:
        trial = self._try(point)
        return bool(trial and trial.fits and trial.effect <= effect)

    def _rebalanced(self, point: Point) -> Iterator[Point]:
        """The point, then the ladder's larger values while they fit, or else its smaller ones until one does."""
        yield point
        if self._ladder is None:
            return
        rungs = self._rungs
        at = rungs.index(point[self._ladder])
        fitted = self._fits(point)
        for rung in rungs[at + 1 :] if fitted else reversed(rungs[:at]):
            moved = _with(point, self._ladder, rung)
            yield moved
            if self._fits(moved) != fitted:
                return

    def _combine(self, singles: dict[Point, Trial], effect: Effect) -> None:
        """For the fewest changes: pairs and triples, those that save most first."""
        now = self._try(self._origin)
        if now is None or now.fits:
            return
        saved = {
            point: now.short_bytes - trial.short_bytes for point, trial in singles.items() if trial.effect <= effect
        }
        for size in (2, 3):
            if any(
                trial and trial.fits and trial.effect <= effect and _moves(point) < size
                for point, trial in self._seen.items()
            ):
                return
            groups = (group for group in combinations(saved, size) if _moves(_joined(group)) == size)
            for group in islice(sorted(groups, key=lambda group: -sum(map(saved.__getitem__, group))), _COMBINATIONS):
                self._try(_joined(group))


def _with(point: Point, axis: int, index: int) -> Point:
    return (*point[:axis], index, *point[axis + 1 :])


def _moves(point: Point) -> int:
    return len(point) - point.count(0)


def _joined(points: Iterable[Point]) -> Point:
    return tuple(map(max, *points))
