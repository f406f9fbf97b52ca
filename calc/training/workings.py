"""How a training result comes about. Whatever takes the allocator waits until it is asked for."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from math import ceil

from calc.device.fit import Demand, Fit, judge
from calc.device.program import BLOCK_BYTES, Buffer, Part
from calc.device.rates import Efficiency, efficiency_of
from calc.device.tally import Moment, Tally
from calc.job import unmodelled
from calc.job.frameworks import sharding_of
from calc.job.job import Job
from calc.job.resolving import host_ram_bytes
from calc.job.tasks import TEXT
from calc.models.source import Model
from calc.profiles.format import CHECKPOINT, FUSED_GATE, MEDIA
from calc.profiles.graph import Graph
from calc.profiles.profile import Profile, Work
from calc.profiles.supply import profile_for
from calc.results.notes import Note, refusals_among
from calc.results.records import Verdict, worst
from calc.store import MemoryCache
from calc.training.evaluation import Evaluation, evaluation_of
from calc.training.generation import ROLLOUTS
from calc.training.movement import Collective, Movement
from calc.training.passes import Sizes, passes_of, sizes_at
from calc.training.program import GENERATION, PHASES, STEADY_STEP, offloads_checkpoints, outline_of, training_program
from calc.training.refusals import findings_of
from calc.training.stages import Place, rank_passes, stages_of
from calc.training.timing import StepTime, step_time
from calc.units import DTYPE_BYTES, GIB

# How far a profile may be off, as a share of what comes and goes; docs/accuracy.md gives their basis.
_INEXACT_SHARE, _INT8_SHARE, _ROUGH_SHARE = 0.15, 0.3, 0.5
# TRL's seven published Ulysses runs that we are low on show 3.5 to 6.5 GiB more, at any length. We don't know why.
_ULYSSES_BYTES = int(6.5 * GIB)

_demands: MemoryCache[Demand] = MemoryCache(256)  # a search or a plan tries one run on many cards


Supply = Callable[[Model, Graph, int, int], Profile]  # at a batch and a length


class Workings:
    def __init__(self, job: Job, supply: Supply = profile_for, block_bytes: int = BLOCK_BYTES, rank: int = 0) -> None:
        """Traces what it must, so that nothing later has to.

        A `block_bytes` of 1 leaves out CUDA's rounding and workspaces, to compare with a run on the CPU. `rank`
        is the GPU's place in its pipeline.
        """
        run = job.run
        self.job, self.gpu, self._supply, self._block_bytes = job, job.gpu, supply, block_bytes
        teacher = job.teacher and passes_of(
            supply(job.teacher, job.teacher_graph, job.sequences, run.seq_len), "none", None
        )
        extent, has_own_model = job.extent(job.sequences), job.framework.has_own_model
        # A framework's own model takes one path at every shape.
        shape = (2, 1) if has_own_model else (job.sequences, ceil(extent.length))
        self.profile = supply(job.framework.traced(job.model), job.graph, *shape)
        self.passes = self.whole = passes_of(self.profile, run.quantization, run.shared_groups, teacher)
        self.rank, sharding = rank, sharding_of(run)
        if sharding.is_staged:
            self.passes = rank_passes(self.whole, Place(rank, job.mesh.pipeline, job.virtual_stages))
        self.weights = self.passes.weights
        frozen = (teacher.weights,) if teacher else (self.weights.frozen,) if job.objective.keeps_copy(run) else ()
        self.sharding = sharding(run, job.mesh, self.passes, frozen)
        self.sizes = sizes_at(self.whole, extent, offloads_checkpoints(run), block_bytes)
        self._workspace_bytes = job.gpu.traits.blas_workspace_bytes * (block_bytes > 1)
        self.evaluation_sizes: Sizes | None = None
        if run.eval_batch and not has_own_model:
            self.evaluation_sizes = self._sizes_of(job.evaluation_graph, run.eval_batch * job.objective.sequences)
        self.generation = ROLLOUTS[run.rollout](job, self.sharding, self._sizes_of) if job.generates else None

    @cached_property
    def ranks(self) -> dict[int, "Workings"]:
        """Of a pipeline's ranks with like stages only the first, which has the most microbatches in flight."""
        job, found = self.job, dict[tuple[object, ...], int]()
        stages = stages_of(self.whole, job.mesh.pipeline * job.virtual_stages)
        for rank in range(job.mesh.pipeline):
            found.setdefault(stages[rank :: job.mesh.pipeline], rank)
        return {rank: self.at_rank(rank) for rank in found.values()}

    def at_rank(self, rank: int) -> "Workings":
        return self if rank == self.rank else Workings(self.job, self._supply, self._block_bytes, rank)

    @property
    def fullest(self) -> "Workings":
        return self if self.job.mesh.pipeline == 1 else max(self.ranks.values(), key=lambda own: own.demand.peak)

    def _sizes_of(self, graph: Graph, sequences: int, length: int | None = None) -> Sizes:
        job, extent = self.job, self.job.extent(sequences, length)
        profile = self._supply(job.model, graph, sequences, ceil(extent.length))
        passes = passes_of(profile, job.run.quantization, job.run.shared_groups)
        return sizes_at(passes, extent, False, self._block_bytes)

    @property
    def all_sizes(self) -> list[Sizes]:
        """Of every pass that the run plays."""
        generation = (*self.generation.own_passes, self.generation.scoring) if self.generation else ()
        return [own for own in (self.sizes, self.sizes.teacher, self.evaluation_sizes, *generation) if own]

    @cached_property
    def evaluation(self) -> Evaluation | None:
        return evaluation_of(self.sharding, self.evaluation_sizes) if self.evaluation_sizes else None

    @property
    def _waiting_media(self) -> list[Buffer]:
        """The Trainer puts all of a step's batches on the GPU before it runs the first."""
        job = self.job
        if job.run.grad_accum == 1 or (job.task.takes == TEXT and not job.graph.images):
            return []
        size = (job.run.grad_accum - 1) * self.sizes.made_by_forward(MEDIA)
        return [Buffer("inputs of the step's other microbatches", Part.ACTIVATIONS, size)]

    @property
    def hidden_bytes(self) -> float:
        """Of one microbatch between two stages."""
        job = self.job
        return (
            job.sequences * self.sizes.extent.length * job.model.inventory.width * DTYPE_BYTES[job.graph.weight_dtype]
        )

    @property
    def _pipeline_buffers(self) -> list[Buffer]:
        """torch's stages have a buffer to receive each microbatch of a step, in each direction."""
        job = self.job
        if job.mesh.pipeline == 1 or self.sharding.library != "fsdp":
            return []
        inlets = 2 * job.virtual_stages - (self.rank == 0) - (self.rank == job.mesh.pipeline - 1)
        return [
            Buffer("pipeline's receive buffers", Part.COMMUNICATION, inlets * job.run.grad_accum * self.hidden_bytes)
        ]

    @cached_property
    def demand(self) -> Demand:
        run = self.job.run
        evaluated = self.evaluation_sizes and (self.evaluation_sizes, run.eval_rows_kept, self.job.mesh)
        whole = outline_of(self.sharding), self.sharding.optimizer, self.sizes, self._workspace_bytes
        resident = (
            *self._waiting_media,
            *self._pipeline_buffers,
            *(self.generation.resident if self.generation else ()),
        )
        rollout = self.generation and (run.rollout, run.gpu_memory_utilization, self.gpu.memory_bytes)
        key = *whole, evaluated, run.saves != "none", run.allocator, resident, rollout, *self.all_sizes
        if known := _demands.get(key):
            return known
        generating, evaluating = (own.passages if own else () for own in (self.generation, self.evaluation))
        program = training_program(self.sharding, self.sizes, self._workspace_bytes, resident, generating, evaluating)
        tally = Tally(program)
        return _demands.put(key, Demand(tally, run.allocator == "expandable", tally.ends[STEADY_STEP]))

    @cached_property
    def fit(self) -> Fit:
        sharding = self.sharding
        return Fit(
            self.demand,
            self.gpu,
            connections=self.job.mesh.connections + bool(self.server_gpus) or sharding.library == "deepspeed",
            doubt_bytes=self._doubt_bytes(),
            paged_bytes=sharding.state_bytes.paged if sharding.optimizer.paged and not sharding.offloads else 0,
            shared_bytes=self.host_bytes["training"] if self.gpu.host_link == "unified" else 0,
        )

    def _doubt_bytes(self) -> int:
        """What the run may take beyond its program."""
        profile, graph = self.profile, self.job.graph
        # With no outliers in its input, an int8 layer leaves its output in fp32.
        follows_values = graph.quantized_bits == 8 and graph.kbit_upcast and graph.autocast != "none"
        is_inexact = profile.scans or not profile.exact
        share = max(_ROUGH_SHARE * bool(profile.rough), _INEXACT_SHARE * is_inexact, _INT8_SHARE * follows_values)
        # Some tools fuse norms and rotary but not the gate. That saves one more tensor, and backward makes two.
        gate_copies = 2 + (1 if graph.checkpointing else self.passes.depth)
        gate = gate_copies * profile.kernels.get(FUSED_GATE, 0) * int(self.job.sequences * self.sizes.extent.length)
        ulysses = _ULYSSES_BYTES * (self.job.mesh.context > 1 and self.job.run.sharding.startswith("zero"))
        return int(share * self.demand.passing_bytes) + gate + ulysses + self._cache_doubt_bytes()

    def _cache_doubt_bytes(self) -> int:
        """`generate` replaces its cache at each token, and the program has only the first and the last."""
        if not self.generation:
            return 0
        from calc.serving.generate import MOST_SLACK  # only a run that generates loads the serving code

        spare = self.demand.peak - self.demand.tally.peaks[GENERATION]
        return max(int(MOST_SLACK * self.generation.cache_bytes) - spare, 0)

    @property
    def server_gpus(self) -> int:
        """Beside those that train."""
        return self.generation.server_gpus if self.generation else 0

    @cached_property
    def step_peak(self) -> Moment:
        return self.demand.tally.highest_moment(STEADY_STEP)

    @cached_property
    def run_peak(self) -> Moment:
        """The step's, unless another phase goes higher."""
        peaks = self.demand.tally.peaks
        if peaks[STEADY_STEP] == self.demand.peak:
            return self.step_peak
        return self.demand.tally.highest_moment(max(peaks, key=peaks.__getitem__))

    @cached_property
    def allocated_bytes(self) -> dict[str, int]:
        """By phase."""
        found: dict[str, int] = {}
        for section, size in self.demand.tally.peaks.items():
            found[PHASES[section]] = max(size, found.get(PHASES[section], 0))
        return found

    @property
    def offloaded_checkpoint_bytes(self) -> int:
        offloads = offloads_checkpoints(self.job.run)
        return self.job.task.sides * self.sizes.made_by_forward(CHECKPOINT) if offloads else 0

    @cached_property
    def host_parts(self) -> dict[Part, int]:
        """For one node, while it trains."""
        parts = self.sharding.host_parts() | {Part.ACTIVATIONS: self.offloaded_checkpoint_bytes}
        return {part: int(size * self.job.mesh.per_node) for part, size in parts.items() if size}

    @cached_property
    def host_bytes(self) -> dict[str, int]:
        """For one node, by phase."""
        training = sum(self.host_parts.values())
        found = {"loading": int(self.sharding.host_loading_bytes()), "training": training}
        if self.generation:
            found["generation"] = training
        if self.evaluation:
            found["evaluation"] = training + int(self.evaluation.kept_bytes * self.job.mesh.per_node)
        if self.job.run.saves != "none":
            found["saving"] = training + int(self.sharding.host_saving_bytes())
        return found

    @cached_property
    def host_need(self) -> tuple[str, float]:
        """The phase that takes most host RAM, with the paged states that a full card would push there."""
        spilled = min(self.fit.paged_bytes, max(0, self.fit.hopeful_bytes - self.gpu.memory_bytes))
        sizes = {
            phase: size + spilled * self.job.mesh.per_node * (phase != "loading")
            for phase, size in self.host_bytes.items()
        }
        return max(sizes.items(), key=lambda item: item[1])

    @cached_property
    def host_verdict(self) -> Verdict:
        return self._host_verdict_with(0)

    @cached_property
    def host_needed_bytes(self) -> float:
        """What a node must have for `fits`."""
        _, need = self.host_need
        pinning = self.sharding.pinning_slack_bytes() * self.job.mesh.per_node
        return max(need * self.job.run.host_safety_factor, self.host_bytes["training"] + pinning)

    def _host_verdict_with(self, extra_bytes: float) -> Verdict:
        _, need = self.host_need
        return judge(need + extra_bytes, self.host_needed_bytes + extra_bytes, host_ram_bytes(self.job.run))

    @cached_property
    def findings(self) -> tuple[Note, ...]:
        """The refusals and the doubts."""
        names = self.job.run.unmodelled
        left_out = unmodelled.findings(names, self._footprint) if names else ()
        rollout = self.generation.refusals() if self.generation else ()
        return *left_out, *findings_of(self.job, rollout), *self.sharding.doubts()

    @property
    def refusals(self) -> tuple[Note, ...]:
        return refusals_among(self.findings)

    @property
    def _footprint(self) -> unmodelled.Footprint:
        parts = self.step_peak.parts
        return unmodelled.Footprint(
            passing=self.demand.passing_bytes,
            weights=parts[Part.WEIGHTS],
            parameters=self.job.model.inventory.parameters,
            trained=self.weights.trainable,
            states=parts[Part.OPTIMIZER] + parts[Part.GRADIENTS],
            logits=self.job.whole_logits,
        )

    @cached_property
    def verdict(self) -> Verdict:
        """On what is modelled, with the doubts aside."""
        if self.refusals or self.host_verdict == "oom":
            return "oom"
        return worst(self.fit.verdict, self.host_verdict)

    def verdict_with(self, extra_bytes: float, extra_host_bytes: float) -> Verdict:
        return worst(self.fit.verdict_with(extra_bytes), self._host_verdict_with(extra_host_bytes))

    @cached_property
    def movement(self) -> Movement:
        movement = self.sharding.movement()
        moved = self.job.run.grad_accum * self.offloaded_checkpoint_bytes
        movement.to_host += moved
        movement.to_gpu += moved
        gathers = self.generation.gathers if self.generation else 0
        gathers += 2 * (self.job.task.sides - 1) * self.job.run.grad_accum * self.sharding.shards_weights
        if gathers:
            size, calls = self.passes.through_depth("bytes"), self.passes.depth + 1
            movement.collectives.append(Collective("all-gather", gathers * size, gathers * calls, "nothing"))
        return movement

    @cached_property
    def work(self) -> Work:
        """Of one microbatch, with the reference's pass over it wherever that comes."""
        work = self.sizes.work
        if (sides := self.job.task.sides) > 1:
            return Counter({name: sides * amount for name, amount in work.items()})
        scoring = self.generation and self.generation.scoring
        return work + scoring.work_as_reference if scoring else work

    @cached_property
    def time(self) -> StepTime | None:
        return self.time_at(efficiency_of(self.gpu))

    def time_at(self, efficiency: Efficiency) -> StepTime | None:
        generating = self.generation.seconds if self.generation and self.gpu.half_tflops else 0
        return step_time(self.job, self.stage_work, self.hidden_bytes, self.movement, efficiency, generating)

    @cached_property
    def stage_work(self) -> list[Work]:
        """For each stage of the pipeline, or for the whole model as one."""
        if self.job.mesh.pipeline == 1:
            return [self.work]
        stages = stages_of(self.whole, self.job.mesh.pipeline * self.job.virtual_stages)
        work = {stage: self.profile.work(self.sizes.extent, stage.segments) for stage in set(stages)}
        return [work[stage] for stage in stages]
