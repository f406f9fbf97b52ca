"""One card's allocations: the log of them, and the allocator that answers them."""

import threading
from array import array
from collections.abc import Callable

from ..device.allocator import REQUEST, Allocator, ListedBlock, Stats
from ..record.vocabulary import ACTION_BITS, ALLOCATE, REFUSED

_FIRST_ADDRESS = 0x7F00_0000_0000  # Linux maps downward from about here.
_MOST_ROUNDING = 40 * 2**20  # A request reserves at most this much more than its size: a page at each end.
_MOST_WAITING = 4096
_ACTION_MASK = 2**ACTION_BITS - 1


class Ledger:
    """A call of the allocator costs more than a tensor does, so events wait until one of them could be refused."""

    def __init__(self, room_bytes: int, *, expandable: bool, may_refuse: bool) -> None:
        self.events = array("i")
        self.sizes, self.streams, self.origins, self.kinds = array("q"), array("h"), array("i"), array("b")
        self.room_bytes, self.expandable, self.may_refuse = room_bytes, expandable, may_refuse
        self.watcher: Callable[[dict[str, int]], None] | None = None  # It sees each allocation at once.
        self._allocator = Allocator(room_bytes, expandable=expandable, descending=True)
        self._allocator.set_state("next_address", _FIRST_ADDRESS)
        self._lock = threading.RLock()
        self._served = 0
        self._sure_bytes = 0  # So much more can be reserved without a question.
        self._earlier_peaks = {"allocated_bytes": 0, "reserved_bytes": 0}

    def allocate(self, size: int, stream: int, origin: int, kind: int) -> int | None:
        """The allocation's number, or None if the card is out of memory."""
        with self._lock:
            number = len(self.sizes)
            self.sizes.append(size)
            self.streams.append(stream)
            self.origins.append(origin)
            self.kinds.append(kind)
            self.add(ALLOCATE, number)
            self._sure_bytes -= size + _MOST_ROUNDING
            may_fail = self.may_refuse and self._sure_bytes < 0
            if may_fail or self.watcher or len(self.events) - self._served > _MOST_WAITING:
                return number if self.settle() else None
            return number

    def add(self, action: int, number: int = 0) -> None:
        """It takes no lock, since the garbage collector may free a tensor at any moment."""
        self.events.append(number << ACTION_BITS | action)

    def settle(self) -> bool:
        """Serves the waiting events. Only the newest allocation can be refused, and then this is False."""
        with self._lock:
            waiting = self.events[self._served :]
            if not waiting:
                return True
            requests = array("q")
            for event in waiting:
                number = event >> ACTION_BITS
                size, stream = (self.sizes[number], self.streams[number]) if self.sizes else (0, 0)
                requests.extend((event & _ACTION_MASK, number, size, stream, 0, 0, 0))
            answers = self._allocator.serve(requests.tobytes(), may_refuse=self.may_refuse)
            served = len(answers) // len(REQUEST)
            self._served += served
            if self.watcher:
                for start in range(0, len(answers), len(REQUEST)):
                    self.watcher(dict(zip(REQUEST, answers[start : start + len(REQUEST)], strict=True)))
            if served < len(waiting):
                self.events[self._served] += REFUSED - ALLOCATE
                return False
            self._sure_bytes = self.room_bytes - answers[-1]
            return True

    def set_room(self, room_bytes: int) -> None:
        with self._lock:
            self.settle()
            self._allocator.set_state("limit", room_bytes)
            self.room_bytes, self._sure_bytes = room_bytes, 0

    def stats(self) -> Stats:
        with self._lock:
            self.settle()
            return self._allocator.stats

    def retries(self) -> int:
        """How often it gave back its cache in order to go on."""
        return self._allocator.state["releases"]

    def reset(self, *fields: str) -> None:
        """As torch does: a peak falls to the current figure, and a total to zero."""
        with self._lock:
            self._earlier_peaks = {measure: self.peak(measure) for measure in self._earlier_peaks}
            stats = self.stats()
            for pools in stats.values():
                for stat in pools.values():
                    stat.update({field: stat["current"] if field == "peak" else 0 for field in fields})
            self._allocator.stats = stats

    def peak(self, measure: str) -> int:
        """Of the whole run, whatever the script has reset."""
        return max(self._earlier_peaks[measure], self.stats()[measure]["all"]["peak"])

    def blocks(self) -> list[ListedBlock]:
        with self._lock:
            self.settle()
            self._allocator.call("list_segments", 0)
            return self._allocator.listed_blocks()
