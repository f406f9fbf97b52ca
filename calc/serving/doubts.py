"""What a server may hold that its figures leave out, each with its size."""

from collections.abc import Iterator
from dataclasses import replace

from calc.job import unmodelled
from calc.results.notes import Bound, Note, doubt
from calc.serving import additions, llama_cpp, vllm
from calc.serving.cache_layout import without_windows
from calc.serving.deployment import Deployment, Memory, pipeline
from calc.serving.engines import engine_of, memory_of
from calc.serving.weights import token_work_of

_HIGHEST_RANK = 512  # that vLLM takes; an adapter of a higher one is all but unknown
_SGLANG_PROMPT_TOKENS = 16_384  # max_prefill_tokens, which a single longer prompt may pass


def doubts_of(deployment: Deployment, memory: Memory) -> Iterator[Note]:
    names = deployment.scenario.unmodelled
    footprint = unmodelled.Footprint(
        passing=memory.cache + memory.working,
        weights=memory.weights,
        parameters=deployment.model.inventory.parameters,
        overhead=memory.overhead,
        derived={name: max(_SIZES[name](deployment, memory), 1) for name in names if name in _SIZES},
    )
    yield from unmodelled.findings(names, footprint)
    yield from engine_of(deployment).doubts(deployment)
    if not deployment.layout.known:
        bound = Bound(max(_plain_cache_bytes(deployment) - memory.cache, memory.cache), memory.cache)
        wording = "Rough: this model's cache layout is not one that we know, so check the cache against a real run."
        yield doubt("rough", ("this model's real cache layout",), bound, wording)


def _plain_cache_bytes(deployment: Deployment) -> float:
    """With a key and a value of the model's whole width for each token, in each layer."""
    inventory, tokens = deployment.model.inventory, deployment.sequences * deployment.length
    layers = inventory.depth / (deployment.ranks * deployment.stages)
    return layers * 2 * inventory.width * deployment.storage.kv_bytes * max(tokens, deployment.context)


def _draft(deployment: Deployment, memory: Memory) -> float:
    """A draft is smaller than the model that it drafts for, and is whole on the last stage."""
    return deployment.stages * (memory.weights + memory.cache) + memory.working


def _adapters(deployment: Deployment, memory: Memory) -> float:
    slots = {"max_loras": max(deployment.scenario.max_loras, 1), "max_lora_rank": _HIGHEST_RANK}
    return additions.lora_bytes(replace(deployment, scenario=deployment.scenario.model_copy(update=slots)))


def _full_windows(deployment: Deployment, memory: Memory) -> float:
    whole = memory_of(replace(deployment, layout=without_windows(deployment.layout)))
    return whole.cache - memory.cache


def _whole_prompts(deployment: Deployment, memory: Memory) -> float:
    tokens = {"max_batched_tokens": max(deployment.context, _SGLANG_PROMPT_TOKENS)}
    whole = replace(deployment, scenario=deployment.scenario.model_copy(update=tokens))
    stage = pipeline(whole.weights, whole.layout, 1)[0]
    return vllm.transient_bytes(whole, stage, whole.sequences) + vllm.buffer_bytes(whole)


def _scores(deployment: Deployment, memory: Memory) -> float:
    """One layer's attention scores and their softmax, in fp32."""
    heads = token_work_of(deployment.model.inventory).heads
    return 2 * 4 * heads * _micro_batch(deployment) * deployment.context * deployment.scenario.batch


def _micro_batch(deployment: Deployment) -> int:
    """The most that it may be. llama.cpp cuts it to the whole cache."""
    names, cells = deployment.scenario.unmodelled, deployment.context * deployment.scenario.batch
    if "larger_micro_batch" in names:
        return cells
    return min(cells, llama_cpp.BATCH_TOKENS if "micro_batch_to_2048" in names else llama_cpp.LLAMA_CPP_MICRO_BATCH)


def _larger_micro_batch(deployment: Deployment, memory: Memory) -> float:
    """The compute buffer grows with it, and so does each window."""
    times = _micro_batch(deployment) / llama_cpp.LLAMA_CPP_MICRO_BATCH - 1
    windows = _full_windows(deployment, memory)
    return times * memory.working + min(windows, times * memory.cache)


_SIZES = {
    "draft_model": _draft,
    "served_adapters": _adapters,
    "full_window_cache": _full_windows,
    "whole_prompts": _whole_prompts,
    "no_flash_attention": _scores,
    "larger_micro_batch": _larger_micro_batch,
    "micro_batch_to_2048": _larger_micro_batch,
}
