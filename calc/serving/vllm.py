"""vLLM's cache pool and concurrency, as each version works them out. Read from its sources, 0.11 to 0.36."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil
from typing import Any

from calc.errors import InputError, quoted
from calc.hardware.gpus import Gpu
from calc.models.inventory import Inventory
from calc.models.source import Model
from calc.results.notes import Bound, Note, doubt, remark, warning
from calc.results.records import ByteRange, Verdict
from calc.scenario import Scenario
from calc.serving.additions import with_additions
from calc.serving.cache import compressed_token_bytes, cross_bytes, state_bytes, token_bytes
from calc.serving.cache_layout import LayerCache, load_layout
from calc.serving.deployment import (
    COLLECTIVE_BYTES,
    Deployment,
    Memory,
    Scheduling,
    Stage,
    distinct_stages,
    generates,
    pipeline,
)
from calc.serving.pools import rope_tables
from calc.serving.weights import config_count, token_work_of
from calc.units import GIB, MIB


@dataclass(frozen=True)
class Version:
    since: tuple[int, int]
    utilization: float
    block_tokens: int
    graphs_in_budget: bool  # before, CUDA graphs came on top of it
    measured: bool  # the cache is sized after warm-up, less a margin
    counts_in_flight: bool  # a window also holds a batch for each pipeline stage, and one scheduled ahead
    state_pages: int  # for each request: 2 where prefix caching covers recurrent layers


VERSIONS = (
    Version((0, 34), 1.0, 64, graphs_in_budget=True, measured=True, counts_in_flight=True, state_pages=2),
    Version((0, 26), 0.92, 16, graphs_in_budget=True, measured=False, counts_in_flight=True, state_pages=2),
    Version((0, 20), 0.92, 16, graphs_in_budget=True, measured=False, counts_in_flight=False, state_pages=1),
    Version((0, 0), 0.9, 16, graphs_in_budget=False, measured=False, counts_in_flight=False, state_pages=1),
)
NEWEST = "0.36.0"
_CHECKED = ((0, 12), (0, 19))
_REFUSED_IN_FP16 = ("gemma2", "gemma3", "gemma3_text", "glm4", "shieldgemma2")  # config/model.py
_LOWER_ROCM_MARGIN = (0, 36)  # 2 GiB from here on, and 3 before (v1/worker/extensible_kv_cache.py)
_SAFE_SHARE_OF_BLOCKS = 0.9  # our pool may be over the real one, and one block too few stops it
_NON_TORCH_BYTES = GIB // 4  # kernels that load during profiling; from the logs of single H100s
_SAMPLER_FP32_COPIES = 3  # the logits in fp32, and two more for top-k and top-p
# Before 0.17, top-p sorts the logits. The sort's 64-bit indices and its scratch bring a 16-bit logit from 14 bytes to
# the 37 that logs of 0.10 and 0.11 show (vllm#23278, #27508). Those of 0.12 that we have ran too few sequences to tell.
_SORT_BYTES_PER_LOGIT = 23
_SORT_MEASURED_BEFORE, _SORTS_BEFORE = (0, 12), (0, 17)
_GRAPH_TOKENS = 512  # the largest step that it captures (config/vllm.py)
_GRAPH_BYTES_PER_LAYER = 20 * MIB  # assumed: no log that we score against has it


@lru_cache(maxsize=64)
def number_of(version: str) -> tuple[int, int]:
    found = re.match(r"(\d+)\.(\d+)", NEWEST if version == "latest" else version)
    if not found:
        raise InputError(f"engine_version: {quoted(version)} is not a vLLM version such as 0.19.0.")
    return int(found[1]), int(found[2])


def version_of(version: str) -> Version:
    return next(known for known in VERSIONS if number_of(version) >= known.since)


def batch_limits(gpu: Gpu) -> tuple[int, int]:
    """The server's max_num_batched_tokens and max_num_seqs (engine/arg_utils.py, get_batch_defaults)."""
    if gpu.memory_gib >= 160:
        return 16384, 1024
    return (8192, 1024) if gpu.memory_gib >= 70 and not gpu.id.startswith(("a100", "dgx-spark")) else (2048, 256)


