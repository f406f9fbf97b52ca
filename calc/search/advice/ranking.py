"""From all the candidates that fit to the few worth showing, in order."""

from collections.abc import Callable, Iterable

from calc.search.advice.space import Effect
from calc.search.advice.trials import Trial

MOST_OPTIONS = 5  # for each kind of effect
NOTICEABLE = 0.97  # more changes must buy at least 3% in time or cost


def _shortfall(trial: Trial) -> int:
    """A shorter context is always faster, so among those options the longest comes first."""
    return -min(trial.changes.get(name, 2**62) for name in ("context", "completion_len"))


def _rounded(value: float) -> float:
    return float(f"{value:.9g}")  # so that rounding error can't outrank a change


RANKS: dict[str, Callable[[Trial], tuple[float, ...]]] = {
    "speed": lambda trial: (
        _shortfall(trial),
        _rounded(trial.seconds),
        _rounded(trial.usd),
        len(trial.changes),
        trial.short_bytes,
    ),
    "cost": lambda trial: (
        _shortfall(trial),
        _rounded(trial.usd),
        _rounded(trial.seconds),
        len(trial.changes),
        trial.short_bytes,
    ),
    "changes": lambda trial: (
        len(trial.changes),
        _shortfall(trial),
        _rounded(trial.seconds),
        trial.usd,
        trial.short_bytes,
    ),
}


def in_order(trials: Iterable[Trial], rank: str) -> list[Trial]:
    """Those that leave the result alone come first, and a shorter context last."""
    return sorted(
        trials, key=lambda trial: (trial.effect > Effect.NONE, trial.effect is Effect.SHORTER, RANKS[rank](trial))
    )


def _offloads(trial: Trial) -> bool:
    return trial.changes.get("offload", "none") != "none" or "max_memory" in trial.changes


def _makes_pointless(kept: Trial, other: Trial) -> bool:
    if len(kept.changes) > len(other.changes) or (_offloads(kept) and not _offloads(other)):
        return False
    if other.effect is Effect.SHORTER:
        return kept.effect is not Effect.NUMERICS and _shortfall(kept) <= _shortfall(other)
    return other.seconds >= NOTICEABLE * kept.seconds and other.usd >= NOTICEABLE * kept.usd


def worth_showing(trials: Iterable[Trial]) -> list[Trial]:
    """For each effect, the best by each ranking and some between. One that alters more must be better for it."""
    fitting = [trial for trial in trials if trial.fits]
    shown: list[Trial] = []
    for effect in Effect:
        peers = [trial for trial in fitting if trial.effect is effect]
        peers = [trial for trial in peers if not any(_makes_pointless(milder, trial) for milder in shown)]
        if not peers:
            continue
        kept = list(dict.fromkeys(min(peers, key=key) for key in RANKS.values()))
        for trial in sorted(peers, key=RANKS["changes"]):
            if len(kept) < MOST_OPTIONS and not any(_makes_pointless(other, trial) for other in kept):
                kept.append(trial)
        shown += kept
    return shown
