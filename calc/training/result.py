"""The answer for a training run."""

from dataclasses import dataclass, field

from calc.hardware import Gpu
from calc.results import ByteRange, Range, Record, Verdict
from calc.scenario import Scenario
from calc.training.layout import Layout
from calc.training.replay import Replay
from calc.training.timing import StepTime, Work
from calc.training.verdict import Card
from calc.training.zero import DeepSpeedEstimate


@dataclass(frozen=True)
class Breakdown(Record):
    weights: int
    gradients: int
    optimizer: int
    activations: int
    temporary: int
    communication: int


@dataclass(frozen=True)
class Workings:
    """How the figures came about, for the views."""

    model_name: str
    gpu: Gpu
    layout: Layout
    replay: Replay
    card: Card
    work: Work
    time: StepTime | None
    host_parts: dict[str, int]  # for one node
    warnings: tuple[str, ...]  # the notes that belong beside the verdict
    unchecked: tuple[str, ...]  # what no measured run covers


@dataclass(frozen=True)
class TrainingResult(Record):
    verdict: Verdict
    headline: str
    device_bytes: ByteRange
    needed_bytes: int
    peak_allocated_bytes: int
    breakdown: Breakdown
    parameters: int
    trainable_parameters: int
    host_bytes: int
    host_loading_bytes: int
    transfer_seconds: float
    step_seconds: float | None
    step_seconds_range: Range | None
    tokens_per_second: float | None
    mfu: float | None
    run_seconds: float | None
    run_usd: float | None
    deepspeed_estimate: DeepSpeedEstimate | None
    rough: bool
    notes: tuple[str, ...]
    scenario: Scenario
    _workings: Workings = field(repr=False, compare=False)
