"""What each node has booked over time, and where a job would still go."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations, islice

from calc.fleet.problem import Capacity, Job, Mode, Slot


class _Node:
    """A step function: `gpus[i]` and `ram[i]` are in use from `times[i]` on."""

    def __init__(self) -> None:
        self.times, self.gpus, self.ram = [0], [0], [0]

    def add(self, start: int, end: int, gpus: int, ram: int) -> None:
        first, last = self._step_at(start), self._step_at(end)
        for step in range(first, last):
            self.gpus[step] += gpus
            self.ram[step] += ram
        for step in (last, first):
            if step and (self.gpus[step], self.ram[step]) == (self.gpus[step - 1], self.ram[step - 1]):
                del self.times[step], self.gpus[step], self.ram[step]

    def _step_at(self, time: int) -> int:
        step = bisect_right(self.times, time)
        if self.times[step - 1] == time:
            return step - 1
        self.times.insert(step, time)
        self.gpus.insert(step, self.gpus[step - 1])
        self.ram.insert(step, self.ram[step - 1])
        return step

    def first_gap(
        self, start: int, last_start: int, minutes: int, until: int, most_gpus: int, most_ram: int
    ) -> tuple[int, int]:
        """The first start from which use stays within the limits, and minus the GPUs in use then.

        The search ends at the first start past `last_start`.
        """
        times, gpus, ram = self.times, self.gpus, self.ram
        opening = bisect_right(times, start) - 1
        end = until or start + minutes
        for step in range(opening, len(times) - 1):  # the last step is empty
            if times[step] >= end:
                break
            if gpus[step] > most_gpus or ram[step] > most_ram:
                opening, start = step + 1, times[step + 1]
                if start > last_start:
                    break
                end = until or start + minutes
        return start, -gpus[opening]


class Board:
    def __init__(self, pools: Sequence[Capacity], slots: Iterable[Slot | None] = ()) -> None:
        self.pools = list(pools)
        self.work = 0  # nodes looked at: a measure of effort that is the same on every machine
        self._nodes: dict[int, list[_Node]] = {}  # only up to the last that was ever booked
        for slot in filter(None, slots):
            self.book(slot)

    def book(self, slot: Slot, sign: int = 1) -> None:
        nodes = self._nodes.setdefault(slot.mode.pool, [])
        nodes += (_Node() for _ in range(len(nodes), max(slot.nodes) + 1))
        for node in slot.nodes:
            nodes[node].add(slot.start, slot.end, sign * slot.mode.gpus, sign * slot.mode.ram)

    def release(self, slot: Slot) -> None:
        self.book(slot, -1)

    @contextmanager
    def without(self, slots: Sequence[Slot]) -> Iterator[None]:
        for slot in slots:
            self.release(slot)
        yield
        for slot in slots:
            self.book(slot)

    def slots_on_any_nodes(self, job: Job, mode: Mode, start: int) -> Iterator[Slot]:
        """On each set of nodes, the earliest slot from `start` on that is on time. Empty nodes are all alike."""
        pool, nodes = self.pools[mode.pool], self._nodes.get(mode.pool, [])
        busy = [number for number, node in enumerate(nodes) if any(node.gpus)]
        empty = list(islice((number for number in range(pool.nodes) if number not in busy), mode.nodes))
        last_start = job.latest - mode.minutes
        limits = last_start, mode.minutes, job.until or 0, pool.gpus - mode.gpus, pool.ram - mode.ram
        for count in range(mode.nodes - len(empty), mode.nodes + 1):
            for shared in combinations(busy, count):
                tried, first = -1, start
                while tried < first <= last_start:
                    self.work += 1
                    tried = first
                    first = max((nodes[number].first_gap(tried, *limits)[0] for number in shared), default=tried)
                if first <= last_start:
                    numbers = tuple(sorted([*shared, *empty[: mode.nodes - count]]))
                    yield Slot(mode, first, job.end(mode, first), numbers)

    def first_slot(self, job: Job, mode: Mode, start: int, latest: int) -> Slot | None:
        """The earliest slot from `start` on that is ready by `latest`, on the fullest nodes that have room."""
        pool = self.pools[mode.pool]
        self.work += 1
        if mode.nodes > pool.nodes or start + mode.minutes > latest:
            return None
        nodes = self._nodes.get(mode.pool, [])[: pool.nodes]
        unused = range(len(nodes), min(pool.nodes, len(nodes) + mode.nodes))
        limits = latest - mode.minutes, mode.minutes, job.until or 0, pool.gpus - mode.gpus, pool.ram - mode.ram
        while start + mode.minutes <= latest:
            self.work += len(nodes) + len(unused)
            gaps = [(*node.first_gap(start, *limits), number) for number, node in enumerate(nodes)]
            best = sorted(gaps + [(start, 0, number) for number in unused])[: mode.nodes]
            start = best[-1][0]
            if best[0][0] == start and start + mode.minutes <= latest:
                return Slot(mode, start, job.end(mode, start), tuple(sorted(gap[2] for gap in best)))
        return None
