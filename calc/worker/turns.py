"""The line in front of a worker: one job at a time, and visitors in turn."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from calc.access import Access, current_access
from calc.errors import SupersededError, UnavailableError

MAX_WAITING = 16
_LOOK_AGAIN_SECONDS = 0.05  # Nothing signals that a request has been superseded, so a waiter polls.


@dataclass(eq=False)
class _Place:
    asker: Access
    job: str
    outcome: Future[Any]  # shared by all who wait for an equal job


class Turns:
    """Equal jobs share one run. A superseded request leaves the line, but a job that has begun runs to its end."""

    def __init__(self) -> None:
        self._line: list[_Place] = []
        self._running: _Place | None = None
        self._changed = threading.Condition()

    def take(self, job: str, run: Callable[[], Any]) -> Any:
        """What `run` gives, when its turn comes. It runs in the thread of one of those who asked for `job`."""
        place = self._join(job)
        try:
            if self._wait(place):
                try:
                    place.outcome.set_result(run())
                except Exception as error:
                    place.outcome.set_exception(error)
        finally:
            self._leave(place)
        return place.outcome.result()

    def _join(self, job: str) -> _Place:
        with self._changed:
            wanted = [place for place in self._line if place is self._running or not place.asker.superseded]
            if len({job, *(place.job for place in wanted)}) > MAX_WAITING:
                raise UnavailableError(f"{MAX_WAITING} new models are being traced already. Try again shortly.")
            equal = [place.outcome for place in self._line if place.job == job and not place.outcome.done()]
            self._line.append(_Place(current_access(), job, equal[0] if equal else Future()))
            return self._line[-1]

    def _wait(self, place: _Place) -> bool:
        """True when it is this place's turn, and false when an equal job has given the outcome."""
        with self._changed:
            while not place.outcome.done():
                if place.asker.superseded:
                    raise SupersededError("A newer request has taken the place of this one.")
                if self._running is None and self._line[0] is place:
                    self._running = place
                    return True
                self._changed.wait(_LOOK_AGAIN_SECONDS)
        return False

    def _leave(self, place: _Place) -> None:
        with self._changed:
            self._line.remove(place)
            if self._running is place:
                self._running = None
                # The rest of this visitor's jobs go behind everyone else's.
                self._line.sort(key=lambda other: other.asker.visitor is place.asker.visitor)
            self._changed.notify_all()
