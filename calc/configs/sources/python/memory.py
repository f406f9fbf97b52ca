"""Every change to a script's values goes through here, so that those of a branch that may not run can be doubted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from calc.configs.sources.python.objects import (
    ANY_KEY,
    Function,
    Scope,
    Unknown,
    either,
    fields_of,
    has_known_length,
    is_same,
    reachable,
)
from calc.errors import InputError

MAX_STEPS = 300_000
_ABSENT = Unknown()
_MAX_TURNS = 32
_TOO_LONG = "takes too many steps to follow. Keep only the part that sets the run up."
Holder = TypeVar("Holder")


class Memory:
    def __init__(self) -> None:
        self.branch: tuple[int, ...] = ()
        self._writes: list[tuple[dict[Any, Any], Scope | None, Any, Any]] = []  # with the key, and what it held before
        self._steps = 0
        self.loops = 0  # This many loops enclose the statement that is being read.
        self._made: dict[int, tuple[object, int]] = {}  # each dict and list, with the step that made it
        self._forgotten_lists: list[list[Any]] = []

    def track(self, holder: Holder) -> Holder:
        """Notes when a dict or a list was made, so that a loop can tell those of one turn from older ones."""
        self._made.setdefault(id(holder), (holder, self._steps))
        return holder

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise InputError(_TOO_LONG)

    def write(self, holder: dict[Any, Any], key: Any, value: Any, scope: Scope | None = None) -> None:
        if self.branch:
            self._writes.append((holder, scope, key, holder.get(key, _ABSENT)))
        holder[key] = value

    def make_unknown(self, holder: dict[Any, Any], key: Any, *others: Any) -> None:
        """The entry may have been changed, removed, or set to one of `others`."""
        old = holder.get(key, _ABSENT)
        self.write(holder, key, Unknown(str(key), (old, *others)))

    def reach(self, *values: Any) -> list[Any]:
        found = list(reachable(*values))
        self.spend(len(found) + sum(len(fields_of(value) or ()) for value in found) // 10)
        return found

    def forget(self, *values: Any) -> list[Function]:
        """For values that code which we don't follow may have changed. Gives the functions that it may have called."""
        found = self.reach(*values)
        for value in found:
            holder = fields_of(value)
            if has_known_length(value):
                self._forgotten_lists.append(value)
                value[:] = [Unknown("*", tuple(value))]
            elif holder is not None:
                for key in [*holder, ANY_KEY]:
                    if not isinstance(holder.get(key), Unknown) or holder[key].is_choice:
                        self.make_unknown(holder, key)
        return [value for value in found if isinstance(value, Function)]

    @contextmanager
    def maybe(self) -> Iterator[list[object]]:
        """For code that may not run, or may stop anywhere. Afterwards an entry is any value that it has had.

        By then, the list that this gives has the holders of which less is known than before.
        """
        start, outer = len(self._writes), self.branch
        self.spend()
        self.branch = (*outer, self._steps)
        lost: list[object] = []
        yield lost
        histories: dict[tuple[int, Any], tuple[dict[Any, Any], Scope | None, list[Any]]] = {}
        for holder, scope, key, old in self._writes[start:]:
            if scope is None or scope.branch[: len(self.branch)] != self.branch:  # A call that began inside has ended.
                histories.setdefault((id(holder), key), (holder, scope, []))[2].append(old)
        del self._writes[start:]
        self.branch = outer
        self.spend(len(histories))
        for (_, key), (holder, scope, history) in histories.items():
            old, values = history[0], [*history, holder[key]]
            if old is _ABSENT and scope and ANY_KEY not in holder:  # Using a name that was never set would raise.
                del values[0]
            holder[key] = either(values, str(key))
            if old is _ABSENT:
                is_less_known = bool(self.reach(holder[key]))
            else:
                is_less_known = not isinstance(old, Unknown) and not is_same(old, holder[key])
            if is_less_known:
                lost.append(holder)
            if outer:
                self._writes.append((holder, scope, key, old))

    def repeatedly(self, step: Callable[[], object]) -> None:
        """For code that runs any number of times. It is read again while it makes more unknown."""
        first_step = self._steps
        for _ in range(_MAX_TURNS):
            start = len(self._forgotten_lists)
            with self.maybe() as lost:
                self.loops += 1
                step()
                self.loops -= 1
            # What one turn made is made afresh in the next.
            changed = lost + self._forgotten_lists[start:]
            if all(self._made.get(id(holder), (None, 0))[1] > first_step for holder in changed):
                return
        raise InputError(_TOO_LONG)
