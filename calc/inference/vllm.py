"""vLLM's cache pool and concurrency, as each version works them out. Read from its sources, 0.19 to 0.35."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from typing import Any

import calc.notes
from calc.errors import InputError, quoted
from calc.hardware import Gpu
from calc.inference.additions import with_additions
from calc.inference.cache import compressed_token_bytes, cross_bytes, state_bytes, token_bytes
from calc.inference.cache_layout import LayerCache
from calc.inference.deployment import COLLECTIVE_BYTES, Deployment, Memory, Scheduling, Stage, distinct_stages
from calc.inference.formats import BITSANDBYTES
from calc.inference.weights import config_count, token_work_of
from calc.models.inventory import Inventory
from calc.models.source import Model
from calc.notes import Note, remark, warning
from calc.results import ByteRange
from calc.scenario import Scenario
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
NEWEST = "0.35.0"
_CHECKED = ((0, 12), (0, 19))
_REFUSED_IN_FP16 = ("gemma2", "gemma3", "gemma3_text", "glm4", "shieldgemma2")  # config/model.py
_WITHOUT_BITSANDBYTES = (0, 28)  # the first release that does not have it built in
# The generations that are too old for a format's kernels (get_min_capability in each quantisation's module).
_TOO_OLD = {"mxfp4": ("volta", "turing"), **dict.fromkeys(("fp8", "nvfp4"), ("volta",))}
_NON_TORCH_BYTES = GIB // 4  # kernels that load during profiling; from the logs of single H100s
_SAMPLER_FP32_COPIES = 3  # the logits in fp32, and two more for top-k and top-p
_GRAPH_TOKENS = 512  # the largest step that it captures (config/vllm.py)
_GRAPH_BYTES_PER_LAYER = 20 * MIB  # assumed: no log that we score against has it


@lru_cache(maxsize=64)
def _number(version: str) -> tuple[int, int]:
    found = re.match(r"(\d+)\.(\d+)", NEWEST if version == "latest" else version)
    if not found:
        raise InputError(f"engine_version: {quoted(version)} is not a vLLM version such as 0.19.0.")
    return int(found[1]), int(found[2])


def version_of(version: str) -> Version:
    return next(known for known in VERSIONS if _number(version) >= known.since)


def _batch_limits(gpu: Gpu) -> tuple[int, int]:
    """The server's max_num_batched_tokens and max_num_seqs (engine/arg_utils.py, get_batch_defaults)."""
    if gpu.memory_gib >= 160:
        return 16384, 1024
    return (8192, 1024) if gpu.memory_gib >= 70 and not gpu.id.startswith(("a100", "dgx-spark")) else (2048, 256)


def _sequence_cap(deployment: Deployment) -> int:
    return deployment.scenario.max_sequences or max(_batch_limits(deployment.gpu)[1], deployment.scenario.batch)


def _refuses_fp16(model: Model) -> bool:
    return model.config["model_type"] in _REFUSED_IN_FP16


def failure(deployment: Deployment) -> str | None:
    """Why vLLM would not start, however much room it had."""
    scenario, gpu, format = deployment.scenario, deployment.gpu, deployment.loading.format.name
    if format in BITSANDBYTES and _number(scenario.engine_version) >= _WITHOUT_BITSANDBYTES:
        return f"vLLM {scenario.engine_version} has no built-in bitsandbytes. Use awq, gptq or fp8, or an older release"
    if gpu.generation in _TOO_OLD.get(format, ()):
        return f"vLLM has no {format} kernels for the {gpu.name}. Use a newer GPU, or llama.cpp"
    if scenario.weight_dtype == "fp16" and _refuses_fp16(deployment.model):
        return "vLLM refuses this model in fp16, where it overflows. Use bf16, or fp32 at twice the size"
    return None


def scheduling(deployment: Deployment) -> Scheduling:
    scenario = deployment.scenario
    sequences = scenario.max_sequences or _batch_limits(deployment.gpu)[1]
    return Scheduling(scenario.max_batched_tokens, sequences, True, _GRAPH_TOKENS, overlaps_stages=True)


def defaults(given: Scenario, model: Model, gpu: Gpu) -> dict[str, Any]:
    utilization = version_of(given.engine_version).utilization
    return {
        "engine_version": NEWEST,
        "gpu_memory_utilization": utilization,
        "max_batched_tokens": _batch_limits(gpu)[0],
        # What its dtype of auto falls back to.
        "weight_dtype": "fp32" if gpu.half_dtype == "fp16" and _refuses_fp16(model) else gpu.half_dtype,
    }


