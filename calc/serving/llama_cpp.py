"""llama.cpp: what it needs with every layer on the GPU, and how many layers fit when that is too much."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from math import ceil, inf

from calc.device.fit import judge
from calc.hardware.gpus import Gpu, find_gpu
from calc.models.source import Model
from calc.results.notes import Note, refusal, remark, warning
from calc.results.records import ByteRange
from calc.scenario import Scenario
from calc.serving.additions import draft_share
from calc.serving.cache import LLAMA_CPP_MICRO_BATCH, layer_bytes
from calc.serving.cache_layout import Layers
from calc.serving.deployment import Deployment, Memory, Placed, Scheduling, Spill, layers_between, pipeline
from calc.serving.weights import token_work_of
from calc.units import GIB

EXPERTS = " experts"  # after a block's name
_CELLS = 256  # caches are padded to a multiple of this
_MARGIN_BYTES = GIB // 2  # assumed, for the scratch pool of its CUDA kernels
BATCH_TOKENS = 2048  # n_batch
MICRO_BATCH_TOKENS = LLAMA_CPP_MICRO_BATCH
MOST_SLOTS = 256  # LLAMA_MAX_SEQ
_PROJECTOR_WORKING_BYTES = GIB  # what Ollama leaves for a projector's buffers (llm/llama_server.go)
# The families whose loader in src/models sets a swa_type. Mistral's window is never read, and Phi-3's is switched off.
_WINDOWED = ("gemma2", "gemma3", "gemma4", "gpt_oss", "llama4", "cohere2", "exaone4", "olmo3")


def split_error(deployment: Deployment) -> str | None:
    return "it splits layers, so set pipeline_parallel instead" if deployment.ranks > 1 else None


def refusals(deployment: Deployment, memory: Memory) -> Iterator[Note]:
    if (batch := deployment.scenario.batch) > MOST_SLOTS:
        wording = "llama.cpp has at most {most} slots, not {batch:,}. Lower batch, and add replicas for the rest."
        yield refusal("too_many_slots", wording, most=MOST_SLOTS, batch=batch)


def warnings(deployment: Deployment, memory: Memory) -> Iterator[Note]:
    limit = deployment.model.inventory.max_length
    if limit and deployment.context > limit:
        wording = "llama-server allocates this context, but stops each sequence at the model's {limit:,} tokens."
        yield warning("past_length_limit", wording, limit=limit)


def shares_cache(run: Scenario) -> bool:
    """Under traffic the slots have one cache (--kv-unified), so that a long request can use what short ones leave."""
    return bool(run.input_tokens) and run.batch > 1


def longest_request(deployment: Deployment) -> int:
    return deployment.context * (deployment.scenario.batch if shares_cache(deployment.scenario) else 1)


def keeps_windows(model: Model) -> bool:
    return str(model.config.get("model_type")).startswith(_WINDOWED)


def scheduling(deployment: Deployment) -> Scheduling:
    """Its slots are reserved, so they are the batch."""
    return Scheduling(BATCH_TOKENS, deployment.scenario.batch, True, inf, overlaps_stages=False)


def cards(deployment: Deployment) -> list[Gpu]:
    others = [find_gpu(name) for name in deployment.scenario.other_gpus]
    return [deployment.gpu, *others] if others else [deployment.gpu] * deployment.stages


def _devices(deployment: Deployment) -> list[int]:
    """The GPU of each block, and of the output layer. Without stated shares, they follow the cards' free memory."""
    scenario, layers = deployment.scenario, len(deployment.weights.blocks) + 1
    if scenario.tensor_split:
        shares = [float(share) for share in scenario.tensor_split.split(",")]
    elif scenario.other_gpus:
        shares = [max(card.memory_bytes - card.traits.context_bytes, 1) for card in cards(deployment)]
    else:
        stages = pipeline(deployment.weights, deployment.layout, deployment.stages)
        return [index for index, stage in enumerate(stages) for _ in range(stage.depth + stage.last)]
    ends = [end / sum(shares) for end in accumulate(shares)]
    return [bisect_right(ends, layer / layers) for layer in range(layers)]


