"""What `calc.advise` returns."""

from dataclasses import dataclass, field, replace
from math import isfinite
from typing import Any

from calc.configs.findings import shown
from calc.estimation import estimate
from calc.hardware.gpus import find_gpu
from calc.report import html as notebook
from calc.report import palette
from calc.results.records import Record, Verdict
from calc.scenario import Scenario
from calc.search.advice.ranking import in_order
from calc.search.advice.space import Changes, Effect
from calc.search.advice.trials import SERVED_TOKENS, Trial
from calc.training.result import PRICED_TOKENS
from calc.units import format_bytes, format_count, format_seconds, format_usd

LAYOUT_HEADER = ("Layout", "Tensors", "Step", "Cost")


def describe(changes: Changes) -> str:
    # These two only follow from others.
    told = {name: value for name, value in changes.items() if name not in ("usd_per_gpu_hour", "nodes")}
    return ", ".join(f"{name} {shown(value)}" for name, value in told.items()) or "as it is"


def _with_unmodelled(result: Any, unmodelled: tuple[str, ...]) -> Any:
    """A search goes by what is modelled, and what it shows gets the run's doubts back."""
    if not unmodelled:
        return result
    return estimate(result.scenario.model_copy(update={"unmodelled": unmodelled}))


@dataclass(frozen=True)
class Option(Record):
    scenario: Scenario
    changes: Changes  # each field's new value
    result: Any
    alters_result: bool
    seconds: float | None  # for the advice's `tokens`
    usd: float | None
    short_bytes: int  # GPU memory and host RAM that it lacks to fit: 0 but for `closest`
    _trial: Trial = field(repr=False, compare=False)

    @classmethod
    def of(cls, trial: Trial, unmodelled: tuple[str, ...]) -> "Option":
        seconds, usd = (value if isfinite(value) else None for value in (trial.seconds, trial.usd))
        result = _with_unmodelled(trial.result, unmodelled)
        return cls(result.scenario, trial.changes, result, trial.effect > Effect.NONE, seconds, usd, trial.lack, trial)


@dataclass(frozen=True)
class Layout(Record):
    changes: Changes
    tensor_bytes: int  # on the fullest GPU, with the context. Only the options have been through the allocator.
    step_seconds: float | None
    usd: float | None

    @classmethod
    def of(cls, trial: Trial) -> "Layout":
        usd = trial.usd if isfinite(trial.usd) else None
        return cls(trial.changes, trial.result.memory.fit.tensor_bytes, trial.result.step_seconds, usd)


@dataclass(frozen=True)
class Saving(Record):
    changes: Changes
    saved_bytes: int  # on the fullest GPU; below 0 where the change costs memory
    alters_result: bool
    _result: Any = field(repr=False, compare=False)
    _unmodelled: tuple[str, ...] = field(repr=False, compare=False)

    @property
    def verdict(self) -> Verdict:
        return _with_unmodelled(self._result, self._unmodelled).verdict

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"verdict": self.verdict}


@dataclass(frozen=True)
class Advice(Record):
    options: list[Option]
    closest: Option | None  # where nothing fits
    savings: list[Saving]
    current: Any
    complete: bool  # no cap cut the search short
    notes: tuple[str, ...]
    _estimates: int = 0
    _traces: int = 0
    layouts: tuple[Layout, ...] = ()  # each mesh whose tensors fit, in its fastest settings; the best first

    def ranked_by(self, rank: str) -> "Advice":
        """The options already hold the best by each ranking."""
        by_trial = {option._trial: option for option in self.options}
        return replace(self, options=[by_trial[trial] for trial in in_order(by_trial, rank)])

    def _rows(self) -> list[dict[str, str]]:
        """The table that the command, the page and a notebook show."""
        return [
            {
                "#": str(number),
                "Changes": describe(option.changes),
                "Needs": _need_of(option.result),
                "Host RAM": format_bytes(option.result.host_bytes),
                "Time": format_seconds(option.seconds),
                "Cost": format_usd(option.usd),
            }
            for number, option in enumerate(self.options, 1)
        ]

    def _repr_html_(self) -> str:
        rows, costs = self._rows(), {}
        for row, option in zip(rows, self.options, strict=True):
            row.setdefault("Result", "altered" if option.alters_result else "the same")
            if option.usd is not None:
                costs[row["#"]] = option.usd, palette.ORANGE if option.alters_result else palette.BLUE
        return notebook.card(
            self.headline,
            notebook.table(list(rows[0]), [list(row.values()) for row in rows]) if rows else "",
            notebook.bars(costs, format_usd, f"Each option's cost for {self.work}") if costs else "",
            notebook.remarks(self.notes),
        )

    @property
    def _short_bytes(self) -> int:
        return self.current.needed_bytes - find_gpu(self.current.scenario.gpu).memory_bytes

    @property
    def work(self) -> str:
        """What each option's time and cost are for."""
        scenario = self.current.scenario
        if scenario.kind == "inference":
            return f"{format_count(SERVED_TOKENS)} generated tokens"
        return f"{format_count(scenario.tokens or PRICED_TOKENS)} tokens"

    @property
    def headline(self) -> str:
        changed = [option for option in self.options if option.changes]
        if self.options and not any(option.result.certain for option in self.options):
            left_out = ", ".join(self.current.scenario.unmodelled)
            return f"Can't tell: these fit, but for {left_out}, which we leave out."
        if self.current.verdict == "fits":
            return (
                "It fits already. These would be faster or cheaper."
                if changed
                else "It fits already, and nothing tried is faster."
            )
        if changed:
            same = sum(not option.alters_result for option in changed)
            ways = f"{len(changed)} way{'s' * (len(changed) > 1)} to make it fit"
            if same == len(changed):
                return f"{ways}, with the same result."
            return f"{ways}; {same or 'none'} leave{'s' * (same <= 1)} the result alone."
        if self.closest is None and self.current.refusals:
            return f"Nothing tried runs. {self.current.refusals[0].text}"
        if self.closest is None:
            return "Nothing tried fits."
        trial = self.closest._trial
        lacks = {"on each GPU": max(trial.short_bytes, 0), "of host RAM": trial.host_short_bytes}
        short = " and ".join(f"{format_bytes(size)} {place}" for place, size in lacks.items() if size) or "a little"
        return f"Nothing tried fits. The closest ({describe(trial.changes)}) lacks {short}."


def _need_of(result: Any) -> str:
    need = f"{format_bytes(result.needed_bytes)} of {format_bytes(find_gpu(result.scenario.gpu).memory_bytes)}"
    return need if result.certain else f"{need}, can't tell"


def layout_rows(advice: Advice, most: int = 10) -> list[tuple[str, ...]]:
    return [
        (describe(own.changes), format_bytes(own.tensor_bytes), format_seconds(own.step_seconds), format_usd(own.usd))
        for own in advice.layouts[:most]
    ]