def refusal(deployment: Deployment) -> str | None:
    """Why vLLM would not start with this split."""
    ranks, inventory = deployment.ranks, deployment.model.inventory
    if ranks == 1:
        return None
    token_work = token_work_of(inventory)
    if token_work.heads % ranks:
        return f"{token_work.heads} attention heads don't divide among {ranks} GPUs"
    for layer in set(deployment.layout.layers):
        if layer.heads % ranks and ranks % layer.heads and not layer.latent_width:
            return f"{layer.heads} KV heads neither divide among {ranks} GPUs nor replicate evenly over them"
    inner = token_work.expert_width or config_count(inventory.config, "intermediate_size")
    if token_work.experts:
        ranks = deployment.loading.expert_slices
    if inner % ranks:
        return f"the feed-forward width of {inner:,} doesn't divide among {ranks} GPUs"
    format = deployment.loading.format
    if format.name in BITSANDBYTES and "quantization_config" in deployment.model.config:
        return "a checkpoint that bitsandbytes has quantised can't be split"
    scheme = format.experts if token_work.experts else format.linear
    if scheme and scheme.group and inner // ranks % scheme.group:
        return f"each GPU's {inner // ranks:,} feed-forward columns would cut a quantisation group of {scheme.group}"
    return None


@lru_cache(maxsize=128)
def rotary_elements(inventory: Inventory) -> int:
    """vLLM keeps a table of sines and cosines for every position, and counts it among the weights."""
    config = inventory.config
    stated = config.get("rope_parameters")
    if not isinstance(stated, dict):
        return 0
    heads = max(token_work_of(inventory).heads, 1)
    width = config_count(config, "qk_rope_head_dim", "head_dim") or inventory.width // heads
    elements = 0.0
    for table in [value for value in stated.values() if isinstance(value, dict)] or [stated]:
        stretched = table.get("rope_type") in ("linear", "dynamic")
        positions = (inventory.max_length or 0) * (max(table.get("factor") or 1, 1) if stretched else 1)
        elements += positions * width * (table.get("partial_rotary_factor") or 1)
    return int(elements) if 0 <= elements < 2**40 else 0


def transient_bytes(deployment: Deployment, stage: Stage, sequences: int) -> int:
    """The peak of the profiling run: the widest layer, or the sampler on as many sequences as it may get."""
    inventory, size = deployment.model.inventory, deployment.storage.model_bytes
    token_work, tokens = token_work_of(inventory), deployment.scenario.max_batched_tokens
    hidden = tokens * inventory.width * size
    forward = tokens * token_work.widest_dense * size // deployment.ranks + 3 * hidden
    if deployment.scenario.draft_model:  # every drafted token is scored
        sequences *= 1 + deployment.scenario.draft_tokens
    sampler = min(tokens, sequences) * inventory.vocabulary * (size + 4 * _SAMPLER_FP32_COPIES) + hidden
    return max(forward, sampler if stage.last and not deployment.is_encoder else 0)


def buffer_bytes(deployment: Deployment) -> int:
    """What the runner keeps: its input embeddings, an encoder's outputs and the experts' workspace."""
    inventory, size = deployment.model.inventory, deployment.storage.model_bytes
    token_work, tokens = token_work_of(inventory), deployment.scenario.max_batched_tokens
    multimodal = not all(stack.text for stack in inventory.stacks)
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
    transient, buffers = transient_bytes(deployment, stage, _sequence_cap(deployment)), buffer_bytes(deployment)
    graphs = stage.depth * _GRAPH_BYTES_PER_LAYER
    collectives = (deployment.loading.expert_ranks > 1) * COLLECTIVE_BYTES
    libraries = _NON_TORCH_BYTES + gpu.traits.blas_workspace_bytes + collectives
    resident = weights + buffers + libraries + version.graphs_in_budget * graphs
    budget = int(scenario.gpu_memory_utilization * gpu.memory_bytes)
    margin = max((1 if gpu.traits.cuda else 3) * GIB, int(0.75 * transient)) if version.measured else 0
    budget = min(budget, gpu.memory_bytes - gpu.traits.context_bytes - margin)
    return budget - resident - transient, transient + buffers, libraries + graphs + gpu.traits.context_bytes


def _request_bytes(deployment: Deployment, stage: Stage) -> tuple[int, int]:
    """The pages that one request takes, and one block of the pool. Layers are grouped by kind, and groups padded."""
    scenario, storage = deployment.scenario, deployment.storage
    ahead = scenario.draft_tokens if scenario.draft_model else 0  # each has a slot, and a recurrent state
    context = deployment.context + ahead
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


