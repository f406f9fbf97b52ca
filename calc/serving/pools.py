"""What vLLM and SGLang have in common: their options, their working memory and most of their refusals."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from calc.models.inventory import Inventory
from calc.models.source import Model
from calc.results.notes import Note, refusal, warning
from calc.serving.cache import CacheRules
from calc.serving.formats import BITSANDBYTES
from calc.serving.job import SERVER_FIELDS, Engine, Load, ResidentModel, ServingJob, generates
from calc.serving.memory import Memory
from calc.serving.pipeline import Stage
from calc.serving.rates import SERVER_CASES
from calc.serving.weights import WeightRules, config_count, token_work_of

NO_ROOM = "no_room"
_SAMPLER_FP32_COPIES = 3  # the logits in fp32, and two more copies for top-k and top-p
# Before vLLM 0.17, top-p sorts the logits. The sort's 64-bit indices and its scratch bring a 16-bit logit from 14 bytes
# to the 37 that logs of 0.10 and 0.11 show (vllm#23278, #27508).
_SORT_BYTES_PER_LOGIT = 23


@dataclass(frozen=True)
class PooledEngine(Engine):
    engine_version: str
    gpu_memory_utilization: float
    max_batched_tokens: int
    max_sequences: int | None
    allow_long_context: bool

    fields = (
        *("engine_version", "gpu_memory_utilization", "max_batched_tokens", "max_sequences"),
        *SERVER_FIELDS,
        *("expert_parallel", "max_loras", "max_lora_rank", "allow_long_context"),
    )
    weight_rules = WeightRules(splits_embedding=True, fuses_projections=True, pads_mxfp4=True)
    cache_rules = CacheRules(packs_fp8=True)
    cases = SERVER_CASES
    pooled = True
    has_narrow_kernels = True

    @property
    def version(self) -> str:
        return self.engine_version

    def running(self, batch: int) -> int:
        return min(batch, self.max_sequences or batch)

    def split_error(self, resident: ResidentModel, ranks: int, stages: int) -> str | None:
        if ranks == 1:
            return None
        inventory, expert_parallel = resident.model.inventory, resident.loading.expert_parallel
        token_work = token_work_of(inventory)
        if token_work.heads % ranks:
            return f"{token_work.heads} attention heads don't divide among {ranks} GPUs"
        for layer in resident.layout.kinds:
            if layer.heads % ranks and ranks % layer.heads and not layer.latent_width:
                return f"{layer.heads} KV heads neither divide among {ranks} GPUs nor replicate evenly over them"
        inner = token_work.expert_width or config_count(inventory.config, "intermediate_size")
        if token_work.experts:  # Expert parallel hands out whole experts, and only the other ranks cut them.
            ranks = max(ranks // expert_parallel, 1)
        if inner % ranks:
            return f"the feed-forward width of {inner:,} doesn't divide among {ranks} GPUs"
        format, columns = resident.loading.format, inner // ranks
        if format.name in BITSANDBYTES and "quantization_config" in resident.model.config:
            return "a checkpoint that bitsandbytes has quantised can't be split"
        scheme = format.experts if token_work.experts else format.linear
        if scheme and scheme.group and columns % scheme.group:
            return f"each GPU's {columns:,} feed-forward columns would cut a quantisation group of {scheme.group}"
        return None

    def cache_refusals(self, job: ServingJob) -> Iterator[Note]:
        cache, model = job.dtypes.kv_dtype, job.dtypes.weight_dtype
        if cache not in ("auto", "fp8", model):
            wording = "{engine} keeps no {cache} cache for a model in {model}. Set kv_dtype to auto or fp8."
            note = refusal("cache_dtype", wording, engine=self.title, cache=cache, model=model)
            yield note.mended_by(kv_dtype="auto")

    def context_refusals(self, job: ServingJob) -> Iterator[Note]:
        limit = job.length_limit
        if not limit or job.context <= limit:
            return
        wording = "A context of {context:,} tokens is past the model's limit of {limit:,}, which {engine} refuses. "
        if job.model.inventory.position_limit:
            wording += "Lower it."
        elif self.allow_long_context:
            return
        else:
            wording += "Lower it, or set allow_long_context where you stretch the positions, as with YaRN."
        note = refusal("past_length_limit", wording, context=job.context, limit=limit, engine=self.title)
        yield note.mended_by(context=limit) if job.shortest_context <= limit else note

    def room_refusals(self, job: ServingJob, memory: Memory) -> Iterator[Note]:
        if memory.full_concurrency >= 1:
            return
        card = job.gpu.memory_bytes
        if memory.weights > card:
            wording = "The weights alone take {memory.weights:bytes} of {card:bytes}, so {engine} won't start."
        elif job.is_encoder:
            wording = "It takes {memory.device.expected:bytes} of {card:bytes}, which is more than {engine}'s share."
        else:
            wording = (
                "One request of {context:,} tokens needs {memory.full_request:bytes} of cache, and {engine} has "
                "{memory.pool:bytes} left for it."
            )
        yield refusal(NO_ROOM, wording, memory=memory, card=card, context=job.context, engine=self.title)

    def stretch_warnings(self, job: ServingJob) -> Iterator[Note]:
        limit = job.length_limit
        if limit and job.context > limit and self.allow_long_context:
            wording = "Past {limit:,} tokens, answers are sound only where the positions are stretched, as with YaRN."
            yield warning("stretched_context", wording, limit=limit)


def default_step_tokens(usual: int, model: Model, load: Load) -> int:
    """An encoder reads a request whole, in one step."""
    return usual if generates(model) else max(usual, load.context)


def rope_tables(inventory: Inventory) -> list[Mapping[str, Any]]:
    """One table for the model, or one for each kind of layer."""
    stated = inventory.config.get("rope_parameters")
    if not isinstance(stated, dict):
        return []
    return [value for value in stated.values() if isinstance(value, dict)] or [stated]


def stretched(positions: int, table: Mapping[str, Any]) -> int:
    factor = table.get("factor")
    return int(positions * factor) if isinstance(factor, int | float) and 0 < factor < 2**20 else positions


@lru_cache(maxsize=128)
def rotary_elements(inventory: Inventory) -> int:
    """Both engines keep a table of sines and cosines for every position, and count it among the weights."""
    config = inventory.config
    heads = max(token_work_of(inventory).heads, 1)
    width = config_count(config, "qk_rope_head_dim", "head_dim") or inventory.width // heads
    elements = 0.0
    for table in rope_tables(inventory):
        positions = inventory.max_length or 0
        if table.get("rope_type") in ("linear", "dynamic"):
            positions *= max(table.get("factor") or 1, 1)
        elements += positions * width * (table.get("partial_rotary_factor") or 1)
    return int(elements) if 0 <= elements < 2**40 else 0


def transient_bytes(job: ServingJob, stage: Stage, tokens: int, sequences: int, *, sorts: bool = False) -> int:
    """The peak of a step of `tokens`: the widest layer, or the sampler on as many sequences as it may get."""
    inventory, size = job.model.inventory, job.storage.model_bytes
    hidden = tokens * inventory.width * size
    forward = tokens * token_work_of(inventory).widest_dense * size // job.ranks + 3 * hidden
    if not stage.last or job.is_encoder:
        return forward
    logit_bytes = size + 4 * _SAMPLER_FP32_COPIES
    if sorts:
        logit_bytes += _SORT_BYTES_PER_LOGIT
    scored = min(tokens, sequences * (1 + job.draft_tokens))  # Every drafted token is scored too.
    return max(forward, scored * inventory.vocabulary * logit_bytes + hidden)


def buffer_bytes(job: ServingJob, tokens: int) -> int:
    """What the runner keeps for a step of `tokens`: its input embeddings, a tower's outputs and experts' workspace."""
    inventory = job.model.inventory
    token_work, width = token_work_of(inventory), inventory.width
    embeddings = 2 * width if inventory.has_tower else width
    inner = token_work.expert_width // job.loading.expert_slices
    # Joined replicas gather one another's tokens.
    workspace = job.joined * token_work.active_experts * (max(2 * inner, width) + max(inner, width))
    return tokens * job.storage.model_bytes * (embeddings + workspace)
