"""The answer for a training run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from calc.device.program import Part
from calc.device.rates import FITTED, transfer_seconds
from calc.profiles.format import CONVOLUTION
from calc.results.findings import Conclusion, conclude
from calc.results.notes import Note, sentences, warnings_among
from calc.results.records import ByteRange, Range, Record, Verdict, plain
from calc.scenario import Scenario
from calc.training import remarks
from calc.training.deepspeed_estimate import DeepSpeedEstimate, deepspeed_estimate
from calc.training.headline import headline_of
from calc.training.program import FIRST_STEP, STEADY_STEP
from calc.training.timeline import timeline
from calc.training.timing import model_flops
from calc.training.workings import Workings

if TYPE_CHECKING:
    import pandas

PRICED_TOKENS = 10**9  # what a time and a cost are shown for, where the scenario gives no `tokens`
# Factors either side of our step time: enough for every measured run, and more where nothing like the run was timed.
_TIME_SPREAD, _UNTIMED_SPREAD = 1.4, 1.7
_CLOSELY_FITTED = FITTED.keys() - {"hopper"}  # whose runs come from many hosts, and some wait on their CPU
_KEYS = (
    *("verdict", "certain", "headline", "device_bytes", "needed_bytes", "peak_allocated_bytes", "peak_reserved_bytes"),
    *("breakdown", "phases", "parameters", "trainable_parameters", "host_bytes", "host_loading_bytes"),
    *("transfer_seconds", "step_seconds", "step_seconds_range", "tokens_per_second", "mfu", "run_seconds", "run_usd"),
    *("gpu_hours", "deepspeed_estimate", "rough", "refusals", "warnings", "notes", "scenario"),
)


@dataclass(frozen=True)
class Breakdown(Record):
    weights: int
    gradients: int
    optimizer: int
    activations: int
    temporary: int
    communication: int
    rollout: int


@dataclass(frozen=True)
class Phase(Record):
    allocated_bytes: int
    host_bytes: int


@dataclass(frozen=True, eq=False, repr=False)
class TrainingResult:
    """Each figure is worked out when it is first read, so a search pays for the allocator only where it asks."""

    _workings: Workings
    _given_notes: tuple[Note, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {key: plain(getattr(self, key)) for key in _KEYS}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrainingResult) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.peak_allocated_bytes)

    def __repr__(self) -> str:
        return f"TrainingResult({', '.join(f'{key}={getattr(self, key)!r}' for key in _KEYS)})"

    def _repr_html_(self) -> str:
        from calc.training.wording import as_html  # which imports this module

        return as_html(self)

    def _with_notes(self, notes: tuple[Note, ...]) -> "TrainingResult":
        return replace(self, _given_notes=notes)

    @property
    def scenario(self) -> Scenario:
        return self._workings.job.run

    @cached_property
    def _conclusion(self) -> Conclusion:
        workings = self._workings
        return conclude(workings.verdict, workings.findings, workings.verdict_with)

    @property
    def refusals(self) -> tuple[Note, ...]:
        return self._workings.refusals

    @property
    def certain(self) -> bool:
        return self._conclusion.certain

    @property
    def verdict(self) -> Verdict:
        return self._conclusion.verdict

    @cached_property
    def headline(self) -> str:
        return self._conclusion.headline(headline_of(self._workings))

    @property
    def device_bytes(self) -> ByteRange:
        return self._workings.fit.shown

    @property
    def needed_bytes(self) -> int:
        return self._workings.fit.needed_bytes

    @property
    def peak_allocated_bytes(self) -> int:
        return self._workings.demand.tally.peaks[STEADY_STEP]

    @property
    def peak_reserved_bytes(self) -> int:
        return max(self._workings.fit.playback.peaks[step] for step in (FIRST_STEP, STEADY_STEP))

    @cached_property
    def breakdown(self) -> Breakdown:
        return Breakdown(*self._workings.step_peak.parts)

    @property
    def phases(self) -> dict[str, Phase]:
        host = self._workings.host_bytes
        return {phase: Phase(size, host[phase]) for phase, size in self._workings.allocated_bytes.items()}

    @property
    def parameters(self) -> int:
        workings = self._workings
        return workings.job.model.inventory.parameters if self._is_split else workings.weights.parameters

    @property
    def _is_split(self) -> bool:
        """The traced weights are then one GPU's, or padded."""
        job = self._workings.job
        return job.framework.has_own_model or job.mesh.tensor * job.mesh.expert > 1

    @property
    def trainable_parameters(self) -> int:
        return (
            self.parameters if self._is_split and self.scenario.method == "full" else self._workings.weights.trainable
        )

    @property
    def host_bytes(self) -> int:
        return self._workings.host_bytes["training"]

    @property
    def host_loading_bytes(self) -> int:
        return self._workings.host_bytes["loading"]

    @property
    def transfer_seconds(self) -> float:
        movement = self._workings.movement
        return transfer_seconds(movement.to_host + movement.to_gpu, self._workings.gpu)

    @property
    def _ideal_seconds(self) -> float | None:
        """The step's model FLOPs at the GPU's peak rate."""
        workings, gpu = self._workings, self._workings.gpu
        tflops = gpu.fp32_tflops if workings.job.graph.compute_dtype == "fp32" else gpu.half_tflops
        flops = self.scenario.grad_accum * model_flops(workings.work) / workings.job.mesh.pipeline
        return flops / (1e12 * tflops) if tflops else None

    @cached_property
    def _timed(self) -> tuple[float | None, float]:
        """The step's time, and the factor by which it may be off."""
        run, workings, profile = self.scenario, self._workings, self._workings.profile
        if run.measured_step_seconds:
            return run.measured_step_seconds, 1.0
        if run.mfu and (ideal := self._ideal_seconds):
            return ideal / run.mfu, 1.0
        unusual = profile.rough or profile.scans or profile.expert_row_bytes or run.offload != "none" or run.nodes > 1
        unusual = unusual or workings.job.generates or CONVOLUTION in profile.kernels
        spread = _UNTIMED_SPREAD if unusual or workings.gpu.generation not in _CLOSELY_FITTED else _TIME_SPREAD
        return workings.time.seconds if workings.time else None, spread

    @property
    def step_seconds(self) -> float | None:
        return self._timed[0]

    @property
    def step_seconds_range(self) -> Range | None:
        seconds, spread = self._timed
        return Range(seconds / spread, seconds * spread) if seconds else None

    @property
    def tokens_per_second(self) -> float | None:
        return self._workings.job.tokens_per_step / self.step_seconds if self.step_seconds else None

    @property
    def mfu(self) -> float | None:
        ideal = self._ideal_seconds
        return ideal / self.step_seconds if ideal and self.step_seconds else None

    @property
    def run_seconds(self) -> float | None:
        tokens, seconds = self.scenario.tokens, self.step_seconds
        steps = -(-(tokens or 0) // self._workings.job.tokens_per_step)
        return steps * seconds / self.scenario.goodput if tokens and seconds else None

    @property
    def _billed_gpus(self) -> int:
        return self.scenario.gpus + self._workings.server_gpus

    @property
    def gpu_hours(self) -> float | None:
        return self.run_seconds / 3600 * self._billed_gpus if self.run_seconds else None

    @property
    def run_usd(self) -> float | None:
        hours, price = self.gpu_hours, self.scenario.usd_per_gpu_hour
        return hours * price if hours and price is not None else None

    @property
    def _priced_seconds(self) -> float | None:
        rate = self.tokens_per_second
        return self.run_seconds if self.scenario.tokens or not rate else PRICED_TOKENS / rate

    @property
    def _priced_usd(self) -> float | None:
        seconds, price = self._priced_seconds, self.scenario.usd_per_gpu_hour
        return None if seconds is None or price is None else seconds / 3600 * self._billed_gpus * price

    @property
    def deepspeed_estimate(self) -> DeepSpeedEstimate | None:
        run, weights = self.scenario, self._workings.weights
        if self._workings.sharding.library != "deepspeed":
            return None
        sizes = weights.parameters, weights.largest_elements
        return deepspeed_estimate(run.sharding, *sizes, run.gpus, run.nodes, run.offload, run.sharded_init)

    @property
    def rough(self) -> bool:
        return bool(self._workings.profile.rough)

    @cached_property
    def _notes(self) -> tuple[Note, ...]:
        return (*self._conclusion.notes, *self._given_notes, *remarks.notes_on(self._workings))

    def timeline(self) -> "pandas.DataFrame":
        """The run from loading to saving: a row for each moment, with the bytes of each part and those reserved."""
        import pandas

        run = timeline(self._workings)
        sizes = dict(zip((part.name.lower() for part in Part), run.parts.astype(int).T, strict=True))
        return pandas.DataFrame(
            {"section": run.sections, "doing": run.doing, **sizes, "reserved": run.reserved.astype(int)}
        )

    @property
    def warnings(self) -> tuple[Note, ...]:
        return warnings_among(self._notes)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return sentences(self._notes)
