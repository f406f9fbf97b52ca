"""Published training runs on real GPUs: presets/measured/training.csv. docs/accuracy.md credits them."""

import csv
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml

from calc.store import PRESETS
from calc.units import MIB

_TEXT_FIELDS = ("gpu", "method", "weight_dtype", "autocast", "optimizer", "attention", "sharding", "quantization")
_COUNT_FIELDS = ("gpus", "micro_batch", "seq_len", "lora_rank")
_SWITCH_FIELDS = ("checkpointing", "keep_outputs", "kbit_upcast")


@dataclass(frozen=True)
class MeasuredRun:
    group: str
    model_name: str
    settings: dict[str, Any]  # scenario fields, but for the model
    ran: bool
    peak_allocated_bytes: int | None
    device_bytes: int | None
    step_seconds: float | None
    source: str

    @property
    def scenario(self) -> dict[str, Any]:
        return {"model": _configs()[self.model_name], **self.settings}


@cache
def _configs() -> dict[str, Any]:
    return yaml.safe_load((PRESETS / "measured" / "training-models.yaml").read_text(encoding="utf-8"))


@cache
def measured_runs() -> tuple[MeasuredRun, ...]:
    with (PRESETS / "measured" / "training.csv").open(encoding="utf-8", newline="") as file:
        return tuple(map(_run, csv.DictReader(file)))


def _run(row: dict[str, str]) -> MeasuredRun:
    given = {name: value for name, value in row.items() if value}
    settings: dict[str, Any] = {name: given[name] for name in (*_TEXT_FIELDS, "adapter_dtype") if name in given}
    settings |= {name: int(given[name]) for name in _COUNT_FIELDS if name in given}
    settings |= {name: given[name] == "true" for name in _SWITCH_FIELDS if name in given}
    if "lora_targets" in given:
        settings |= {"lora_targets": given["lora_targets"].split(), "lora_dropout": float(given["lora_dropout"])}
    allocated, device = (round(float(given[key]) * MIB) if key in given else None for key in ("peak_mib", "device_mib"))
    seconds = float(given["step_seconds"]) if "step_seconds" in given else None
    return MeasuredRun(
        row["group"], row["model"], settings, row["ran"] == "true", allocated, device, seconds, row["source"]
    )
