"""What `calc.estimate` returns for inference."""

from dataclasses import dataclass, field, replace

from calc.hardware.gpus import Gpu
from calc.results.findings import Conclusion
from calc.results.notes import Note, sentences, warnings_among
from calc.results.records import ByteRange, HeadlineMemory, Record, Verdict, internal
from calc.scenario import Scenario
from calc.serving.deployment import Deployment, Memory, Placed, Spill


@dataclass(frozen=True)
class Estimate(Record):
    low: float
    expected: float
    high: float


@dataclass(frozen=True)
class Split(Record):
    tensor_parallel: int
    pipeline_parallel: int

    @property
    def gpus(self) -> int:
        return self.tensor_parallel * self.pipeline_parallel


@dataclass(frozen=True)
class Traffic(Record):
    """Over all replicas. A service that generates nothing has only a first token: its answer."""

    output_tokens_per_second: Estimate
    token_seconds: Estimate
    first_token_seconds: Estimate
    first_token_p95_seconds: Estimate
    usd_per_million_tokens: Estimate | None  # generated, with prompts paid for; or read, where none are generated
    requests_per_second: float  # that it completes
    max_requests_per_second: float
    usd_per_month: float | None
    saturated: bool
    meets_targets: bool


@dataclass(frozen=True)
class InferenceResult(Record):
    """Bytes are for the fullest GPU. Concurrency, rates and cost are for one replica."""

    verdict: Verdict = field(init=False)
    certain: bool = field(init=False)  # False where a doubt could change the verdict
    headline: str = field(init=False)
    device_bytes: ByteRange
    needed_bytes: int  # what the card must have for `fits`
    breakdown: dict[str, int]  # weights, kv_cache (the batch's), working, overhead
    weights_bytes: int
    kv_bytes_per_sequence: int
    kv_pool_bytes: int
    max_concurrency: float
    host_bytes: int
    checkpoint_bytes: int  # the whole model's weights, as its files hold them
    replicas: int
    longest_context: int | None  # where the batch doesn't fit: the longest at which it would, or None
    fewest_gpus: Split | None  # and the smallest split on which it would
    fewest_cpu_expert_layers: int | None  # and, in llama.cpp, the layers whose experts would have to stay in RAM
    gpu_layers: int | None  # llama.cpp's -ngl; None where the host can't hold the rest
    device_map: dict[str, int | str] | None  # with `max_memory`
    transfer_seconds: float  # CPU to GPU, for each token
    decode_tokens_per_second: Estimate  # one user alone
    batch_tokens_per_second: Estimate  # all of `batch` together
    first_token_seconds: Estimate | None
    batch_first_token_seconds: Estimate | None
    usd_per_million_tokens: Estimate | None  # generated, at `batch`
    traffic: Traffic | None  # with `input_tokens`, where the server starts
    parameters: int
    rough: bool
    refusals: tuple[Note, ...] = field(init=False)
    warnings: tuple[Note, ...] = field(init=False)
    notes: tuple[str, ...] = field(init=False)
    scenario: Scenario
    job: Deployment = internal()
    card: Gpu = internal()  # the fullest
    placed: tuple[Placed, ...] = internal()
    spill: Spill = internal()
    memory: Memory = internal()
    headline_memory: HeadlineMemory = internal()
    starts: bool = internal()  # on the figures alone
    limit: int | None = internal()  # max_memory's for the fullest GPU, where it is under the card's
    conclusion: Conclusion = internal()
    ways: str = internal()  # the headline's sentence on what would fit
    _modelled_headline: str = field(repr=False, compare=False)
    _notes: tuple[Note, ...] = field(repr=False)  # warnings and remarks; the conclusion has the rest

    def __post_init__(self) -> None:
        conclusion = self.conclusion
        notes = (*conclusion.notes, *self._notes)
        object.__setattr__(self, "verdict", conclusion.verdict)
        object.__setattr__(self, "certain", conclusion.certain)
        object.__setattr__(self, "headline", conclusion.headline(self._modelled_headline))
        object.__setattr__(self, "refusals", conclusion.refusals)
        object.__setattr__(self, "warnings", warnings_among(notes))
        object.__setattr__(self, "notes", sentences(notes))

    @property
    def _deployment(self) -> Deployment:
        return self.job

    @property
    def _spill(self) -> Spill:
        return self.spill

    @property
    def _memory(self) -> Memory:
        return self.memory

    @property
    def _conclusion(self) -> Conclusion:
        return self.conclusion

    def _repr_html_(self) -> str:
        from calc.serving.notebook_view import as_html  # which imports this module

        return as_html(self)

    def _with_notes(self, notes: tuple[Note, ...]) -> "InferenceResult":
        return replace(self, _notes=(*notes, *self._notes))

    with_notes = _with_notes
