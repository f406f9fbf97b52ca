"""The peak of transformers' `generate`, for a batch whose prompts nearly fill the context."""

from collections.abc import Iterator
from typing import NamedTuple

from calc.device.fit import judge
from calc.results.notes import Note, refusal, remark, warning
from calc.results.records import ByteRange
from calc.serving.cache import CacheFormat, compressed_token_bytes, cross_bytes, layer_bytes, token_bytes
from calc.serving.cache_layout import Layers
from calc.serving.deployment import COLLECTIVE_BYTES, Deployment, Memory, distinct_stages, pipeline
from calc.serving.formats import BITSANDBYTES
from calc.serving.weights import token_work_of
from calc.units import MIB

_SAMPLING_BYTES_PER_LOGIT = 32  # fp32 scores, top-p's sorted copy with 64-bit indices, and their sums and masks
_MATH_BYTES_PER_SCORE = 10  # SDPA's math kernel: the scores and their softmax in fp32, and a 16-bit copy
# The allocator's slack, as shares of the cache and working memory: the usual and the most that calc.device's allocator
# strands on whole traces of generate. Each step replaces every cache tensor with a slightly larger one, which the block
# just freed can't hold. One play takes milliseconds and doesn't grow steadily with the context, as a search needs.
_SLACK = (0.21, 0.6)
MOST_SLACK = _SLACK[1]
_LEAST_SLACK = 64 * MIB


def split_error(deployment: Deployment) -> str | None:
    uneven = [
        layer.heads
        for layer in set(deployment.layout.layers)
        if layer.heads % deployment.ranks and not layer.latent_width
    ]
    heads = token_work_of(deployment.model.inventory).heads
    if uneven or heads % deployment.ranks:
        return (
            f"{f'{uneven[0]} KV' if uneven else f'{heads} attention'} heads don't divide among {deployment.ranks} GPUs"
        )
    if deployment.ranks > 1 and deployment.stages > 1:
        return "it takes tensor parallel or a device map, not both"
    return None


def prompt_cache_bytes(deployment: Deployment, layers: Layers) -> int:
    """After the prompt, a window is a view of all the prompt's keys, which stay allocated until the next token."""
    return sum(count * layer_bytes(layer, deployment.storage, deployment.context, window=0) for layer, count in layers)


class Working(NamedTuple):
    each: int  # for each sequence
    shared: int
    scores: int = 0  # for each sequence, in SDPA's math kernel: by arithmetic, so only in the margin


