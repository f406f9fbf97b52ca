"""Tries a workload's scenario on a pool's GPUs. The planner chooses only the fields that the user left out."""

import json
import time
from math import ceil, inf
from typing import Any, NamedTuple

from calc.errors import InputError, UnavailableError
from calc.estimation import estimate
from calc.fleet.defaults import SAVINGS
from calc.fleet.format import Plan, Pool, Workload
from calc.fleet.ways import Fields, Sizer, Way
from calc.models.source import load_model
from calc.scenario import Scenario, field_specs, is_set
from calc.scenario.fields import as_text
from calc.serving.resolving import find_source
from calc.store import MemoryCache, digest
from calc.units import GIB, MIB, format_bytes


class Outcome(NamedTuple):
    """What the planner needs of an estimate."""

    verdict: str  # also "refused", and "near" for tight or oom where nobody has asked which
    source: Scenario | str  # what was estimated, or why it was refused
    ram_bytes: float = 0  # on each node, before any margin
    rate: float | None = None  # tokens a second: of the whole job, or for each user of a service
    step_seconds: float | None = None
    sequences: float = 0
    too_slow: bool = False  # for its traffic or its targets
    safe_ram_bytes: float = 0  # with a training run's margin

    @property
    def sentence(self) -> str:
        """Few are ever read, and a training run's takes the allocator."""
        if isinstance(self.source, str):
            return self.source
        return estimate(self.source).headline.partition(" It would fit")[0].partition(" Neither a")[0].rstrip(".") + "."


_trials: MemoryCache[Outcome] = MemoryCache(30_000)
# The share is of what comes and goes. Of 1,100 played runs of the benchmark, none failed with more than 0.3 to spare.
_SPARE_SHARE, _SPARE_BYTES = 0.35, 512 * MIB


def _quick_verdict(result: Any, allow_tight: bool) -> str:
    """The allocator takes most of an estimate's time, and few of a job's ways are ever used."""
    if _has_room_to_spare(result):
        return "fits"
    fit = result.memory.fit
    return result.verdict if allow_tight or fit.is_hopeless or fit.fits else "near"


def _has_room_to_spare(result: Any) -> bool:
    fit = result.memory.fit
    has_room = fit.gpu.memory_bytes - fit.hopeful_bytes >= _SPARE_SHARE * fit.demand.passing_bytes + _SPARE_BYTES
    return has_room and not result.findings and result.host.verdict == "fits"