def _sequence_cap(deployment: Deployment) -> int:
    """The most that the profiling run may get. Without traffic, the whole batch runs at once."""
    scenario = deployment.scenario
    usual = batch_limits(deployment.gpu)[1]
    return scenario.max_sequences or (usual if scenario.input_tokens else max(usual, scenario.batch))


def is_recurrent(model: Model) -> bool:
    return generates(model) and any(layer.recurrent for layer in load_layout(model).layers)


def within_blocks(blocks: int) -> int:
    return max(int(_SAFE_SHARE_OF_BLOCKS * blocks), 1)


def chosen_cap(deployment: Deployment, memory: Memory) -> int | None:
    """The max_num_seqs to start it with, or None where vLLM's own default serves."""
    scenario = deployment.scenario
    if scenario.max_sequences:
        return scenario.max_sequences
    usual = min(batch_limits(deployment.gpu)[1], scenario.max_batched_tokens)
    is_batch = scenario.batch > 1 and not scenario.input_tokens
    cap = min(scenario.batch, scenario.max_batched_tokens) if is_batch else usual
    if memory.state_blocks:
        cap = min(cap, max(within_blocks(memory.state_blocks), min(scenario.batch, int(memory.concurrency))))
    return cap if is_batch or cap < usual else None


def refuses_fp16(model: Model) -> bool:
    return model.config["model_type"] in _REFUSED_IN_FP16


def scheduling(deployment: Deployment) -> Scheduling:
    scenario = deployment.scenario
    sequences = scenario.max_sequences or batch_limits(deployment.gpu)[1]
    return Scheduling(scenario.max_batched_tokens, sequences, True, _GRAPH_TOKENS, overlaps_stages=True)


def default_dtype(model: Model, gpu: Gpu) -> str:
    """What its dtype of auto falls back to."""
    return "fp32" if gpu.half_dtype == "fp16" and refuses_fp16(model) else gpu.half_dtype


def defaults(given: Scenario, model: Model, gpu: Gpu) -> dict[str, Any]:
    sequences = given.max_sequences or (1 if given.input_tokens else given.batch)
    return {
        "engine_version": NEWEST,
        "gpu_memory_utilization": version_of(given.engine_version).utilization,
        "max_batched_tokens": max(batch_limits(gpu)[0], sequences),  # it refuses fewer tokens than sequences
        "weight_dtype": default_dtype(model, gpu),
    }


@lru_cache(maxsize=128)
def rotary_elements(inventory: Inventory) -> int:
    """vLLM keeps a table of sines and cosines for every position, and counts it among the weights."""
    config = inventory.config
    heads = max(token_work_of(inventory).heads, 1)
    width = config_count(config, "qk_rope_head_dim", "head_dim") or inventory.width // heads
    elements = 0.0
    for table in rope_tables(inventory):
        stretched = table.get("rope_type") in ("linear", "dynamic")
        positions = (inventory.max_length or 0) * (max(table.get("factor") or 1, 1) if stretched else 1)
        elements += positions * width * (table.get("partial_rotary_factor") or 1)
    return int(elements) if 0 <= elements < 2**40 else 0


def transient_bytes(deployment: Deployment, stage: Stage, sequences: int, *, sorts: bool = False) -> int:
    """The peak of the profiling run: the widest layer, or the sampler on as many sequences as it may get."""
    inventory, size = deployment.model.inventory, deployment.storage.model_bytes
    token_work, tokens = token_work_of(inventory), deployment.scenario.max_batched_tokens
    hidden = tokens * inventory.width * size
    forward = tokens * token_work.widest_dense * size // deployment.ranks + 3 * hidden
    if deployment.scenario.draft_model:  # every drafted token is scored
        sequences *= 1 + deployment.scenario.draft_tokens
    logit_bytes = size + 4 * _SAMPLER_FP32_COPIES + (_SORT_BYTES_PER_LOGIT if sorts else 0)
    sampler = min(tokens, sequences) * inventory.vocabulary * logit_bytes + hidden
    return max(forward, sampler if stage.last and not deployment.is_encoder else 0)


