"""The phase in which a step's completions are made and scored, as TRL runs it with each kind of rollout."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from calc.device.program import EMPTY_CACHE, Buffer, Part, Passage, Writer, written
from calc.device.rates import peer_gbs
from calc.job.job import Job
from calc.results.notes import Note, refusal, remark, warning
from calc.scenario import MAX_BATCH, Scenario
from calc.training.passes import Sizes
from calc.training.shardings import Sharding

if TYPE_CHECKING:
    from calc.serving.result import InferenceResult

_VLLM_BATCHED_TOKENS = 4096  # trl/generation/vllm_generation.py
_SERVER_GPUS = (1, 2, 4, 8)
Sizer = Callable[..., Sizes]  # for a graph, so many sequences, and a length if it is not the run's


class Rollout:
    """By the trained model's own `generate`."""

    server_gpus = 0

    def __init__(self, job: Job, sharding: Sharding, sizer: Sizer) -> None:
        self.job, self.run, self._sharding = job, job.run, sharding
        self.sequences = job.run.micro_batch * job.run.grad_accum  # on each GPU, all at once
        scores = "reference_model" in job.objective.fields and job.run.reference_model
        self.scoring = sizer(job.evaluation_graph, job.run.micro_batch) if scores else None
        self.own_passes = self._own_passes(sizer)

    def _own_passes(self, sizer: Sizer) -> tuple[Sizes, ...]:
        """Over the prompts, and for the last token."""
        run = self.run
        is_padded = run.padding or self.sequences > run.generations  # one prompt's copies are equally long
        options: dict[str, object] = {"padding": is_padded, "expand_kv": self.job.graph.expand_kv and not is_padded}
        if run.method != "full":  # peft's generate goes past the forward that accelerate wraps
            options["autocast"] = "none"
        graph = self.job.forward_graph(evaluation="token", loss="standard", use_cache=False, **options)
        return tuple(sizer(graph, self.sequences, run.seq_len - less) for less in (run.completion_len, 1))

    @property
    def resident(self) -> tuple[Buffer, ...]:
        """What stays on the GPU through training."""
        return ()

    @property
    def cache_bytes(self) -> float:
        """Where it is made anew for each token, a little larger."""
        return sum(-last.routine(last.passes.release).net for last in self.own_passes[1:])

    @property
    def passages(self) -> tuple[Passage, ...]:
        return *self._completing(), *((self.scoring.sized(written(self._score, self.scoring)),) if self.scoring else ())

    def _completing(self) -> tuple[Passage, ...]:
        prompts, last = self.own_passes
        return prompts.sized(written(self._start, prompts)), last.sized(written(self._finish, last))

    def _start(self, program: Writer, sizes: Sizes) -> None:
        self._sharding.generate(program, sizes.passes.forward + sizes.passes.decode)
        program.run(sizes.passes.release)

    def _finish(self, program: Writer, sizes: Sizes) -> None:
        program.run(sizes.passes.left_by_forward)
        self._sharding.generate(program, sizes.passes.decode)
        program.run(sizes.passes.release)

    def _score(self, program: Writer, sizes: Sizes) -> None:
        self._sharding.forward(program, sizes.passes.forward)
        program.run(sizes.passes.release)

    def _served(self, **fields: object) -> "InferenceResult":
        from calc.serving.estimate import estimate_inference  # only a run that generates loads the serving code

        run = self.run
        half_way = run.seq_len - run.completion_len // 2
        usual = {"model": run.model, "gpu": run.gpu, "batch": min(self.sequences, MAX_BATCH), "context": half_way}
        usual["engine"] = "vllm"  # on a Mac too, since TRL has no llama.cpp
        return estimate_inference(Scenario(kind="inference", **usual | fields))

    @cached_property
    def serving(self) -> "InferenceResult":
        """The same work as a deployment, whose rates it takes."""
        dtype = self.job.graph.compute_dtype
        return self._served(engine="transformers", weight_dtype=dtype, quantization=self.run.quantization)

    @property
    def gathers(self) -> int:
        return self._sharding.gathers_to_generate(self.run.completion_len)

    @property
    def seconds(self) -> float:
        """Without the scoring and the gathering of weights."""
        return self._seconds_for(self.sequences, self.serving)

    def _seconds_for(self, sequences: int, served: "InferenceResult") -> float:
        """Also where the engine would refuse, since a run that doesn't fit still has a time."""
        from calc.serving.speed import FullContext  # as in `_served`

        run, batch, speed = self.run, served.scenario.batch, FullContext(served._deployment, served._spill)
        first = speed.first_token_seconds(batch)
        reading = (first.expected if first else 0) * (run.seq_len - run.completion_len) / served.scenario.context
        return sequences / batch * reading + sequences * run.completion_len / speed.decode_rate(batch).expected

    def refusals(self) -> Iterator[Note]:
        return iter(())

    def notes(self) -> Iterator[Note]:
        if self.gathers > 1:
            wording = "FSDP gathers every weight for every token that it generates. vLLM is far faster here."
            yield warning("sharded_generation", wording)


