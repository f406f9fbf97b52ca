"""vLLM's cache pool and concurrency, as each version works them out. Read from its sources, 0.11 to 0.36."""

from collections import Counter
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from calc.results.records import ByteRange, Verdict
from calc.serving.additions import with_additions
from calc.serving.cache import compressed_token_bytes, cross_bytes, state_bytes, token_bytes
from calc.serving.cache_layout import LayerCache
from calc.serving.job import ServingJob
from calc.serving.memory import COLLECTIVE_BYTES, Memory
from calc.serving.pipeline import Stage, distinct_stages
from calc.serving.pools import PooledEngine, buffer_bytes, rotary_elements, transient_bytes
from calc.serving.vllm_versions import SORT_MEASURED_BEFORE, batch_limits, number_of, version_of
from calc.units import GIB, MIB

GRAPH_BYTES_PER_LAYER = 20 * MIB  # This is assumed, since no log that we score against has it.
_NON_TORCH_BYTES = GIB // 4  # Kernels load during profiling. The figure is from the logs of single H100s.
_LOWER_ROCM_MARGIN = (0, 36)  # The margin is 2 GiB from here on, and 3 before (v1/worker/extensible_kv_cache.py).
_SAFE_SHARE_OF_BLOCKS = 0.9  # Our pool may be over the real one, and one block too few stops the server.
_COUNTS_BLOCKS = (0, 20)  # Earlier versions capture smaller graphs instead.


class _Budget(NamedTuple):
    """What vLLM finds on one GPU before it makes the pool."""

    taken: int  # what counts against the utilisation
    kept_free: int  # what it leaves of the card at any utilisation
    working: int
    overhead: int


class _Pages(NamedTuple):
    request: int  # the bytes of the pages that one request takes
    block: int  # the bytes of one block of the pool, or 0 where nothing is paged


def sequence_cap(engine: PooledEngine, job: ServingJob) -> int:
    """The most sequences that the profiling run may get. Without traffic, the whole batch runs at once."""
    if engine.max_sequences:
        return engine.max_sequences
    usual = batch_limits(job.gpu)[1]
    return usual if job.load.input_tokens else max(usual, job.load.batch)


def within_blocks(blocks: int) -> int:
    return max(int(_SAFE_SHARE_OF_BLOCKS * blocks), 1)


def counts_blocks(version: str, unmodelled: tuple[str, ...]) -> bool:
    """vLLM checks a recurrent model's blocks as it captures its graphs (config/compilation.py)."""
    return number_of(version) >= _COUNTS_BLOCKS and "enforce_eager" not in unmodelled


def has_its_budget(engine: PooledEngine, job: ServingJob) -> bool:
    """A version that doesn't measure refuses a budget above the memory that is free beside its CUDA context."""
    card = job.gpu.memory_bytes
    free = card - job.gpu.traits.context_bytes
    return version_of(engine.version).measured or engine.gpu_memory_utilization * card <= free


def fullest_memory(engine: PooledEngine, job: ServingJob) -> Memory:
    stages = distinct_stages(job.weights, job.layout, job.stages)
    found = [_stage_memory(engine, job, with_additions(job, stage)) for stage in stages]
    if len(found) == 1:
        return found[0]
    fullest = min(found, key=lambda memory: (memory.full_concurrency >= 1, memory.concurrency, -memory.needed))
    blocks = min((memory.state_blocks for memory in found if memory.state_blocks), default=0)
    return replace(fullest, state_blocks=blocks, needed=max(memory.needed for memory in found))


