"""SGLang's pool and defaults. Read from 0.5.23 and 1.0.1: memory_hook.py and kv_cache_configurator.py."""

import re
from collections.abc import Iterator
from functools import lru_cache
from math import ceil
from typing import Any

from calc.errors import InputError, quoted
from calc.hardware.gpus import Gpu
from calc.models.inventory import Inventory
from calc.models.source import Model
from calc.results.notes import Note, refusal, remark, warning
from calc.results.records import ByteRange, Verdict
from calc.scenario import Scenario, is_set
from calc.serving import pools, vllm
from calc.serving.additions import with_additions
from calc.serving.cache import sequence_bytes, state_bytes
from calc.serving.deployment import COLLECTIVE_BYTES, Deployment, Memory, Scheduling, Stage, distinct_stages
from calc.units import GIB, MIB

NEWEST = "1.0.1"
_LAST_BEFORE_1 = "0.5.23"
# Cards under so many GiB: chunked_prefill_size, and the largest decode graph under tensor parallel 4 and from it on.
_BY_CARD = ((20, 2048, 8, 8), (60, 4096, 128, 160), (160, 8192, 256, 512))
_BY_CARD_BEFORE_1 = ((20, 2048, 8, 8), (35, 4096, 48, 160), (60, 4096, 32, 160), (160, 8192, 256, 512))
_LARGEST_CARDS = (16_384, 512, 512)
_PREFILL_GRAPHS = ((4, 32, 4), (48, 256, 16), (288, 512, 32), (576, 1024, 64), (1280, 4096, 256), (4608, 2**24, 512))
_MOST_RUNNING = 2048  # the least of its defaults for max_running_requests
_STATE_SHARE = 0.9 / 1.9  # of the pool, for recurrent states: mamba_full_memory_ratio is 0.9
_STATES_PER_REQUEST = 5  # 3 for the radix cache, and up to 2 for overlapped scheduling
# On ROCm, past this context, it keeps only this part of any fraction, to leave room for aiter's workspace.
_AITER_CONTEXT, _AITER_SHARE = 8192, 0.85
_TOO_HIGH = (
    "A static fraction of {fraction:g} leaves too little for {size:bytes} of activations and for the graphs. "
    "Lower gpu_memory_utilization or max_batched_tokens."
)


@lru_cache(maxsize=64)
def _number(version: str) -> tuple[int, ...]:
    found = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", NEWEST if version == "latest" else version)
    if not found:
        raise InputError(f"engine_version: {quoted(version)} is not an SGLang version such as {NEWEST}.")
    return tuple(int(part or 0) for part in found.groups())


def _is_before_1(scenario: Scenario) -> bool:
    return _number(scenario.engine_version)[0] < 1