def buffer_bytes(deployment: Deployment) -> int:
    """What the runner keeps: its input embeddings, an encoder's outputs and the experts' workspace."""
    inventory, size = deployment.model.inventory, deployment.storage.model_bytes
    token_work, tokens = token_work_of(inventory), deployment.scenario.max_batched_tokens
    multimodal = inventory.has_tower
    inner = token_work.expert_width // deployment.loading.expert_slices
    # Joined replicas gather one another's tokens.
    workspace = (
        deployment.joined * token_work.active_experts * (max(2 * inner, inventory.width) + max(inner, inventory.width))
    )
    return tokens * size * (inventory.width * (1 + multimodal) + workspace)


def _pool(deployment: Deployment, stage: Stage, weights: int) -> tuple[int, int, int]:
    """The pool, which is negative where the rest exceeds the budget; the working memory; and the overhead."""
    gpu, scenario = deployment.gpu, deployment.scenario
    version = version_of(scenario.engine_version)
    number = number_of(scenario.engine_version)
    transient = transient_bytes(deployment, stage, _sequence_cap(deployment), sorts=number < _SORT_MEASURED_BEFORE)
    buffers = buffer_bytes(deployment)
    graphs = stage.depth * _GRAPH_BYTES_PER_LAYER
    collectives = (deployment.loading.expert_ranks > 1) * COLLECTIVE_BYTES
    libraries = _NON_TORCH_BYTES + gpu.traits.blas_workspace_bytes + collectives
    resident = weights + buffers + libraries + version.graphs_in_budget * graphs
    budget = int(scenario.gpu_memory_utilization * gpu.memory_bytes)
    rocm_gib = 2 if number >= _LOWER_ROCM_MARGIN else 3
    margin = max((1 if gpu.traits.cuda else rocm_gib) * GIB, int(0.75 * transient)) if version.measured else 0
    budget = min(budget, gpu.memory_bytes - gpu.traits.context_bytes - margin)
    return budget - resident - transient, transient + buffers, libraries + graphs + gpu.traits.context_bytes


def _request_bytes(deployment: Deployment, stage: Stage, tokens: int) -> tuple[int, int]:
    """The pages that one request takes, and one block of the pool. Layers are grouped by kind, and groups padded."""
    scenario, storage = deployment.scenario, deployment.storage
    ahead = scenario.draft_tokens if scenario.draft_model else 0  # each has a slot, and a recurrent state
    context = tokens + ahead
    version = version_of(scenario.engine_version)
    widest = max((token_bytes(layer, storage) for layer, _ in stage.layers), default=0)
    state = max((state_bytes(layer, storage) for layer, _ in stage.layers if layer.recurrent), default=0)
    block = version.block_tokens
    if widest and state:  # raised until a page holds one state
        block *= ceil(state / (block * widest))
    in_flight = scenario.max_batched_tokens * (deployment.stages + 1 if version.counts_in_flight else 1)
    counts: Counter[tuple[str, int]] = Counter()  # by kind and the bytes that one layer of it takes
    unpaged = 0
    for layer, count in stage.layers:
        if layer.heads:
            size = _blocks(layer, context, in_flight, block) * block * token_bytes(layer, storage)
            counts[f"attention {layer.window} {layer.chunked}", ceil(size)] += count
        if layer.recurrent:
            counts["state", (version.state_pages + ahead) * ceil(max(state, block * widest))] += count
        growing = ceil(ceil(context / block) * block * compressed_token_bytes(layer, storage))
        unpaged += count * (growing + cross_bytes(layer, storage, context) + layer.tail_elements * 4)
    if not counts:
        return unpaged, 0
    fewest, most = min(counts.values()), max(counts.values())
    group = most if most < 1.5 * fewest else fewest
    paged = sum(ceil(count / group) * group * size for (_, size), count in counts.items())
    return paged + unpaged, ceil(group * max(block * widest, state))


