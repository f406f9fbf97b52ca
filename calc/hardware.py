"""GPUs, from presets/gpus.csv. docs/hardware.md says where the figures come from."""

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from calc.errors import InputError, did_you_mean, quoted
from calc.store import PRESETS
from calc.units import GIB, GIB_SCALES, MIB, parse_amount


class Generation(NamedTuple):
    ampere_features: bool  # bf16 and FlashAttention 2 both arrived with compute capability 8.0
    blas_workspace_bytes: int  # one handle's; PyTorch's CublasHandlePool.cpp, parseChosenWorkspaceSize
    context_bytes: int  # outside torch's counters
    cuda: bool = True


_SMALL_WORKSPACE = 8 * MIB + 128 * 1024
# Contexts with lazy loading: 141 MiB on a T4 (fitcheck); 0.47 GiB on an A100 and 0.55 GiB on later cards
# (stas00/ml-engineering). Generations with no figure take the nearest larger one.
_A100_CONTEXT, _LATER_CONTEXT = int(0.47 * GIB), int(0.55 * GIB)
GENERATIONS = {
    "volta": Generation(False, _SMALL_WORKSPACE, _A100_CONTEXT),
    "turing": Generation(False, _SMALL_WORKSPACE, 141 * MIB),
    "ampere": Generation(True, _SMALL_WORKSPACE, _A100_CONTEXT),
    "ada": Generation(True, _SMALL_WORKSPACE, _A100_CONTEXT),
    "hopper": Generation(True, 32 * MIB, _LATER_CONTEXT),
    "blackwell": Generation(True, 32 * MIB, _LATER_CONTEXT),
    "cdna2": Generation(True, 32 * MIB, _LATER_CONTEXT, cuda=False),
    "cdna3": Generation(True, 128 * MIB, _LATER_CONTEXT, cuda=False),
    "cdna4": Generation(True, 128 * MIB, _LATER_CONTEXT, cuda=False),
    "apple": Generation(True, 0, _LATER_CONTEXT, cuda=False),
}


@dataclass(frozen=True)
class Gpu:
    """A rate or price that is None was not found; the user can give it."""

    id: str
    name: str
    generation: str
    memory_gib: float  # what torch can use, which is under the marketed size
    memory_basis: str
    bandwidth_gbs: float
    half_tflops: float | None  # dense, with fp32 accumulation
    fp32_tflops: float | None
    fp8_tflops: float | None
    matmul_share: float | None  # of half_tflops, that its best single large product was measured to reach
    host_link: str
    host_gbs: float | None  # pinned copies, each way
    peer_link: str
    peer_gbs: float | None  # to the other GPUs of its node, each way
    usd_per_hour: float | None
    price_date: str
    price_provider: str
    rates_source: str

    @property
    def memory_bytes(self) -> int:
        return int(self.memory_gib * GIB)

    @property
    def traits(self) -> Generation:
        return GENERATIONS[self.generation]

    @property
    def half_dtype(self) -> str:
        return "bf16" if self.traits.ampere_features else "fp16"

    @property
    def price_note(self) -> str:
        return f"{self.price_provider}, {self.price_date or 'undated'}" if self.usd_per_hour else "no price on record"


CHANGEABLE = ("memory_gib", "bandwidth_gbs", "half_tflops", "fp32_tflops", "host_gbs", "peer_gbs")
_SHORT_NAMES = {
    "a100": "a100-sxm-80gb",
    "a10080gb": "a100-sxm-80gb",
    "a10040gb": "a100-sxm-40gb",
    "h100": "h100-sxm",
    "h200": "h200-sxm",
}


@cache
def all_gpus() -> dict[str, Gpu]:
    with (PRESETS / "gpus.csv").open(encoding="utf-8", newline="") as file:
        rows: list[dict[str, Any]] = list(csv.DictReader(file))
    for row in rows:
        row.update(
            {
                key: float(row[key]) if row[key] else None
                for key in (*CHANGEABLE, "fp8_tflops", "matmul_share", "usd_per_hour")
            }
        )
    return {row["id"]: Gpu(**row) for row in rows}


def _squashed(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|[^a-z0-9]", "", name.lower())


@cache
def _ids_by_spelling() -> dict[str, str]:
    return _SHORT_NAMES | {_squashed(name): gpu.id for gpu in all_gpus().values() for name in (gpu.name, gpu.id)}


def gpu_id(name: object) -> str:
    found = _ids_by_spelling().get(_squashed(name)) if isinstance(name, str) else None
    if found is None:
        hint = did_you_mean(str(name), all_gpus()) or " `vramplan presets` lists them."
        raise InputError(f"{quoted(name)} is not a known GPU.{hint}")
    return found


def parse_gpu(value: object) -> str | dict[str, Any]:
    """The scenario's `gpu` in its plain spelling: an id, or `base` with changes."""
    if not isinstance(value, Mapping):
        return gpu_id(value)
    changes = {str(key).strip().lower(): given for key, given in value.items()}
    if changes.get("base") is None:
        raise InputError("name the preset to start from, as in {base: t4, memory_gib: 12}")
    parsed: dict[str, Any] = {"base": gpu_id(changes.pop("base"))}
    for key, given in changes.items():
        if key not in CHANGEABLE:
            raise InputError(f"{quoted(key)} can't be changed; these can: {', '.join(CHANGEABLE)}")
        if given is None:
            continue
        parsed[key] = parse_amount(given, GIB_SCALES) if key == "memory_gib" else parse_amount(given)
        if not 1e-6 <= parsed[key] <= 1e6:
            raise InputError(f"{key} must be above 0 and at most 1,000,000, not {quoted(given)}")
    return parsed if len(parsed) > 1 else parsed["base"]


def find_gpu(gpu: str | Mapping[str, Any]) -> Gpu:
    """The card that a validated scenario's `gpu` describes."""
    if isinstance(gpu, str):
        return all_gpus()[gpu]
    changes = {key: value for key, value in gpu.items() if key != "base"}
    if "memory_gib" in changes:
        changes["memory_basis"] = "given"
    return replace(all_gpus()[gpu["base"]], **changes)