def _cache_bytes(deployment: Deployment, layers: Layers) -> int:
    """For one sequence. A window also holds the micro-batch being read."""
    sharing = deployment.scenario.batch if shares_cache(deployment.scenario) else 1  # one cache is padded once
    cells = ceil(ceil(sharing * deployment.context / _CELLS) * _CELLS / sharing)
    total = 0
    for layer, count in layers:
        window = layer.window and ceil((layer.window + LLAMA_CPP_MICRO_BATCH) / _CELLS) * _CELLS
        total += count * layer_bytes(layer, deployment.storage, cells, window)
    return total


def _experts_in_ram(deployment: Deployment) -> tuple[int, ...]:
    """For each of the first blocks."""
    return deployment.weights.experts[: deployment.scenario.cpu_expert_layers]


def _compute_bytes(deployment: Deployment) -> int:
    """The graph's fp32 buffer for one micro-batch, with flash attention: logits or the widest layer, and the mask."""
    inventory = deployment.model.inventory
    token_work = token_work_of(inventory)
    layer = max(token_work.widest_dense, token_work.active_experts * (3 * token_work.expert_width + inventory.width))
    # A prompt copies a block's experts to the GPU, at most gate and up together.
    borrowed = max(_experts_in_ram(deployment), default=0) * 2 // 3
    logits = LLAMA_CPP_MICRO_BATCH * 4 * (inventory.vocabulary + inventory.width)
    widest = LLAMA_CPP_MICRO_BATCH * 4 * (layer + 4 * inventory.width) + borrowed
    return max(logits, widest) + LLAMA_CPP_MICRO_BATCH * 6 * longest_request(deployment)


def _layer_bytes(deployment: Deployment) -> list[int]:
    """What a GPU holds of each block, then the output layer. A tied head is a second copy of the embedding."""
    weights, in_ram = deployment.weights, _experts_in_ram(deployment)
    blocks = [size - experts for size, experts in zip(weights.blocks, in_ram, strict=False)]
    return [*blocks, *weights.blocks[len(blocks) :], (weights.head or weights.embedding) + weights.rest]


def _overhead_bytes(card: Gpu) -> int:
    return card.traits.context_bytes + card.traits.blas_workspace_bytes


def _draft_bytes(deployment: Deployment) -> tuple[int, int, int]:
    """Its weights, its cache for one sequence and its own compute buffer. All are put on the last GPU."""
    weights, layers = draft_share(deployment)
    working = _compute_bytes(deployment.draft or deployment) if weights else 0
    return weights, _cache_bytes(deployment, layers), working


def _projector_bytes(deployment: Deployment) -> tuple[int, int]:
    """The towers' weights in 16 bits, and their buffers. Both are on the first GPU."""
    towers = [stack for stack in deployment.model.inventory.stacks if not stack.text]
    if not deployment.scenario.projector or not towers:
        return 0, 0
    elements = sum(tensor.elements for stack in towers for kind in stack.order for tensor in stack.kinds[kind])
    return 2 * elements, _PROJECTOR_WORKING_BYTES