def _blocks(layer: LayerCache, context: int, in_flight: int, block: int) -> int:
    """A windowed layer also holds the tokens being processed."""
    if not layer.window:
        return ceil(context / block)
    if layer.chunked:
        return ceil(min(layer.window + in_flight, context) / block)
    return ceil(min(layer.window - 1 + in_flight, context) / block) + 1


def has_its_budget(deployment: Deployment) -> bool:
    """Before it measured, vLLM refused a budget above the memory that is free beside its own context."""
    gpu, scenario = deployment.gpu, deployment.scenario
    free = gpu.memory_bytes - gpu.traits.context_bytes
    return version_of(scenario.engine_version).measured or scenario.gpu_memory_utilization * gpu.memory_bytes <= free


def memory(deployment: Deployment) -> Memory:
    own = distinct_stages(deployment.weights, deployment.layout, deployment.stages)
    stages = (with_additions(deployment, stage) for stage in own)
    rotary = rotary_elements(deployment.model.inventory) * deployment.storage.model_bytes
    found = [_stage_memory(deployment, stage, stage.weights + rotary) for stage in stages]
    fullest = min(found, key=lambda memory: (memory.full_concurrency >= 1, memory.concurrency, -memory.needed))
    blocks = min((memory.state_blocks for memory in found if memory.state_blocks), default=0)
    return fullest if blocks == fullest.state_blocks else replace(fullest, state_blocks=blocks)


