"""What `calc.sweep` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from calc.results.records import Record
from calc.scenario import Scenario
from calc.search.advice.space import Changes

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Variant(Record):
    changes: Changes  # from the scenario that was swept. None returns a field to its default.
    result: Any


@dataclass(frozen=True)
class Row(Variant):
    fewest: Variant | None = None  # in a sweep of gpu: the job on the fewest of these cards that it fits
    error: str | None = None  # why there is no result


@dataclass(frozen=True)
class Sweep(Record):
    fields: tuple[str, ...]
    rows: list[Row]
    notes: tuple[str, ...]
    _given: Scenario = field(repr=False)
    _finds_models: bool = field(repr=False)
    _finds_fewest: bool = field(repr=False)

    @property
    def headline(self) -> str:
        from calc.search.sweep.table import headline

        return headline(self)

    def to_dict(self) -> dict[str, Any]:
        return {"headline": self.headline} | super().to_dict()

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each of `rows`: the swept fields, the verdict, and figures in bytes, seconds and dollars."""
        import pandas

        from calc.search.sweep.table import columns

        return pandas.DataFrame({column.key: column.values for column in columns(self)})

    def _repr_html_(self) -> str:
        from calc.search.sweep.table import as_html

        return as_html(self)