def _stage_memory(engine: PooledEngine, job: ServingJob, stage: Stage) -> Memory:
    card, sequences = job.gpu.memory_bytes, job.sequences
    weights = stage.weights + rotary_elements(job.model.inventory) * job.storage.model_bytes
    budget = _budget(engine, job, stage, weights)
    allowed = min(int(engine.gpu_memory_utilization * card), card - budget.kept_free)
    pool = max(allowed - budget.taken, 0) if has_its_budget(engine, job) else 0
    request, block = _pages(engine, job, stage, job.length)
    full_request = request
    if job.length < job.context:
        full_request = _pages(engine, job, stage, job.context).request
    if request:
        usable = max(pool // block - 1, 0) * block if block else pool  # One block is reserved.
        concurrency, full_concurrency = usable / request, usable / full_request
    else:  # An encoder keeps no cache.
        concurrency = full_concurrency = max(sequence_cap(engine, job), sequences) if pool else 0
        pool = 0
    cache = max(sequences * request, full_request)

    fits = concurrency >= sequences and full_concurrency >= 1
    graphs = stage.depth * GRAPH_BYTES_PER_LAYER
    held = weights + budget.working + budget.overhead + max(cache, pool)
    low, high = held - budget.working - graphs // 2, held + graphs
    verdict: Verdict = "fits" if fits else "oom"
    if fits and held <= card:
        high = min(high, card)
    if fits and low > card:  # Before 0.20, the graphs come on top of a budget that may have left them no room.
        verdict = "tight"

    has_states = bool(block) and any(layer.recurrent for layer, _ in stage.layers)
    least_pool = (-(-cache // block) + 1) * block if block else max(cache, 1)
    if has_states and engine.max_sequences and counts_blocks(engine.version, job.unmodelled):
        least_pool = max(least_pool, engine.max_sequences * block)
    return Memory(
        verdict=verdict,
        weights=weights,
        cache=cache,
        working=budget.working,
        overhead=budget.overhead,
        pool=pool,
        concurrency=float(concurrency),
        device=ByteRange(low, held, high),
        needed=_card_for(engine, budget, least_pool),
        full_request=full_request,
        full_concurrency=full_concurrency,
        state_blocks=pool // block if has_states else 0,
    )


def _budget(engine: PooledEngine, job: ServingJob, stage: Stage, weights: int) -> _Budget:
    traits, tokens = job.gpu.traits, engine.max_batched_tokens
    version, number = version_of(engine.version), number_of(engine.version)
    transient = transient_bytes(job, stage, tokens, sequence_cap(engine, job), sorts=number < SORT_MEASURED_BEFORE)
    working = transient + buffer_bytes(job, tokens)
    graphs = stage.depth * GRAPH_BYTES_PER_LAYER
    libraries = _NON_TORCH_BYTES + traits.blas_workspace_bytes
    if job.loading.expert_ranks > 1:
        libraries += COLLECTIVE_BYTES
    taken = weights + working + libraries
    if version.graphs_in_budget:
        taken += graphs
    kept_free = traits.context_bytes
    if version.measured:
        kept_free += max(_least_margin(traits.cuda, number), int(0.75 * transient))
    return _Budget(taken, kept_free, working, libraries + graphs + traits.context_bytes)


def _least_margin(is_cuda: bool, number: tuple[int, int]) -> int:
    if is_cuda:
        return GIB
    return 2 * GIB if number >= _LOWER_ROCM_MARGIN else 3 * GIB


def _card_for(engine: PooledEngine, budget: _Budget, pool: int) -> int:
    """The smallest card on which the budget leaves such a pool."""
    share = engine.gpu_memory_utilization
    card = max(ceil((budget.taken + pool) / share), budget.taken + pool + budget.kept_free)
    if not version_of(engine.version).measured and share < 1:  # See `has_its_budget`.
        return max(card, ceil(budget.kept_free / (1 - share)))
    return card


def _pages(engine: PooledEngine, job: ServingJob, stage: Stage, tokens: int) -> _Pages:
    """vLLM groups the layers by kind, and pads the groups to one size."""
    storage, version = job.storage, version_of(engine.version)
    context = tokens + job.draft_tokens  # Each drafted token has a slot, and a recurrent state.
    widest = max((token_bytes(layer, storage) for layer, _ in stage.layers), default=0)
    state = max((state_bytes(layer, storage) for layer, _ in stage.layers if layer.recurrent), default=0)
    block = version.block_tokens
    if widest and state:  # The block is raised until a page holds one state.
        block *= ceil(state / (block * widest))
    in_flight = engine.max_batched_tokens
    if version.counts_in_flight:
        in_flight *= job.stages + 1
    counts: Counter[tuple[str, int]] = Counter()  # by kind, and by the bytes that one layer of the kind takes
    unpaged = 0
    for layer, count in stage.layers:
        if layer.heads:
            size = _blocks(layer, context, in_flight, block) * block * token_bytes(layer, storage)
            counts[f"attention {layer.window} {layer.chunked}", ceil(size)] += count
        if layer.recurrent:
            counts["state", (version.state_pages + job.draft_tokens) * ceil(max(state, block * widest))] += count
        growing = ceil(ceil(context / block) * block * compressed_token_bytes(layer, storage))
        unpaged += count * (growing + cross_bytes(layer, storage, context) + layer.tail_elements * 4)
    if not counts:
        return _Pages(unpaged, 0)
    fewest, most = min(counts.values()), max(counts.values())
    group = most if most < 1.5 * fewest else fewest
    paged = sum(ceil(count / group) * group * size for (_, size), count in counts.items())
    return _Pages(paged + unpaged, ceil(group * max(block * widest, state)))


def _blocks(layer: LayerCache, context: int, in_flight: int, block: int) -> int:
    """A layer with a window also holds the tokens that are being processed."""
    if not layer.window:
        return ceil(context / block)
    if layer.chunked:
        return ceil(min(layer.window + in_flight, context) / block)
    return ceil(min(layer.window - 1 + in_flight, context) / block) + 1