def _stage_memory(deployment: Deployment, stage: Stage, weights: int) -> Memory:
    scenario, card = deployment.scenario, deployment.gpu.memory_bytes
    room, working, overhead = _pool(deployment, stage, weights)
    request, block = _request_bytes(deployment, stage, deployment.length)
    full = _request_bytes(deployment, stage, deployment.context)[0] if deployment.mean else request
    pool = max(room, 0) if has_its_budget(deployment) else 0
    usable = max(pool // block - 1, 0) * block if block else pool  # one block is reserved
    if request:
        concurrency, full_concurrency = usable / request, usable / full
    else:  # an encoder keeps no cache
        concurrency = full_concurrency = max(_sequence_cap(deployment), deployment.sequences) if pool else 0
        pool = 0
    cache = max(deployment.sequences * request, full)
    fits = concurrency >= deployment.sequences and full_concurrency >= 1
    held = weights + working + overhead + (pool if fits else max(cache, pool))
    graphs = stage.depth * _GRAPH_BYTES_PER_LAYER
    device = ByteRange(
        held - working - graphs // 2, held, min(held + graphs, card) if fits and held <= card else held + graphs
    )
    verdict: Verdict = "fits" if fits else "oom"
    if fits and device.low > card:  # before 0.20, the graphs come on top of a budget that may have left no room
        verdict = "tight"
    needed = card + ceil((cache + 2 * block - room) / (scenario.gpu_memory_utilization if room < cache else 1))
    blocks = pool // block if block and any(layer.recurrent for layer, _ in stage.layers) else 0
    figures = (weights, cache, working, overhead, pool, float(concurrency), device, needed)
    return Memory(verdict, *figures, full_request=full, full_concurrency=full_concurrency, state_blocks=blocks)


def doubts(deployment: Deployment) -> Iterator[Note]:
    version = deployment.scenario.engine_version
    if not _SORT_MEASURED_BEFORE <= number_of(version) < _SORTS_BEFORE:
        return
    last, cap = pipeline(deployment.weights, deployment.layout, deployment.stages)[-1], _sequence_cap(deployment)
    if more := transient_bytes(deployment, last, cap, sorts=True) - transient_bytes(deployment, last, cap):
        wording = (
            "vLLM {version} sorts the logits of {cap:,} sequences as it sizes the cache, which may take {more:bytes} "
            "from it. A lower max_sequences takes less."
        )
        yield doubt("sampler_sort", ("the sampler's sort",), Bound(more), wording, version=version, cap=cap, more=more)


def warnings(deployment: Deployment, memory: Memory) -> Iterator[Note]:
    scenario, gpu = deployment.scenario, deployment.gpu
    if memory.verdict != "oom" and memory.device.expected > gpu.memory_bytes:
        wording = "CUDA graphs come on top of this version's budget, and may not fit. Lower gpu_memory_utilization."
        yield warning("graphs_over_budget", wording)
    cap, usual = chosen_cap(deployment, memory), batch_limits(gpu)[1]
    if not scenario.max_sequences and cap and memory.state_blocks and within_blocks(memory.state_blocks) < usual:
        wording = (
            "Start it with --max-num-seqs {cap}, as our export does. Each running sequence takes one of the cache's "
            "{blocks:,} blocks, and vLLM refuses more, such as its default of {usual:,}."
        )
        yield warning("own_sequence_cap", wording, cap=cap, blocks=memory.state_blocks, usual=usual)
    if scenario.input_tokens:  # the traffic says who waits
        return
    if scenario.max_sequences and scenario.batch > scenario.max_sequences:
        wording = "vLLM runs only {cap:,} of these sequences at once, and queues the rest. Raise max_sequences."
        yield warning("over_sequence_cap", wording, cap=scenario.max_sequences)
    elif not scenario.max_sequences and scenario.batch > scenario.max_batched_tokens:
        wording = "vLLM runs only {cap:,} of these sequences at once, and queues the rest. Raise max_batched_tokens."
        yield warning("over_sequence_cap", wording, cap=scenario.max_batched_tokens)
    elif scenario.max_sequences and memory.verdict == "fits" and memory.concurrency < scenario.max_sequences:
        wording = (
            "max_sequences is a cap of {cap:,}, and reserves nothing. The cache holds {held:,} at the full context; "
            "more run at once only where they are shorter, and the rest wait."
        )
        yield remark("sequence_cap", wording, cap=scenario.max_sequences, held=int(memory.concurrency))


def notes(deployment: Deployment) -> Iterator[Note]:
    scenario, gpu, layers = deployment.scenario, deployment.gpu, set(deployment.layout.layers)
    version, number = scenario.engine_version, number_of(scenario.engine_version)
    if number > number_of(NEWEST):
        wording = "vLLM {version} is newer than we know, so it is sized as {newest}."
        yield remark("newer_version", wording, version=version, newest=NEWEST)
    elif not _CHECKED[0] <= number <= _CHECKED[1]:
        yield remark(
            "unchecked_version",
            "The pool of vLLM {version} has never been checked on a GPU; those of 0.12 and 0.19 have. "
            "CUDA graphs are taken as {mib} MiB a layer.",
            version=version,
            mib=_GRAPH_BYTES_PER_LAYER // MIB,
        )
    if not scenario.max_sequences and scenario.batch > (limit := batch_limits(gpu)[1]):
        wording = "vLLM runs {limit:,} sequences at once by default on this card. Set --max-num-seqs {batch}"
        wording += ", and --max-num-batched-tokens no lower." if scenario.batch > batch_limits(gpu)[0] else "."
        yield remark("sequence_limit", wording, limit=limit, batch=scenario.batch)
    if any(0 < layer.heads < deployment.ranks for layer in layers):
        wording = "There are more GPUs than KV heads, so heads are replicated and more GPUs no longer shrink the cache."
        yield remark("replicated_heads", wording)
    if any(layer.compressed for layer in layers) or len({token_bytes(x, deployment.storage) for x in layers} - {0}) > 1:
        wording = "This model's layers have pages of several sizes, whose packing in vLLM is only approximated."
        yield remark("mixed_pages", wording)
    if deployment.model.inventory.task == "seq2seq":
        yield remark("rarely_served", "vLLM serves few encoder-decoder models. Check that it has this one.")
