"""What a server holds beside its model: LoRA slots, and a draft for speculative decoding."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from calc.models.inventory import Inventory
from calc.results.notes import Note, remark, warning
from calc.serving.cache_layout import Layers
from calc.serving.job import LoraSlots, ServingJob
from calc.serving.pipeline import Stage
from calc.serving.weights import Loading, decoder_stack, token_work_of


@lru_cache(maxsize=128)
def _lora_values(inventory: Inventory, loading: Loading) -> int:
    """For one slot of rank 1, on one GPU: each matrix's inputs and outputs. Only the base layer's split side is split.

    After vLLM's lora/layers/base_linear.py and fused_moe.py.
    """
    stack, width = decoder_stack(inventory), max(inventory.width, 1)
    values = 0.0
    if not stack:
        return 0
    for tensor in (tensor for kind in stack.order for tensor in stack.kinds[kind]):
        if tensor.role == "linear":
            sides = sorted(tensor.shape, key=lambda side: side != width)
            values += sides[0] + sides[-1] / loading.ranks
        elif tensor.role == "experts":
            inner = tensor.elements // (tensor.shape[0] * width)
            matrices = max(inner // max(token_work_of(inventory).expert_width, 1), 1)  # gate and up are stacked in one
            values += tensor.shape[0] / loading.expert_parallel * (matrices * width + inner / loading.expert_slices)
    return int(values)


def lora_bytes(job: ServingJob, slots: LoraSlots) -> int:
    """Slots are allocated at the start, at full rank, whether they are used or not."""
    if not slots.max_loras:
        return 0
    values = _lora_values(job.model.inventory, job.loading)
    return slots.max_loras * slots.max_lora_rank * values * job.loading.dtype_bytes


def draft_share(job: ServingJob) -> tuple[int, Layers]:
    """A draft's weights on one GPU, and its caches."""
    if not job.draft_tokens:
        return 0, ()
    if job.draft:
        return job.draft.weights.total, job.draft.layers
    # A head is one more block, and a matrix that joins hidden states: three in EAGLE-3. It borrows the embedding.
    attention = [layer for layer in job.layout.layers if layer.heads]
    joining = 3 * job.model.inventory.width**2 * job.loading.dtype_bytes
    layers = ((min(attention, key=lambda layer: layer.window), 1),) if attention else ()
    return max(job.weights.blocks) + joining, layers


def with_additions(job: ServingJob, stage: Stage) -> Stage:
    """A draft runs on the last stage."""
    slots = lora_bytes(job, job.lora_slots) * stage.depth // len(job.weights.blocks)
    weights, layers = draft_share(job) if stage.last else (0, ())
    weights += job.extra_bytes
    if not slots and not weights:
        return stage
    together = Counter(dict(stage.layers)) + Counter(dict(layers))
    return replace(stage, weights=stage.weights + slots + weights, layers=tuple(together.items()))


def notes(job: ServingJob) -> Iterator[Note]:
    if job.lora_slots.max_loras:
        wording = "The weights include {size:bytes} of LoRA slots, for every linear layer. Adapters' time is left out."
        yield remark("lora_slots", wording, size=lora_bytes(job, job.lora_slots))
    if job.draft_tokens:
        wording = "The weights include {size:bytes} for the draft, and the cache includes its layers."
        yield remark("draft", wording, size=draft_share(job)[0])
        if not job.measured.measured_token_seconds:
            wording = "Speeds are without the draft, whose gain depends on the text. Give measured_token_seconds."
            yield warning("draft_speed", wording)
    if job.joined > 1:
        yield remark(
            "shared_experts",
            "{replicas} replicas share the experts, and take their steps together. Their tokens are taken to be "
            "gathered on every GPU; DeepEP's buffers and redundant experts are not counted.",
            replicas=job.joined,
        )
