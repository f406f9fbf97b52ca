"""What may change in a deployment."""

from collections.abc import Iterator

from calc.job.resolving import host_ram_bytes
from calc.results.notes import remedy_of
from calc.scenario import GPUS_PER_NODE, MAX_BATCH, Scenario
from calc.search.advice.space import Changes, Choice, Effect, Rules, Space
from calc.serving.engines import ENGINES
from calc.serving.result import InferenceResult
from calc.serving.splits import has_plain_split
from calc.units import GIB

_EIGHT_BITS = ("fp8", "w8a8", "bnb-int8")
_HIGHEST_UTILISATION = 0.95  # above it, CUDA graphs and NCCL have no room
_HAVE_AXES = ("context", "max_sequences", "gpu_memory_utilization")
_LOWER_CAPS = (256, 64)
_NUMERICS = {"weight_dtype", "quantization"}
_SMALL_PREFILL = 2048  # vLLM's own default on small cards
_SHORTEST_CONTEXT = 512
_WEIGHT_SHARES = (0.85, 0.7, 0.5, 0.3, 0.15)  # of the card, to try as a device map's limit


def smaller_formats(now: Scenario) -> tuple[str, ...]:
    """Each is offered only to a model that is now stored in a larger one."""
    formats = ENGINES[now.engine].smaller_formats
    if now.quantization in formats:
        return formats[formats.index(now.quantization) + 1 :]
    if now.quantization == "none":
        return formats
    return formats[-1:] if now.quantization in _EIGHT_BITS else ()


class ServingSpace(Space):
    """All replicas together keep serving as many sequences as they do now."""

    def __init__(self, given: Scenario, current: InferenceResult, rules: Rules, fits: bool) -> None:
        resolved, longest = current.scenario, current.longest_context
        expert_layers = filter(None, [current.fewest_cpu_expert_layers])
        super().__init__(given, resolved, rules)
        self._job = current.job
        self._fits, engine = fits, ENGINES[resolved.engine]
        self._replicas = resolved.gpus // (resolved.tensor_parallel * resolved.pipeline_parallel)
        self.add_hardware()
        if resolved.max_memory or resolved.other_gpus or resolved.tensor_split:  # it names the GPUs and their sizes
            self.add_axis("gpu", ())
            self.add_axis("gpus", ())
        self.add_axis(self.LAYOUT, self._splits())
        remedy = remedy_of(current.refusals)
        own_axis = {name: value for name, value in remedy.items() if name not in _HAVE_AXES}
        effect = Effect.NONE if _NUMERICS.isdisjoint(own_axis) else Effect.NUMERICS
        self.add_axis("remedy", [Choice(own_axis, effect)])
        self.add_axis("sequences", self._caps(remedy.get("max_sequences")))
        self.add_axis("experts", (Choice({"cpu_expert_layers": count}) for count in expert_layers))
        if engine.pooled:
            utilisation = max(resolved.gpu_memory_utilization, _HIGHEST_UTILISATION)
            utilisation = remedy.get("gpu_memory_utilization", utilisation)
            self.add_axis("utilisation", [Choice({"gpu_memory_utilization": utilisation})])
            self.add_axis("prefill", [Choice({"max_batched_tokens": min(resolved.max_batched_tokens, _SMALL_PREFILL)})])
        self.add_axis("quantization", self._formats())
        smaller = engine.smaller_caches
        smaller = smaller[smaller.index(resolved.kv_dtype) + 1 :] if resolved.kv_dtype in smaller else smaller
        self.add_axis("kv_dtype", (Choice({"kv_dtype": dtype}, Effect.NUMERICS) for dtype in smaller))
        halves = {resolved.context >> halvings for halvings in range(1, 5)} | {(longest or 0) // 256 * 256}
        halves.add(remedy.get("context", 0))
        lengths = [] if fits else sorted((length for length in halves if length >= _SHORTEST_CONTEXT), reverse=True)
        self.add_axis("context", (Choice({"context": length}, Effect.SHORTER) for length in lengths))
        self.adapt_to_the_tool()

    def _splits(self) -> Iterator[Choice]:
        now = self.now
        most = max(choice.fields.get("gpus", now.gpus) for choice in self.axes["gpus"])
        tensor = (1, 2, 4, GPUS_PER_NODE) if now.engine != "llama.cpp" else (1,)
        splits = {(ranks, stages) for ranks in tensor for stages in (1, 2, 4, 8, now.gpus // ranks or 1)}
        for ranks, stages in sorted(splits, key=lambda split: (split[0] * split[1], split[1])):
            fills_gpus = ranks * stages <= most and (
                stages == 1 or ranks in (1, GPUS_PER_NODE) or most <= GPUS_PER_NODE
            )
            if fills_gpus and has_plain_split(self._job):
                yield Choice({"tensor_parallel": ranks, "pipeline_parallel": stages})

    def _caps(self, named: int | None) -> Iterator[Choice]:
        """A lower cap shrinks the sampler and SGLang's graphs, and needs fewer of a recurrent model's blocks."""
        if self._fits or not ENGINES[self.now.engine].pooled:
            return
        for cap in sorted({named or 0, *_LOWER_CAPS}, reverse=True):
            if self.now.batch <= cap < (self.now.max_sequences or 0):
                yield Choice({"max_sequences": cap})

    def _formats(self) -> Iterator[Choice]:
        if self.now.weight_dtype == "fp32":
            yield Choice({"weight_dtype": self.gpu.half_dtype}, Effect.NUMERICS)
        yield from (Choice({"quantization": name}, Effect.NUMERICS) for name in smaller_formats(self.now))

    def settle(self, fields: Changes) -> tuple[Changes, Effect] | None:
        now = self.now
        fields = self.settle_hardware(fields)
        gpus = fields.get("gpus", now.gpus)
        split = fields.get("tensor_parallel", now.tensor_parallel) * fields.get(
            "pipeline_parallel", now.pipeline_parallel
        )
        if gpus % split:
            return None
        batch = -(-now.batch * self._replicas // (gpus // split))
        if batch > MAX_BATCH or gpus // split > now.batch * self._replicas:  # a replica would stand idle
            return None
        return fields | {
            "batch": now.batch if "batch" in self.rules.locked and batch < now.batch else batch
        }, Effect.NONE

    def extras(self) -> Iterator[list[Changes]]:
        """Offload: only transformers streams layers from host RAM."""
        now = self.now
        if self._fits or now.engine == "llama.cpp" or now.tensor_parallel > 1:
            return
        host = f"{int(min(host_ram_bytes(now) / GIB, 2**16))}GiB"
        ladder = []
        for share in _WEIGHT_SHARES:
            limit = f"{int(share * self.gpu.memory_bytes / GIB * 1024)}MiB"
            limits = dict.fromkeys(map(str, range(now.pipeline_parallel)), limit) | {"cpu": host}
            kv_dtype = {"kv_dtype": "auto"} if now.kv_dtype == "fp8" else {}
            ladder.append(self.changed({"engine": "transformers", "max_memory": limits} | kv_dtype))
        if not ladder[0].keys() & self.rules.locked and "offload" not in self.rules.locked:
            yield ladder