def working_bytes(deployment: Deployment) -> Working:
    """The most that the pass over the prompts holds beside the cache."""
    inventory, layout, length = deployment.model.inventory, deployment.layout, deployment.context
    size, widest = deployment.storage.model_bytes, token_work_of(inventory).widest_dense
    logits = inventory.vocabulary * _SAMPLING_BYTES_PER_LOGIT
    # bitsandbytes expands one matrix at a time to multiply by it.
    expanded = widest // 3 * inventory.width * size * (deployment.loading.format.name in BITSANDBYTES)
    kinds = pipeline(deployment.weights, layout, 1)[0].layers
    peaks = layout.prefill_past_window if any(0 < layer.window <= length for layer, _ in kinds) else layout.prefill
    is_eager = any(peak[2] or peak[3] for peak in peaks)  # the trace then holds the scores
    scores = 0 if is_eager else _math_score_bytes(deployment, kinds)
    if not peaks:
        return Working(length * (widest + 4 * inventory.width) * size + logits, expanded, scores)
    terms = ([half * size // 2 + other for half, other in zip(peak[::2], peak[1::2], strict=True)] for peak in peaks)
    candidates = [(token * length + pair * length**2, once * length**2) for token, pair, once in terms]
    traced, shared = max(candidates, key=lambda found: deployment.scenario.batch * found[0] + found[1])
    return Working(max(traced - _traced_cache_bytes(deployment, kinds), 0) + logits, shared + expanded, scores)


def _math_score_bytes(deployment: Deployment, kinds: Layers) -> int:
    """The trace is for the flash kernel, and no other fused one takes grouped K and V. A mask has them repeated."""
    if deployment.gpu.traits.ampere_features and deployment.storage.model_bytes == 2:
        return 0
    heads, length = token_work_of(deployment.model.inventory).heads, deployment.context
    unmasked = (layer for layer, _ in kinds if not 0 < layer.window <= length)
    is_grouped = any(0 < layer.heads < heads and not layer.latent_width for layer in unmasked)
    return is_grouped * _MATH_BYTES_PER_SCORE * heads // deployment.ranks * length**2


def _traced_cache_bytes(deployment: Deployment, kinds: Layers) -> int:
    """The part of a traced peak that is the cache. An encoder-decoder's decoder had only one token."""
    storage = CacheFormat("transformers", deployment.storage.model_bytes, deployment.storage.model_bytes)
    if deployment.model.inventory.task == "seq2seq":
        return sum(count * cross_bytes(layer, storage, deployment.context) for layer, count in kinds)
    per_token = (
        count * (token_bytes(layer, storage) + compressed_token_bytes(layer, storage)) for layer, count in kinds
    )
    return int(deployment.context * sum(per_token))


def gpu_memory(
    deployment: Deployment, weights: int, layers: Layers, working: Working, streamed: int = 0, limit: int | None = None
) -> Memory:
    """One GPU that holds `weights` and the caches of `layers`, and borrows `streamed` for an offloaded layer."""
    gpu, batch = deployment.gpu, deployment.scenario.batch
    cache = prompt_cache_bytes(deployment, layers)
    fixed = working.shared + streamed
    overhead = gpu.traits.context_bytes + gpu.traits.blas_workspace_bytes + (deployment.ranks > 1) * COLLECTIVE_BYTES
    held = weights + overhead + fixed + batch * (cache + working.each)
    expected, most = (_LEAST_SLACK + int(share * batch * (cache + working.each)) for share in _SLACK)
    most += batch * working.scores
    usable = gpu.memory_bytes - overhead if limit is None else limit
    room = max(usable - weights - fixed - _LEAST_SLACK, 0)
    concurrency = room / ((1 + _SLACK[1]) * (cache + working.each) + working.scores)
    verdict = judge(held, held + most, gpu.memory_bytes)
    device = ByteRange(held, held + expected, held + most)
    pool = int(concurrency * cache)
    return Memory(
        verdict,
        weights,
        batch * cache,
        fixed + batch * working.each,
        overhead,
        pool,
        concurrency,
        device,
        held + most,
        limit,
    )


def memory(deployment: Deployment) -> Memory:
    working = working_bytes(deployment)
    stages = distinct_stages(deployment.weights, deployment.layout, deployment.stages)
    return max(
        (gpu_memory(deployment, stage.weights, stage.layers, working) for stage in stages), key=lambda m: m.needed
    )


def refusals(deployment: Deployment, memory: Memory) -> Iterator[Note]:
    limit = deployment.model.inventory.position_limit
    if limit and deployment.context > limit:
        wording = "This model has a table of {limit:,} positions, and generate fails past its end. Lower the context."
        yield refusal("past_length_limit", wording, limit=limit).mended_by(context=limit)


def warnings(deployment: Deployment, memory: Memory) -> Iterator[Note]:
    inventory = deployment.model.inventory
    if inventory.max_length and deployment.context > inventory.max_length and not inventory.position_limit:
        wording = "The context is past the model's limit of {limit:,} tokens. It runs, but its answers get worse there."
        yield warning("past_length_limit", wording, limit=inventory.max_length)
    scores = deployment.scenario.batch * working_bytes(deployment).scores
    if scores and (memory.verdict != "fits" or deployment.scenario.max_memory):
        yield warning(
            "math_attention",
            "Without the flash kernel, SDPA takes about {scores:bytes} more to read these prompts with grouped K and "
            "V, and a fit must leave room for that. Read the prompts in chunks, or use vLLM.",
            scores=scores,
        )


def notes(deployment: Deployment) -> Iterator[Note]:
    layers, scenario = set(deployment.layout.layers), deployment.scenario
    yield remark(
        "generate",
        "The peak of generate is for unpadded prompts that nearly fill the context, with the default cache and SDPA. "
        "It matches real runs on the CPU, and has never been checked on a GPU.",
    )
    if any(0 < layer.window < scenario.context for layer in layers):
        wording = "While it reads a prompt, transformers holds all its keys and values, even in layers with a window."
        yield remark("whole_prompt", wording)
    if any(layer.state_elements for layer in layers):
        wording = "Recurrent layers are taken to run on fused kernels. Without them, a long prompt needs much more."
        yield remark("fused_scans", wording)
    if deployment.loading.format.name in BITSANDBYTES and token_work_of(deployment.model.inventory).experts:
        wording = "bitsandbytes leaves stacked experts unquantised in transformers, so this model barely shrinks."
        yield remark("unquantized_experts", wording)
    if deployment.loading.format.name == "mxfp4":
        wording = "Without Triton and the kernels package, transformers expands mxfp4 weights to 16 bits."
        yield remark("mxfp4_kernels", wording)
    if scenario.kv_dtype == "fp8":
        wording = "An fp8 cache needs transformers' quantised cache, whose scales and unquantised tail are not counted."
        yield remark("quantized_cache", wording)