def memory(deployment: Deployment) -> Memory:
    batch, depth = deployment.scenario.batch, len(deployment.weights.blocks)
    devices, sizes, compute = _devices(deployment), _layer_bytes(deployment), _compute_bytes(deployment)
    found, start = [], 0
    for index, card in enumerate(cards(deployment)):
        end = start + devices.count(index)
        loaded, cache, working = _draft_bytes(deployment) if index == deployment.stages - 1 else (0, 0, 0)
        loaded += sum(sizes[start:end])
        cache += _cache_bytes(deployment, layers_between(deployment.layout, depth, start, end))
        working += compute
        if index == 0:
            projector, buffers = _projector_bytes(deployment)
            loaded, working = loaded + projector, working + buffers
        start, overhead = end, _overhead_bytes(card)
        held = loaded + batch * cache + working + overhead
        pool = max(card.memory_bytes - loaded - working - overhead - _MARGIN_BYTES, 0)
        verdict = judge(held, held + _MARGIN_BYTES, card.memory_bytes)
        device = ByteRange(held, held + _MARGIN_BYTES // 4, held + _MARGIN_BYTES)
        figures = (loaded, batch * cache, working, overhead, pool, pool / max(cache, 1), device, device.high)
        found.append((device.high - card.memory_bytes, Memory(verdict, *figures, card=card)))
    fullest = max(found, key=lambda pair: pair[0])[1]
    return replace(fullest, concurrency=min(MOST_SLOTS, *(memory.concurrency for _, memory in found if memory.cache)))


def host_bytes(deployment: Deployment) -> int:
    """With every layer on a GPU. The embedding is looked up on the CPU."""
    return deployment.weights.embedding + sum(_experts_in_ram(deployment))


def placement(deployment: Deployment, whole: Memory) -> tuple[tuple[Placed, ...], int, Spill]:
    """Each layer's device, the host's bytes and the spill. GPUs take the output layer, then blocks from the last."""
    weights, layout, depth = deployment.weights, deployment.layout, len(deployment.weights.blocks)
    devices, sizes, host = list(map(str, _devices(deployment))), _layer_bytes(deployment), host_bytes(deployment)
    if whole.verdict == "oom":
        batch, fixed = deployment.scenario.batch, _compute_bytes(deployment) + _MARGIN_BYTES
        rooms = [card.memory_bytes - _overhead_bytes(card) - fixed for card in cards(deployment)]
        draft_weights, draft_cache, draft_working = _draft_bytes(deployment)
        rooms[-1] -= draft_weights + batch * draft_cache + draft_working
        rooms[0] -= sum(_projector_bytes(deployment))
        caches = {layer: _cache_bytes(deployment, ((layer, 1),)) for layer in set(layout.layers)}
        for index in reversed(range(depth + 1)):
            cache = sum(caches[layer] * count for layer, count in layers_between(layout, depth, index, index + 1))
            need = sizes[index] + batch * cache
            while rooms and need > rooms[-1]:
                rooms.pop()
            if rooms:
                rooms[-1] -= need
            devices[index] = str(len(rooms) - 1) if rooms else "cpu"
            host += need * (not rooms)
    names = [*(f"blk.{index}" for index in range(depth)), "output"]
    layers = tuple(map(Placed, names, devices, sizes))
    in_ram = _experts_in_ram(deployment)
    experts = (Placed(f"blk.{index}{EXPERTS}", "cpu", size) for index, size in enumerate(in_ram) if size)
    spill = Spill(sum(part.bytes for part in layers if part.device == "cpu"), experts_in_ram=sum(in_ram))
    return (Placed("token_embd", "cpu", weights.embedding), *experts, *layers), host, spill


def pace_card(deployment: Deployment) -> Gpu:
    """One card that takes as long as the unequal ones do, one after another."""
    if not deployment.scenario.other_gpus:
        return deployment.gpu
    listed = cards(deployment)
    used = [listed[device] for device in _devices(deployment)]
    rates = [card.half_tflops or card.fp32_tflops or inf for card in used]
    bandwidth = len(used) / sum(1 / card.bandwidth_gbs for card in used)
    tflops = len(used) / sum(1 / rate for rate in rates) if min(rates) < inf else None
    return replace(deployment.gpu, bandwidth_gbs=bandwidth, half_tflops=tflops)


def notes(deployment: Deployment) -> Iterator[Note]:
    batch, context, inventory = deployment.scenario.batch, deployment.scenario.context, deployment.model.inventory
    wording = "llama.cpp is taken to run with flash attention, its default. It keeps the token embedding in RAM."
    yield remark("llama_cpp_defaults", wording)
    if shares_cache(deployment.scenario):
        wording = "The context is each slot's part of one cache: pass -np {batch} -c {tokens} --kv-unified."
        yield remark("shared_context", wording, batch=batch, tokens=batch * context)
    elif batch > 1:
        wording = "Sequences share its context: pass -np {batch} -c {tokens}."
        yield remark("shared_context", wording, batch=batch, tokens=batch * context)
    if inventory.windows and min(inventory.windows) < context and not keeps_windows(deployment.model):
        yield remark("whole_windows", "llama.cpp is taken to ignore this model's window, and to keep every token.")
    if any(_experts_in_ram(deployment)):
        wording = (
            "Experts in RAM are taken to be read at 50 GB/s, as from two channels of DDR5: the range is 25 to 150."
        )
        yield remark("experts_in_ram", wording)
    weights, buffers = _projector_bytes(deployment)
    if weights:
        wording = "The projector takes {weights:bytes} in 16 bits, and {buffers:bytes} is allowed for its buffers."
        yield remark("tower", wording, weights=weights, buffers=buffers)
    elif inventory.has_tower:
        yield remark("tower", "The vision or audio tower is a separate mmproj file. Turn projector on to count it.")