class Colocated(Rollout):
    """vLLM has its share of each training GPU throughout."""

    def _own_passes(self, sizer: Sizer) -> tuple[Sizes, ...]:
        return ()

    @cached_property
    def _engine(self) -> "InferenceResult":
        return self._served(**self._settings, context=max(self.run.rollout_context or 0, self.run.seq_len))

    @property
    def _settings(self) -> dict[str, object]:
        return {"gpu_memory_utilization": self.run.gpu_memory_utilization, "max_batched_tokens": _VLLM_BATCHED_TOKENS}

    @cached_property
    def serving(self) -> "InferenceResult":
        """With as many sequences at once as its cache holds, half-way through their completions."""
        room = int(self._served(**self._settings).max_concurrency)
        return self._served(**self._settings, batch=max(min(self._requests, room, MAX_BATCH), 1))

    @property
    def _requests(self) -> int:
        return self.sequences

    @property
    def _share_bytes(self) -> float:
        return self.run.gpu_memory_utilization * self.job.gpu.memory_bytes

    @property
    def resident(self) -> tuple[Buffer, ...]:
        return (Buffer("vLLM's weights and cache", Part.ROLLOUT, self._share_bytes, "vLLM"),)

    def _completing(self) -> tuple[Passage, ...]:
        return (written(self._sharding.save),)  # the new weights go to vLLM as they would to a file, one at a time

    def refusals(self) -> Iterator[Note]:
        for note in self._engine.refusals:
            yield self._no_room if note.code == "no_room" else note

    @property
    def _no_room(self) -> Note:
        return refusal(
            "no_room_for_vllm",
            "vLLM's share of {share:g} can't hold its {weights:bytes} of weights and one sequence of {context:,} "
            "tokens. Raise gpu_memory_utilization, lower rollout_context, or give vLLM its own GPUs.",
            share=self.run.gpu_memory_utilization,
            weights=self._engine.weights_bytes,
            context=self._engine.scenario.context,
        )

    @property
    def gathers(self) -> int:
        return int(self._sharding.shards_weights)

    def notes(self) -> Iterator[Note]:
        wording = (
            "vLLM's part rests on our serving model and TRL's source, and has never been measured beside training."
        )
        yield remark("unmeasured_rollout", wording)
        if self._engine.max_concurrency >= 1 and self.serving.scenario.batch < self._requests:
            yield remark(
                "rollout_waves",
                "vLLM's cache holds {held:,} of the {wanted:,} completions at once, so the rest wait.",
                held=self.serving.scenario.batch,
                wanted=self._requests,
            )


class Sleeping(Colocated):
    """Between generations vLLM gives up its weights and cache, and keeps its graphs and buffers."""

    @property
    def resident(self) -> tuple[Buffer, ...]:
        size = max(self._engine.breakdown["overhead"] - self.job.gpu.traits.context_bytes, 0)
        return (Buffer("vLLM's graphs and buffers", Part.ROLLOUT, min(size, self._share_bytes), "vLLM"),)

    def _completing(self) -> tuple[Passage, ...]:
        return (written(self._awake),)

    def _awake(self, program: Writer) -> None:
        woken = Buffer("vLLM's weights and cache", Part.ROLLOUT, self._share_bytes - self.resident[0].bytes, "vLLM")
        program.run(EMPTY_CACHE)
        program.allocate(woken)
        self._sharding.save(program)
        program.free(woken)
        program.run(EMPTY_CACHE)


class Server(Colocated):
    """vLLM has GPUs of its own, of the same kind: the fewest on which it starts."""

    @cached_property
    def server_gpus(self) -> int:  # type: ignore[override]
        fitting = (gpus for gpus in _SERVER_GPUS if self._served(**_split(gpus), batch=1).verdict == "fits")
        return next(fitting, _SERVER_GPUS[-1])

    @property
    def _settings(self) -> dict[str, object]:
        return _split(self.server_gpus)

    @property
    def _requests(self) -> int:
        return self.sequences * self.job.mesh.data_parallel

    @property
    def resident(self) -> tuple[Buffer, ...]:
        return ()

    @property
    def _no_room(self) -> Note:
        return refusal("no_room_for_vllm", "vLLM can't serve this model on {gpus} GPUs.", gpus=self.server_gpus)

    @property
    def seconds(self) -> float:
        sending = self._engine.checkpoint_bytes / (1e9 * peer_gbs(self.job.gpu))
        return sending + self._seconds_for(self._requests, self.serving)

    def notes(self) -> Iterator[Note]:
        wording = "The vLLM server takes {gpus} more of these GPUs. The run's cost has them, and a plan books them."
        yield warning("rollout_server", wording, gpus=self.server_gpus)
        yield from super().notes()


def _split(gpus: int) -> dict[str, object]:
    return {"gpus": gpus, "tensor_parallel": gpus}


ROLLOUTS = {"transformers": Rollout, "vllm_colocated": Colocated, "vllm_sleeping": Sleeping, "vllm_server": Server}
