"""What makes one candidate better than another of the same effort, and which are worth showing."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from calc.search.candidate import Candidate
from calc.search.concessions import Concession

NOTICEABLE = 0.97  # More changes, or a greater concession, must buy at least 3% in time or cost.


class Ranking(NamedTuple):
    key: Callable[[Candidate], tuple[float, ...]]  # the lower, the better
    prefers_fewer_changes: bool = False  # One with more changes is never better, so it needs no estimate.


def _rounded(value: float) -> float:
    """So that rounding error can't outrank a change."""
    return float(f"{value:.9g}")


def _by_speed(candidate: Candidate) -> tuple[float, ...]:
    return _rounded(candidate.seconds), _rounded(candidate.usd), len(candidate.changes)


def _by_cost(candidate: Candidate) -> tuple[float, ...]:
    return _rounded(candidate.usd), _rounded(candidate.seconds), len(candidate.changes)


def _by_changes(candidate: Candidate) -> tuple[float, ...]:
    return len(candidate.changes), _rounded(candidate.seconds), _rounded(candidate.usd)


RANKINGS = {"speed": Ranking(_by_speed), "cost": Ranking(_by_cost), "changes": Ranking(_by_changes, True)}


def simplest_as_fast_as(fastest: Candidate) -> Ranking:
    def key(candidate: Candidate) -> tuple[float, ...]:
        is_slower = NOTICEABLE * candidate.seconds > fastest.seconds or NOTICEABLE * candidate.usd > fastest.usd
        return is_slower, *_by_changes(candidate)

    return Ranking(key, prefers_fewer_changes=True)


def in_order(candidates: Iterable[Candidate], rank: str) -> list[Candidate]:
    """Those that leave the result alone come first. In each half, what asks less of a person comes first."""
    key = RANKINGS[rank].key
    return sorted(candidates, key=lambda candidate: (candidate.effort.alters_result, candidate.effort, key(candidate)))


def worth_showing(winners: Iterable[Candidate]) -> list[Candidate]:
    """Without those that ask more than another and give nothing noticeable for it."""
    shown: list[Candidate] = []
    for candidate in sorted(dict.fromkeys(winners), key=lambda winner: (winner.effort, len(winner.changes))):
        shown += gaining_over(shown, [candidate])
    return shown


def gaining_over(milder: list[Candidate], candidates: list[Candidate]) -> list[Candidate]:
    return [candidate for candidate in candidates if not any(_makes_pointless(kept, candidate) for kept in milder)]


def _makes_pointless(kept: Candidate, other: Candidate) -> bool:
    if kept.effort == other.effort and kept.changes:  # Each is the best by some ranking.
        return False
    if kept.effort.alters_result and not other.effort.alters_result:
        return False
    if other.effort.worst is Concession.SHORTER:  # It is always faster, but only by doing less.
        return not kept.effort.alters_result
    return other.seconds >= NOTICEABLE * kept.seconds and other.usd >= NOTICEABLE * kept.usd
