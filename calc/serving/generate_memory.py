"""The peak of transformers' `generate` on one GPU, for a batch whose prompts nearly fill the context."""

from functools import lru_cache
from typing import NamedTuple

from calc.device.fit import judge
from calc.results.records import ByteRange
from calc.serving.cache import CacheFormat, compressed_token_bytes, cross_bytes, layer_bytes, token_bytes
from calc.serving.cache_layout import CacheLayout, Layers
from calc.serving.formats import BITSANDBYTES
from calc.serving.job import ServingJob
from calc.serving.memory import COLLECTIVE_BYTES, Memory
from calc.serving.weights import token_work_of
from calc.units import MIB

_SAMPLING_BYTES_PER_LOGIT = 32  # fp32 scores, top-p's sorted copy with 64-bit indices, and their sums and masks
_MATH_BYTES_PER_SCORE = 10  # SDPA's math kernel holds the scores and their softmax in fp32, and a 16-bit copy.
# Each step replaces every cache tensor with a slightly larger one, which the block just freed can't hold. These are the
# usual and the largest slack that calc.device's allocator leaves on whole traces of generate, as shares of the cache
# and the working memory. We don't play the allocator here, since its slack doesn't grow steadily with the context, and
# the search for the longest context needs that.
_USUAL_SLACK, MOST_SLACK = 0.21, 0.6
_LEAST_SLACK_BYTES = 64 * MIB


class Working(NamedTuple):
    each: int  # for each sequence
    shared: int
    scores: int = 0  # for each sequence, in SDPA's math kernel. They are not traced, so they count only in the margin.


class _Peak(NamedTuple):
    """The bytes at one moment of a prompt's pass that may be its fullest."""

    token: int  # for each token of each sequence
    pair: int  # for each pair of tokens in each sequence
    shared_pair: int  # for each pair of tokens, once for the whole batch


def working_bytes(job: ServingJob) -> Working:
    """The most that the pass over the prompts holds beside the cache."""
    inventory, layers, length = job.model.inventory, job.served.layers, job.context
    size, widest = job.storage.model_bytes, token_work_of(inventory).widest_dense
    logits = inventory.vocabulary * _SAMPLING_BYTES_PER_LOGIT
    expanded = 0
    if job.loading.format.name in BITSANDBYTES:  # It expands one matrix at a time to multiply by it.
        expanded = widest // 3 * inventory.width * size
    is_past_window = any(0 < layer.window <= length for layer, _ in layers)
    peaks = _traced_peaks(job.layout, size, is_past_window)
    is_eager = any(peak.pair for peak in peaks)  # The trace of eager attention already holds the scores.
    scores = 0 if is_eager else _math_score_bytes(job, layers)
    if not peaks:
        return Working(length * (widest + 4 * inventory.width) * size + logits, expanded, scores)
    batch = job.load.batch
    peak = max(peaks, key=lambda peak: batch * (peak.token + peak.pair * length) + peak.shared_pair * length)
    each = max(peak.token * length + peak.pair * length**2 - _traced_cache_bytes(job, layers), 0)
    return Working(each + logits, peak.shared_pair * length**2 + expanded, scores)


@lru_cache(maxsize=128)
def _traced_peaks(layout: CacheLayout, model_bytes: int, is_past_window: bool) -> tuple[_Peak, ...]:
    """The trace is in bf16, so its 16-bit bytes are scaled to the model's dtype."""
    peaks = []
    for traced in layout.prefill_past_window if is_past_window else layout.prefill:
        terms = zip(traced[::2], traced[1::2], strict=True)
        peaks.append(_Peak(*(half * model_bytes // 2 + other for half, other in terms)))
    return tuple(peaks)


def _math_score_bytes(job: ServingJob, layers: Layers) -> int:
    """The trace is for the flash kernel, and no other fused one takes grouped K and V. A mask has them repeated."""
    if job.gpu.traits.ampere_features and job.storage.model_bytes == 2:
        return 0
    heads, length = token_work_of(job.model.inventory).heads, job.context
    unmasked = (layer for layer, _ in layers if not 0 < layer.window <= length)
    if not any(0 < layer.heads < heads and not layer.latent_width for layer in unmasked):
        return 0
    return _MATH_BYTES_PER_SCORE * heads // job.ranks * length**2


def _traced_cache_bytes(job: ServingJob, layers: Layers) -> int:
    """The part of a traced peak that is the cache. An encoder-decoder's decoder had only one token."""
    storage = CacheFormat(job.storage.rules, job.storage.model_bytes, job.storage.model_bytes)
    if job.model.inventory.task == "seq2seq":
        return sum(count * cross_bytes(layer, storage, job.context) for layer, count in layers)
    per_token = sum(
        count * (token_bytes(layer, storage) + compressed_token_bytes(layer, storage)) for layer, count in layers
    )
    return int(job.context * per_token)


def gpu_memory(
    job: ServingJob, weights: int, layers: Layers, working: Working, streamed: int = 0, limit: int | None = None
) -> Memory:
    """One GPU that holds `weights` and the caches of `layers`, and borrows `streamed` for an offloaded layer."""
    gpu, batch = job.gpu, job.load.batch
    # After the prompt, a window is a view of all the prompt's keys, which stay allocated until the next token.
    cache = sum(count * layer_bytes(layer, job.storage, job.context, window=0) for layer, count in layers)
    fixed = working.shared + streamed
    overhead = gpu.traits.context_bytes + gpu.traits.blas_workspace_bytes
    if job.ranks > 1:
        overhead += COLLECTIVE_BYTES
    held = weights + overhead + fixed + batch * (cache + working.each)
    usual_slack = _LEAST_SLACK_BYTES + int(_USUAL_SLACK * batch * (cache + working.each))
    margin = _LEAST_SLACK_BYTES + int(MOST_SLACK * batch * (cache + working.each)) + batch * working.scores
    usable = gpu.memory_bytes - overhead if limit is None else limit
    room = max(usable - weights - fixed - _LEAST_SLACK_BYTES, 0)
    concurrency = room / ((1 + MOST_SLACK) * (cache + working.each) + working.scores)
    return Memory(
        verdict=judge(held, held + margin, gpu.memory_bytes),
        weights=weights,
        cache=batch * cache,
        working=fixed + batch * working.each,
        overhead=overhead,
        pool=int(concurrency * cache),
        concurrency=concurrency,
        device=ByteRange(held, held + usual_slack, held + margin),
        needed=held + margin,
        limit=limit,
    )