class ScenarioSizer(Sizer):
    """Past `deadline`, a reading of `time.monotonic`, it refuses to go on."""

    def __init__(self, plan: Plan, workload: Workload, deadline: float) -> None:
        super().__init__(plan, workload)
        assert workload.scenario
        self._given, self._deadline = workload.scenario, deadline
        self._trusts = True  # that a run with room to spare fits, without the allocator
        self._window: int | None = None  # minutes; set once savings are to be tried
        self._check_time()
        model = find_source(self._given).model if workload.is_service else load_model(self._given.model)
        # Only a preset is sure to be public, and the same tomorrow.
        self._trials = _trials if model.preset_id else MemoryCache(5000)
        self._key = digest(self._given.to_dict() | {"tokens": None})

    def scenario(self, way: Way, pool: Pool) -> Scenario:
        site = {"host_ram_gib": pool.ram_gib, "usd_per_gpu_hour": pool.price + pool.owning_price}
        return self._given.model_copy(update=way.fields | {k: v for k, v in site.items() if self._get(k) is None})

    def try_savings(self, minutes: int) -> bool:
        if self._window is not None:
            return False
        self._window = minutes
        self._known.clear()
        return True

    def confirm(self, way: Way) -> bool:
        if not self._trusts or self._accepts(self._trial(way.fields, trusting=False)):
            return True
        self._trusts = False
        self._known.clear()
        return False

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise UnavailableError(
                "Sizing this plan took too long and was stopped. Traces are kept, so trying again may go further. "
                "`vramplan plan` on your own machine has no such limit."
            )

    def _get(self, name: str) -> Any:
        return getattr(self._given, name) if is_set(self._given, name) else None

    def _nodes_for(self, gpus: int, pool: Pool, most: int, replica: int = 1) -> int | None:
        """The fewest nodes that share the GPUs evenly, or as many as the user set. None splits a replica needlessly."""
        whole = replica if replica <= pool.gpus_per_node and not self._get("nodes") else 1
        counts = [self._given.nodes] if self._get("nodes") else range(ceil(gpus / pool.gpus_per_node), most + 1)
        even = (n for n in counts if n <= most and gpus % (n * whole) == 0 and gpus <= n * pool.gpus_per_node)
        return next(even, None)

    def _trial(self, fields: Fields, trusting: bool = True) -> Outcome:
        trusting = trusting and self._trusts and not self._workload.is_service
        key = self._key, json.dumps(fields), trusting, self._plan.allow_tight
        if known := self._trials.get(key):
            return known
        self._check_time()
        # One trial serves every pool of that card, so `_way` is what holds it to a pool's RAM.
        ram_gib = self._get("host_ram_gib") or field_specs()["host_ram_gib"].high
        try:
            result: Any = estimate(self._given.model_copy(update=fields | {"host_ram_gib": ram_gib}))
        except UnavailableError:
            raise
        except InputError as error:
            return self._trials.put(key, Outcome("refused", str(error)))
        run = result.scenario
        if run.kind == "inference":
            rate, traffic = result.batch_tokens_per_second.expected / run.batch, result.traffic
            if traffic:
                rate = 1 / traffic.token_seconds.expected if traffic.token_seconds.expected else inf
            too_slow = bool(traffic and not traffic.meets_targets)
            trial = Outcome(result.verdict, run, result.host_bytes, rate, 0, result.max_concurrency, too_slow)
            return self._trials.put(key, trial)
        _, ram = result.host.peak
        verdict = _quick_verdict(result, self._plan.allow_tight) if trusting else result.verdict
        trial = Outcome(verdict, run, ram, result.tokens_per_second, result.step_seconds)
        return self._trials.put(key, trial._replace(safe_ram_bytes=result.host.needed_bytes))

    def _accepts(self, trial: Outcome) -> bool:
        fits = trial.verdict == "fits" or (trial.verdict == "tight" and self._plan.allow_tight)
        return fits and not trial.too_slow

    def _why_not(self, trial: Outcome, fields: Fields) -> str:
        if trial.verdict == "refused":
            return trial.sentence
        shown = (name for name in fields if name in ("sharding", "offload") or name in SAVINGS)
        layout = "".join(f", {name} {as_text(fields[name])}" for name in shown if fields[name] != self._usual(name))
        is_tight = isinstance(trial.source, Scenario) and estimate(trial.source).verdict == "tight"
        hint = " Set allow_tight to accept that." * (is_tight and not self._plan.allow_tight)
        sentence = "it " * trial.sentence.startswith("Fits") + trial.sentence[0].lower() + trial.sentence[1:]
        return f"On {fields['gpus']} GPU{'s' * (fields['gpus'] > 1)}{layout}, {sentence}{hint}"

    def _usual(self, name: str) -> Any:
        return getattr(self._given, name) if name in SAVINGS else "none"

    def _way(self, fields: Fields, trial: Outcome, pool: Pool, minutes: int) -> Way | str:
        """The way, or why the node's RAM rules it out."""
        capacity = (pool.ram_gib or inf) * GIB
        ram = max(trial.ram_bytes, trial.safe_ram_bytes)
        if asked := self._get("host_ram_gib"):
            ram = asked * GIB
        elif self._plan.allow_tight and trial.ram_bytes <= capacity:
            ram = min(ram, capacity)
        if ram > capacity:
            return f"It needs {format_bytes(ram)} of host RAM, and a node has {format_bytes(capacity)}."
        return Way(
            fields, fields["nodes"], fields["gpus"] if fields["nodes"] == 1 else pool.gpus_per_node, ram, minutes
        )
