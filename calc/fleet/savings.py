"""The advisor's choices that leave a workload's result alone, among the fields that it does not set."""

from collections.abc import Callable, Iterator
from typing import Any

from calc.configs.comparing import resolve
from calc.errors import InputError
from calc.estimation import estimate
from calc.fleet.defaults import LEFT_TO_THE_PLANNER
from calc.fleet.ways import Fields, Way
from calc.scenario import Scenario, field_specs, is_set
from calc.search.advice.ranking import NOTICEABLE
from calc.search.advice.serving import ServingSpace
from calc.search.advice.space import Effect, Rules, Space
from calc.search.advice.training import TrainingSpace


def _rules(given: Scenario) -> Rules:
    return Rules(frozenset(name for name in field_specs() if name not in LEFT_TO_THE_PLANNER or is_set(given, name)))


def _choices(space: Space, axis: str) -> list[Fields]:
    """From the one that saves least to the one that saves most, after the empty one that changes nothing."""
    return [choice.fields for choice in space.axes.get(axis, ()) if choice.effect is Effect.NONE] or [{}]


def serving_savings(given: Scenario, card: Fields) -> Iterator[Fields]:
    """The mildest first."""
    scenario = given.model_copy(update=card)
    current: Any = estimate(scenario)
    space = ServingSpace(scenario, current, _rules(given), fits=False)
    fields: Fields = {}
    for axis in ("utilisation", "prefill", "experts"):
        if more := _choices(space, axis)[-1]:
            fields = fields | more
            yield fields


class TrainingSavings:
    """On one number of GPUs. As in the advisor, the leanest settings show what can fit, and then each is eased."""

    def __init__(self, given: Scenario, hardware: Fields, attempt: Callable[[Fields], Way | None]) -> None:
        self._run, self._hardware, self._attempt = given.model_copy(update=hardware), hardware, attempt
        space = TrainingSpace(self._run, resolve(self._run), _rules(given))
        self._layouts = _choices(space, space.LAYOUT)
        self._axes = {axis: _choices(space, axis) for axis in ("checkpointing", "loss", "attention", "rollout")}
        self._axes["allocator"] = [{}] if is_set(given, "allocator") else [{}, {"allocator": "expandable"}]

    def fastest(self, plain: Way | None) -> Way | None:
        """`plain` is the way that the job has without savings."""
        starts = [(plain, plain.fields, dict[str, Fields]())] if plain else []
        for picks in self._leanest():
            for layout in self._layouts:
                if way := self._way(layout, picks):
                    starts.append((way, layout, picks))
        if not starts:
            return None
        best, layout, picks = min(starts, key=lambda start: start[0].minutes / NOTICEABLE ** len(start[2]))
        for axis, choices in self._axes.items():
            tried = [(way, choice) for choice in choices if (way := self._way(layout, picks | {axis: choice}))]
            if tried:
                best, choice = min(tried, key=lambda pair: pair[0].minutes / (NOTICEABLE if pair[1] else 1))
                picks = picks | {axis: choice}
        return best

    def _leanest(self) -> list[dict[str, Fields]]:
        """By axis. Offloaded checkpoints take host RAM, so the leanest without them is tried too."""
        picks: dict[str, Fields] = {}
        for axis in ("loss", "attention", "allocator"):
            usable = (choice for choice in self._axes[axis][:0:-1] if self._is_accepted(picks | {axis: choice}))
            if choice := next(usable, None):
                picks[axis] = choice
        offloaded = [choice for choice in self._axes["checkpointing"] if choice.get("offload_checkpoints")]
        return [picks, *(picks | {"checkpointing": choice} for choice in offloaded)]

    def _is_accepted(self, picks: dict[str, Fields]) -> bool:
        try:
            resolve(self._run.model_copy(update=_merged(picks)))
        except InputError:
            return False
        return True

    def _way(self, layout: Fields, picks: dict[str, Fields]) -> Way | None:
        return self._attempt(self._hardware | layout | _merged(picks))


def _merged(picks: dict[str, Fields]) -> Fields:
    return {name: value for choice in picks.values() for name, value in choice.items()}