def _card_defaults(gpu: Gpu, scenario: Scenario) -> tuple[int, int]:
    """The prefill chunk, and the largest decode graph's batch."""
    by_card = _BY_CARD_BEFORE_1 if _is_before_1(scenario) else _BY_CARD
    chunk, narrow, wide = next((row[1:] for row in by_card if gpu.memory_gib < row[0]), _LARGEST_CARDS)
    batch = narrow if max(scenario.tensor_parallel, scenario.expert_parallel) < 4 else wide
    if not scenario.max_sequences:
        return chunk, batch
    if _is_before_1(scenario):
        return chunk, min(batch, scenario.max_sequences)
    joined = max(scenario.expert_parallel // scenario.tensor_parallel, 1)
    return chunk, max(scenario.max_sequences // joined, 1)  # it captures every batch that may run


def _fraction(deployment: Deployment) -> float:
    """Latent attention takes another backend than aiter."""
    uses_aiter = deployment.gpu.generation.startswith("cdna")
    uses_aiter = uses_aiter and not deployment.model.inventory.config.get("kv_lora_rank")
    share = _AITER_SHARE if uses_aiter and deployment.context > _AITER_CONTEXT else 1
    return share * deployment.scenario.gpu_memory_utilization


def length_limit(inventory: Inventory, version: str) -> int | None:
    """get_context_length, among its utilities for transformers."""
    limit, table = inventory.max_length, inventory.config.get("rope_parameters")
    if not limit or not isinstance(table, dict):
        return limit
    is_stretched = "original_max_position_embeddings" in table or table.get("rope_type") == "llama3"
    return limit if is_stretched else pools.stretched(limit, table)


def _graph_mib(scenario: Scenario, model: Model, batch: int, chunk: int) -> float:
    """What SGLang itself expects its graphs to take."""
    joined = max(scenario.expert_parallel // scenario.tensor_parallel, 1)
    decode = batch * (2 + (joined > 1) * joined * (4.5 if batch > 300 else 3))
    if model.inventory.config.get("kv_lora_rank"):
        return decode + 1536
    return decode + 8 * sum(len(range(first, min(last, chunk) + 1, step)) for first, last, step in _PREFILL_GRAPHS)


def _vision_factor(model: Model) -> float:
    vision = model.config.get("vision_config")
    if not isinstance(vision, dict):
        return 1
    depth, width = (vision.get(key) for key in ("num_hidden_layers", "hidden_size"))
    size = (depth if type(depth) is int else 24) * (width if type(width) is int else 1024) ** 2 / (24 * 1024**2)
    return 0.95 * max(0.8, min(1.05, 1 - 0.1 * (size - 1)))


def defaults(given: Scenario, model: Model, gpu: Gpu) -> dict[str, Any]:
    usual_chunk, batch = _card_defaults(gpu, given)
    chunk = given.max_batched_tokens if is_set(given, "max_batched_tokens") else usual_chunk
    gpus = max(given.tensor_parallel, given.expert_parallel) * given.pipeline_parallel
    reserve = 512 + 1.5 * max(chunk, 2048) + 128 * gpus + _graph_mib(given, model, batch, chunk)
    reserve = max(reserve, 10 * 1024 * (gpu.memory_gib > 60))
    fraction = round(round(1 - reserve * MIB / gpu.memory_bytes, 3) * _vision_factor(model), 3)
    return {"engine_version": NEWEST, "gpu_memory_utilization": max(fraction, 0.01), "max_batched_tokens": chunk}


def scheduling(deployment: Deployment) -> Scheduling:
    """Joined replicas divide the chunk among them."""
    scenario = deployment.scenario
    budget = max(scenario.max_batched_tokens // deployment.joined, 1)
    graphs = _card_defaults(deployment.gpu, scenario)[1]
    return Scheduling(budget, scenario.max_sequences or _MOST_RUNNING, False, graphs, overlaps_stages=True)


def memory(deployment: Deployment) -> Memory:
    stages = distinct_stages(deployment.weights, deployment.layout, deployment.stages)
    found = (_stage_memory(deployment, with_additions(deployment, stage)) for stage in stages)
    return min(found, key=lambda m: (m.full_concurrency >= 1, m.verdict != "oom", m.verdict == "fits", m.concurrency))


def _request_bytes(deployment: Deployment, stage: Stage, length: int) -> int:
    """The pool that one request uses up. States and tokens have fixed shares of it, and either may run out."""
    scenario, storage = deployment.scenario, deployment.storage
    ahead = scenario.draft_tokens if scenario.draft_model else 0
    state = sum(count * state_bytes(layer, storage) for layer, count in stage.layers)
    tokens = sequence_bytes(stage.layers, storage, length + ahead) - state
    if not any(layer.recurrent for layer, _ in stage.layers):
        return tokens + state
    return ceil(max(tokens / (1 - _STATE_SHARE), (_STATES_PER_REQUEST + ahead) * state / _STATE_SHARE))


def _stage_memory(deployment: Deployment, stage: Stage) -> Memory:
    """The fraction covers the weights and the pool. Activations and graphs must fit in the rest."""
    scenario, gpu, fraction = deployment.scenario, deployment.gpu, _fraction(deployment)
    weights = stage.weights + vllm.rotary_elements(deployment.model.inventory) * 4  # its table is in fp32
    before_loading = gpu.traits.context_bytes + (deployment.loading.expert_ranks > 1) * COLLECTIVE_BYTES
    free = gpu.memory_bytes - before_loading
    pool, request = max(int(fraction * free) - weights, 0), _request_bytes(deployment, stage, deployment.length)
    full = _request_bytes(deployment, stage, deployment.context) if deployment.mean else request
    if request:
        concurrency, full_concurrency = pool / request, pool / full
    else:  # an encoder keeps no cache
        concurrency = full_concurrency = float(max(_MOST_RUNNING, scenario.batch) if pool else 0)
        pool = 0
    cache = max(deployment.sequences * request, full)

    batch = _card_defaults(gpu, scenario)[1]
    graphs = int(_graph_mib(scenario, deployment.model, batch, scenario.max_batched_tokens) * MIB)
    working = vllm.transient_bytes(deployment, stage, max(batch, deployment.sequences))
    working += vllm.buffer_bytes(deployment) // deployment.joined
    overhead = before_loading + gpu.traits.blas_workspace_bytes + graphs
    held = weights + max(pool, cache) + working + overhead
    device = ByteRange(held - working // 2 - graphs // 2, held, held + GIB // 2)
    verdict: Verdict = "fits" if device.high <= gpu.memory_bytes else "tight"
    if concurrency < deployment.sequences or full_concurrency < 1 or device.low > gpu.memory_bytes:
        verdict = "oom"
    rest = device.high - weights - max(pool, cache) - before_loading
    needed = before_loading + ceil(max((weights + cache) / fraction, bool(request) * rest / max(1 - fraction, 0.001)))
    figures = (weights, cache, working, overhead, pool, concurrency, device, needed)
    return Memory(verdict, *figures, full_request=full, full_concurrency=full_concurrency)


def refusals(deployment: Deployment, memory: Memory) -> Iterator[Note]:
    scenario, gpu = deployment.scenario, deployment.gpu
    if gpu.generation == "volta":
        yield refusal("no_kernels", "SGLang needs a newer card than the {gpu.name}. Use llama.cpp there.", gpu=gpu)
    yield from pools.cache_refusals(deployment, "SGLang")
    limit = length_limit(deployment.model.inventory, scenario.engine_version)
    yield from pools.context_refusals(deployment, "SGLang", limit)
    yield from pools.room_refusals(deployment, memory, "SGLang")
    if memory.full_concurrency >= 1 and _overruns_the_card(deployment, memory):
        note = refusal("fraction_too_high", _TOO_HIGH, fraction=scenario.gpu_memory_utilization, size=memory.working)
        usual = defaults(scenario, deployment.model, gpu)["gpu_memory_utilization"]
        yield note.mended_by(gpu_memory_utilization=usual)


def _overruns_the_card(deployment: Deployment, memory: Memory) -> bool:
    """With the pool that it makes, however much more the batch would need."""
    return memory.device.low - max(memory.cache - memory.pool, 0) > deployment.gpu.memory_bytes


def warnings(deployment: Deployment, memory: Memory) -> Iterator[Note]:
    fraction = deployment.scenario.gpu_memory_utilization
    if memory.verdict == "tight":
        yield warning("fraction_too_high", _TOO_HIGH, fraction=fraction, size=memory.working)
    if _fraction(deployment) < fraction:
        wording = "On ROCm, past a context of {context:,}, SGLang lowers its fraction from {stated:g} to {used:.3g}."
        yield warning("aiter_fraction", wording, context=_AITER_CONTEXT, stated=fraction, used=_fraction(deployment))


def notes(deployment: Deployment) -> Iterator[Note]:
    wording = "SGLang's pool follows the source of {version}, and has never been checked on a GPU."
    yield remark("unchecked_version", wording, version=_LAST_BEFORE_1 if _is_before_1(deployment.scenario) else NEWEST)
    if deployment.model.inventory.windows:
        wording = "Layers with a window are sized to hold every token. For some models SGLang keeps fewer."
        yield remark("whole_windows", wording)
