"""Published training runs on real GPUs: presets/measured/training.csv. docs/accuracy.md credits them."""

import csv
import json
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from calc.scenario import field_specs
from calc.store import PRESETS
from calc.units import MIB

_SIZES = ("peak_mib", "reserved_mib", "device_mib")


class MeasuredRun(NamedTuple):
    group: str
    model_name: str
    settings: dict[str, Any]  # scenario fields, but for the model
    ran: bool
    peak_allocated_bytes: int | None
    peak_reserved_bytes: int | None
    device_bytes: int | None
    step_seconds: float | None
    source: str

    @property
    def scenario(self) -> dict[str, Any]:
        return {"model": _configs()[self.model_name], **self.settings}


@cache
def _configs() -> dict[str, Any]:
    import yaml  # an estimate reads the runs' settings, and not their models

    return yaml.safe_load((PRESETS / "measured" / "training-models.yaml").read_text(encoding="utf-8"))


@cache
def _rows() -> list[dict[str, str]]:
    with (PRESETS / "measured" / "training.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@cache
def measured_runs() -> tuple[MeasuredRun, ...]:
    return tuple(map(_run, _rows()))


def measured_settings(names: Sequence[str]) -> list[dict[str, Any]]:
    """These fields of the runs whose memory was measured, each combination once. Every estimate asks."""
    rows = (row for row in _rows() if row["ran"] == "true" and any(map(row.get, _SIZES)))
    distinct = dict.fromkeys(tuple(map(row.get, names)) for row in rows)
    return [_settings(zip(names, cells, strict=True)) for cells in distinct]


def _settings(cells: Iterable[tuple[str, str | None]]) -> dict[str, Any]:
    return {name: _setting(name, cell) for name, cell in cells if cell}


@cache
def _setting(name: str, cell: str) -> Any:
    """A mapping is JSON, since the reader of typed YAML is slow to load."""
    value = field_specs()[name].read(json.loads(cell) if cell.startswith("{") else cell)
    return list(value) if isinstance(value, tuple) else value


def _run(row: dict[str, str]) -> MeasuredRun:
    given = {name: value for name, value in row.items() if value}
    settings = _settings((name, row.get(name)) for name in field_specs() if name != "model")
    allocated, reserved, device = (round(float(given[key]) * MIB) if key in given else None for key in _SIZES)
    seconds = float(given["step_seconds"]) if "step_seconds" in given else None
    ran = row["ran"] == "true"
    return MeasuredRun(row["group"], row["model"], settings, ran, allocated, reserved, device, seconds, row["source"])
