"""`--largest`: the largest value of a number in the command with which the run fits."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import NamedTuple

from calc.errors import InputError, quoted
from calc.scenario import MAX_LENGTH
from calc.units import LENGTH_SCALES, parse_count

_MOST_VALUE = max(MAX_LENGTH, 10**9)
_TRUSTED_AIMS = 8  # After so many plays, every other one halves the range.


@dataclass(frozen=True)
class Blank:
    name: str
    low: int
    high: int

    @classmethod
    def typed(cls, text: str, command: Sequence[str]) -> "Blank":
        found = re.fullmatch(r"(\w+)=(\w+)\.\.(\w+)", text.strip())
        if not found:
            raise InputError(f"--largest takes NAME=LOW..HIGH, as in BATCH=1..256, not {quoted(text)}.")
        blank = cls(found[1], *(parse_count(end, LENGTH_SCALES) for end in found.groups()[1:]))
        if not 1 <= blank.low <= blank.high <= _MOST_VALUE:
            raise InputError(f"--largest needs 1 <= LOW <= HIGH <= {_MOST_VALUE:,}, not {quoted(text)}.")
        if blank.filled(command, blank.low) == list(command):
            raise InputError(f"The command has no {{{blank.name}}}. Put it where the value goes, with its braces.")
        return blank

    def filled(self, command: Sequence[str], value: int) -> list[str]:
        return [word.replace(f"{{{self.name}}}", str(value)) for word in command]


class Trial(NamedTuple):
    fits: bool
    excess_bytes: int | None  # what it needs beyond the card; None where the play stopped too soon to show that


def largest(low: int, high: int, tried: Callable[[int, bool], Trial]) -> int | None:
    """The answer was tried and fits, and its successor was tried and does not, unless that is out of range.

    `tried` is also told whether its value's need could still help to aim.
    """
    trials = {low: tried(low, True)}
    if not trials[low].fits:
        return None
    fitting, failing = low, high + 1
    while failing - fitting > 1:
        is_astray = len(trials) > _TRUSTED_AIMS and len(trials) % 2 == 1
        aim = None if is_astray else _aim(trials, fitting, failing)
        if aim is None:  # A batch's range is often wide, so its middle is taken by ratio.
            aim = isqrt(fitting * failing) if failing > 4 * fitting else (fitting + failing) // 2
        value = min(max(aim, fitting + 1), failing - 1)
        trials[value] = tried(value, value > fitting + 1)
        if trials[value].fits:
            fitting = value
        else:
            failing = value
    return fitting


def _aim(trials: dict[int, Trial], fitting: int, failing: int) -> int | None:
    """By the two needs that are nearest to the card's size, or else by those at the ends of what is left."""
    excess = {value: trial.excess_bytes for value, trial in trials.items() if trial.excess_bytes is not None}
    nearest = sorted(excess, key=lambda value: abs(excess[value]))[:2]
    for pair in (nearest, [fitting, failing]):
        if len(excess.keys() & pair) == 2:
            first, second = pair
            slope = (excess[second] - excess[first]) / (second - first)
            aim = int(first - excess[first] / slope) if slope > 0 else None
            if aim is not None and (aim < failing or failing not in trials):
                return aim
    return None
