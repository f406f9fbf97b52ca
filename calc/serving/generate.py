"""transformers' `generate` as an engine."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from calc.results.notes import Note, refusal, remark, warning
from calc.serving.cache import CacheRules
from calc.serving.device_map import mapped_memory
from calc.serving.formats import BITSANDBYTES
from calc.serving.generate_memory import gpu_memory, working_bytes
from calc.serving.job import Engine, ResidentModel, ServingJob
from calc.serving.memory import Memory, Placement, Spill
from calc.serving.pipeline import distinct_stages
from calc.serving.rates import LOCAL_CASES
from calc.serving.weights import WeightRules, token_work_of


@dataclass(frozen=True)
class Transformers(Engine):
    max_memory: Mapping[str, Any] | None

    title = "transformers"
    program = "transformers"
    fields = ("max_memory",)
    working = "the pass over the prompts, and the logits"
    weight_rules = WeightRules(loads_buffers=True, bitsandbytes_skips_experts=True)
    cache_rules = CacheRules(as_traced=True)
    cases = LOCAL_CASES
    smaller_formats = ("bnb-int8", "nf4-double")
    smaller_caches = ()
    is_server = False
    runs_on_mac = True
    expands_fp8 = True

    @property
    def names_cards(self) -> bool:
        return bool(self.max_memory)

    def context_steps(self, job: ServingJob) -> list[int]:
        """Past its window a layer has a mask, and with a mask SDPA no longer needs its math kernel."""
        return [layer.window for layer in job.layout.kinds if layer.window]

    def split_error(self, resident: ResidentModel, ranks: int, stages: int) -> str | None:
        heads = token_work_of(resident.model.inventory).heads
        for layer in resident.layout.kinds:
            if layer.heads % ranks and not layer.latent_width:
                return f"{layer.heads} KV heads don't divide among {ranks} GPUs"
        if heads % ranks:
            return f"{heads} attention heads don't divide among {ranks} GPUs"
        if ranks > 1 and stages > 1:
            return "it takes tensor parallel or a device map, not both"
        return None

    def memory(self, job: ServingJob) -> Memory:
        if self.max_memory:
            return mapped_memory(job, self.max_memory)
        working, stages = working_bytes(job), distinct_stages(job.weights, job.layout, job.stages)
        found = (gpu_memory(job, stage.weights, stage.layers, working) for stage in stages)
        return max(found, key=lambda memory: memory.needed)

    def host_bytes(self, job: ServingJob, memory: Memory) -> int:
        return self.placement(job, memory).spill.in_ram

    def placement(self, job: ServingJob, memory: Memory) -> Placement:
        in_ram = sum(part.bytes for part in memory.device_map if part.device == "cpu")
        on_disk = sum(part.bytes for part in memory.device_map if part.device == "disk")
        return Placement(memory.device_map, Spill(in_ram, on_disk))

    def refusals(self, job: ServingJob, memory: Memory) -> Iterator[Note]:
        limit = job.model.inventory.position_limit
        if limit and job.context > limit:
            wording = (
                "This model has a table of {limit:,} positions, and generate fails past its end. Lower the context."
            )
            yield refusal("past_length_limit", wording, limit=limit).mended_by(context=limit)

    def warnings(self, job: ServingJob, memory: Memory) -> Iterator[Note]:
        inventory = job.model.inventory
        if inventory.max_length and job.context > inventory.max_length and not inventory.position_limit:
            wording = (
                "The context is past the model's limit of {limit:,} tokens. It runs, but its answers get worse there."
            )
            yield warning("past_length_limit", wording, limit=inventory.max_length)
        scores = job.load.batch * working_bytes(job).scores
        if scores and (memory.verdict != "fits" or self.max_memory):
            yield warning(
                "math_attention",
                "Without the flash kernel, SDPA takes about {scores:bytes} more to read these prompts with grouped K "
                "and V, and a fit must leave room for that. Read the prompts in chunks, or use vLLM.",
                scores=scores,
            )

    def notes(self, job: ServingJob) -> Iterator[Note]:
        layers, format = job.layout.kinds, job.loading.format.name
        yield remark(
            "generate",
            "The peak of generate is for unpadded prompts that nearly fill the context, with the default cache and "
            "SDPA. It matches real runs on the CPU, and has never been checked on a GPU.",
        )
        if any(0 < layer.window < job.context for layer in layers):
            wording = (
                "While it reads a prompt, transformers holds all its keys and values, even in layers with a window."
            )
            yield remark("whole_prompt", wording)
        if any(layer.state_elements for layer in layers):
            wording = "Recurrent layers are taken to run on fused kernels. Without them, a long prompt needs much more."
            yield remark("fused_scans", wording)
        if format in BITSANDBYTES and token_work_of(job.model.inventory).experts:
            wording = "bitsandbytes leaves stacked experts unquantised in transformers, so this model barely shrinks."
            yield remark("unquantized_experts", wording)
        if format == "mxfp4":
            wording = "Without Triton and the kernels package, transformers expands mxfp4 weights to 16 bits."
            yield remark("mxfp4_kernels", wording)
        if job.dtypes.kv_dtype == "fp8":
            wording = (
                "An fp8 cache needs transformers' quantised cache, whose scales and unquantised tail are not counted."
            )
            yield remark("quantized_cache", wording)
