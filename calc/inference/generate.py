"""The peak of transformers' `generate`, for a batch whose prompts nearly fill the context."""

from collections.abc import Iterator
from dataclasses import replace

from calc.inference.cache import sequence_bytes, state_bytes
from calc.inference.deployment import COLLECTIVE_BYTES, Deployment, Memory, pipeline, slack_verdict
from calc.inference.formats import BITSANDBYTES
from calc.inference.layout import LayerCache, Layers
from calc.inference.weights import shape_of
from calc.results import ByteRange
from calc.units import MIB

_SAMPLING_BYTES_PER_LOGIT = 32  # fp32 scores, top-p's sorted copy with 64-bit indices, and their sums and masks
# The allocator's slack as a share of short-lived memory: expected, and at most. Assumed. It is high because every
# step replaces each cache tensor with a slightly larger one, which the block just freed can't hold.
_SLACK = (0.2, 0.5)
_LEAST_SLACK = 64 * MIB


def refusal(deployment: Deployment) -> str | None:
    uneven = [
        layer.heads
        for layer in set(deployment.layout.layers)
        if layer.heads % deployment.ranks and not layer.latent_width
    ]
    heads = shape_of(deployment.model.inventory).heads
    if uneven or heads % deployment.ranks:
        return (
            f"{f'{uneven[0]} KV' if uneven else f'{heads} attention'} heads don't divide among {deployment.ranks} GPUs"
        )
    if deployment.ranks > 1 and deployment.stages > 1:
        return "it takes tensor parallel or a device map, not both"
    return None


def prompt_cache_bytes(deployment: Deployment, layers: Layers) -> int:
    """After the prompt, a window is a view of all the prompt's keys, which stay allocated until the next token."""
    unwindowed = tuple((replace(layer, window=0) if layer.window else layer, count) for layer, count in layers)
    return sequence_bytes(unwindowed, deployment.storage, deployment.context)


def working_bytes(deployment: Deployment) -> int:
    """For one sequence: the most that the pass over its prompt holds beside the cache."""
    inventory, layout, length = deployment.model.inventory, deployment.layout, deployment.context
    size = deployment.storage.model_bytes
    logits = inventory.vocabulary * _SAMPLING_BYTES_PER_LOGIT
    if not layout.prefill:
        return length * (shape_of(inventory).widest_dense + 4 * inventory.width) * size + logits
    traced = max(length * (a * size // 2 + b + length * (c * size // 2 + d)) for a, b, c, d in layout.prefill)
    plain = replace(deployment, storage=replace(deployment.storage, kv_bytes=size, ranks=1))
    kinds = pipeline(deployment.weights, layout, 1)[0].layers
    if inventory.task == "seq2seq":  # the decoder had one token in the trace
        kinds = tuple((LayerCache(cross_width=layer.cross_width), count) for layer, count in kinds)
    else:
        kinds = tuple((layer, count) for layer, count in kinds if not layer.cross_length)
    cached = prompt_cache_bytes(plain, kinds) - sum(count * state_bytes(layer, plain.storage) for layer, count in kinds)
    # Past a window, attention gets an explicit mask: booleans, and the kernel's copy in the model's dtype.
    mask = length**2 * (1 + size) * any(0 < layer.window <= length for layer, _ in kinds)
    return max(traced - cached, 0) + mask + logits


def fixed_working_bytes(deployment: Deployment) -> int:
    """bitsandbytes expands one matrix at a time to multiply by it."""
    if deployment.loading.format.name not in BITSANDBYTES:
        return 0
    inventory = deployment.model.inventory
    return shape_of(inventory).widest_dense // 3 * inventory.width * deployment.storage.model_bytes


def gpu_memory(deployment: Deployment, weights: int, layers: Layers, working: int, streamed: int = 0) -> Memory:
    """One GPU that holds `weights` and the caches of `layers`, and borrows `streamed` for an offloaded layer."""
    gpu, batch = deployment.gpu, deployment.scenario.batch
    cache = prompt_cache_bytes(deployment, layers)
    fixed = fixed_working_bytes(deployment) + streamed
    overhead = gpu.traits.context_bytes + gpu.traits.blas_workspace_bytes + (deployment.ranks > 1) * COLLECTIVE_BYTES
    held = weights + overhead + fixed + batch * (cache + working)
    expected, most = (_LEAST_SLACK + int(share * batch * (cache + working)) for share in _SLACK)
    room = max(gpu.memory_bytes - weights - overhead - fixed - _LEAST_SLACK, 0)
    concurrency = room / ((1 + _SLACK[1]) * (cache + working))
    verdict = slack_verdict(held, most, gpu.memory_bytes)
    device = ByteRange(held, held + expected, held + most)
    pool = int(concurrency * cache)
    return Memory(
        verdict, weights, batch * cache, fixed + batch * working, overhead, pool, concurrency, device, held + most
    )


def memory(deployment: Deployment) -> Memory:
    working = working_bytes(deployment)
    stages = pipeline(deployment.weights, deployment.layout, deployment.stages)
    return max(
        (gpu_memory(deployment, stage.weights, stage.layers, working) for stage in stages), key=lambda m: m.needed
    )


def notes(deployment: Deployment, memory: Memory) -> Iterator[str]:
    layers, scenario = set(deployment.layout.layers), deployment.scenario
    yield (
        "The peak of generate is for unpadded prompts that nearly fill the context, with the default cache and SDPA. "
        "It matches real runs on the CPU, and has never been checked on a GPU."
    )
    if any(0 < layer.window < scenario.context for layer in layers):
        yield "While it reads a prompt, transformers holds all its keys and values, even in layers with a window."
    if any(layer.state_elements for layer in layers):
        yield "Recurrent layers are taken to run on fused kernels. Without them, a long prompt needs much more."
    if deployment.loading.format.name in BITSANDBYTES and shape_of(deployment.model.inventory).experts:
        yield "bitsandbytes leaves stacked experts unquantised in transformers, so this model barely shrinks."
    if deployment.loading.format.name == "mxfp4":
        yield "Without Triton and the kernels package, transformers expands mxfp4 weights to 16 bits."
    if scenario.kv_dtype == "fp8":
        yield "An fp8 cache needs transformers' quantised cache, whose scales and unquantised tail are not counted."