def _starts(deployment: Deployment) -> bool:
    """Before it measured, vLLM refused a budget above the memory that is free beside its own context."""
    gpu, scenario = deployment.gpu, deployment.scenario
    free = gpu.memory_bytes - gpu.traits.context_bytes
    return version_of(scenario.engine_version).measured or scenario.gpu_memory_utilization * gpu.memory_bytes <= free


def memory(deployment: Deployment) -> Memory:
    own = distinct_stages(deployment.weights, deployment.layout, deployment.stages)
    stages = (with_additions(deployment, stage) for stage in own)
    rotary = rotary_elements(deployment.model.inventory) * deployment.storage.model_bytes
    found = (_stage_memory(deployment, stage, stage.weights + rotary) for stage in stages)
    return min(found, key=lambda memory: (memory.concurrency, -memory.needed))


def _stage_memory(deployment: Deployment, stage: Stage, weights: int) -> Memory:
    scenario, card = deployment.scenario, deployment.gpu.memory_bytes
    room, working, overhead = _pool(deployment, stage, weights)
    request, block = _request_bytes(deployment, stage)
    pool = max(room, 0) if _starts(deployment) else 0
    usable = max(pool // block - 1, 0) * block if block else pool  # one block is reserved
    concurrency = usable / request if request else float(pool > 0) * _sequence_cap(deployment)
    pool *= bool(request)  # an encoder keeps no cache
    cache = deployment.sequences * request
    fits = concurrency >= deployment.sequences and not failure(deployment)
    held = weights + working + overhead + (pool if fits else max(cache, pool))
    graphs = stage.depth * _GRAPH_BYTES_PER_LAYER
    device = ByteRange(
        held - working - graphs // 2, held, min(held + graphs, card) if fits and held <= card else held + graphs
    )
    needed = card + ceil((cache + 2 * block - room) / (scenario.gpu_memory_utilization if room < cache else 1))
    return Memory("fits" if fits else "oom", weights, cache, working, overhead, pool, concurrency, device, needed)


def warnings(deployment: Deployment, memory: Memory) -> Iterator[Note]:
    """What may stop vLLM from starting, beside a lack of room."""
    scenario, gpu = deployment.scenario, deployment.gpu
    if not _starts(deployment):
        yield warning(
            "utilization_too_high",
            "vLLM {version} won't start at a utilisation of {utilization:g}: its own context takes {context:bytes} of "
            "the card. Lower it.",
            version=scenario.engine_version,
            utilization=scenario.gpu_memory_utilization,
            context=gpu.traits.context_bytes,
        )
    elif memory.verdict == "fits" and memory.device.expected > gpu.memory_bytes:
        wording = "CUDA graphs come on top of this version's budget, and may not fit. Lower gpu_memory_utilization."
        yield warning("graphs_over_budget", wording)
    if reason := failure(deployment):
        yield calc.notes.refusal("refused_by_vllm", "{reason}.", reason=reason)
    if scenario.input_tokens:  # the traffic says who waits
        return
    if scenario.max_sequences and scenario.batch > scenario.max_sequences:
        wording = "vLLM runs only {cap:,} of these sequences at once, and queues the rest. Raise max_sequences."
        yield warning("over_sequence_cap", wording, cap=scenario.max_sequences)
    elif scenario.max_sequences and memory.verdict == "fits" and memory.concurrency < scenario.max_sequences:
        wording = (
            "max_sequences is a cap of {cap:,}, and reserves nothing. The cache holds {held:,} at the full context; "
            "more run at once only where they are shorter, and the rest wait."
        )
        yield remark("sequence_cap", wording, cap=scenario.max_sequences, held=int(memory.concurrency))


def notes(deployment: Deployment) -> Iterator[Note]:
    scenario, gpu, layers = deployment.scenario, deployment.gpu, set(deployment.layout.layers)
    version, number = scenario.engine_version, _number(scenario.engine_version)
    if number > _number(NEWEST):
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
    if not scenario.max_sequences and scenario.batch > (limit := _batch_limits(gpu)[1]):
        wording = "vLLM runs {limit:,} sequences at once by default on this card. Set --max-num-seqs {batch}."
        yield remark("sequence_limit", wording, limit=limit, batch=scenario.batch)
    if any(0 < layer.heads < deployment.ranks for layer in layers):
        wording = "There are more GPUs than KV heads, so heads are replicated and more GPUs no longer shrink the cache."
        yield remark("replicated_heads", wording)
    if any(layer.compressed for layer in layers) or len({token_bytes(x, deployment.storage) for x in layers} - {0}) > 1:
        wording = "This model's layers have pages of several sizes, whose packing in vLLM is only approximated."
        yield remark("mixed_pages", wording)
    if deployment.model.inventory.task == "seq2seq":
        yield remark("rarely_served", "vLLM serves few encoder-decoder models. Check that it has this one.")
