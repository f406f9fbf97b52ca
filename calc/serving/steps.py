"""The time of one step of an engine, which decodes some sequences and reads some prompt tokens.

A step is kernels, one after another. A product is bound by reading its weights or by its arithmetic, and attention by
reading the cache or by its own. The work comes from the traced model's matrices and cache.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil, hypot, inf

from calc.device.rates import efficiency_of, host_gbs, peer_gbs, ring_seconds
from calc.hardware.gpus import Gpu
from calc.models.inventory import Inventory
from calc.scenario import GPUS_PER_NODE, field_specs
from calc.serving.cache import LLAMA_CPP_MICRO_BATCH, sequence_bytes
from calc.serving.deployment import Deployment, Scheduling, Spill, pipeline
from calc.serving.formats import BITSANDBYTES
from calc.serving.weights import Loading, decoder_stack, token_work_of


@dataclass(frozen=True)
class Rates:
    bandwidth: float  # the share of the datasheet's that weights and caches are read at
    products: float  # the share of what training's large products reach
    expert_products: float  # and for experts, whose products are small and uneven
    kernel_seconds: float  # the least that the kernels of one weight tensor take, replayed from a graph
    launch_seconds: float  # to launch them from Python instead
    narrow_gain: float  # 8 and 4 bits speed products up by their datasheet's factor, to this power
    sequence_seconds: float  # to schedule and sample one sequence in one step
    request_seconds: float  # outside the steps: HTTP, tokenising and the first reply


@dataclass(frozen=True)
class Case:
    """One end of a range, or its middle."""

    rates: Rates
    slowdown: float = 1
    ram_gbs: float = 50
    disk_gbs: float = 2
    host_link_share: float = 1
    bitsandbytes_slowdown: float = 2  # assumed; its kernels are built to save memory


Cases = tuple[Case, Case, Case]  # at best, expected, and at worst

# Fitted to presets/measured/traffic.csv by maintenance/fit_traffic.py, which bounds each. A test holds them to the fit.
FITTED = Rates(0.899, 0.955, 0.396, 5e-06, 2.7e-05, 0.484, 1.8e-05, 0.0117)
# One layout's throughput varied by a median of 1.35 times over six months of releases (SemiAnalysis InferenceX).
_SPREAD = 1.35
SERVER_CASES: Cases = (
    Case(FITTED, 1 / _SPREAD, bitsandbytes_slowdown=1),
    Case(FITTED),
    Case(FITTED, _SPREAD, bitsandbytes_slowdown=4),
)
# llama.cpp and transformers, unfitted. Kernels are from a small model, whose weights take no time to read: Qwen3 0.6B's
# 28 layers take 2.4 ms with CUDA graphs and 17 ms in transformers (Qwen's speed benchmark). RAM is a server's,
# dual-channel DDR5 and DDR4; disks run from NVMe to SATA; accelerate's copies are not from pinned memory.
LOCAL_CASES: Cases = (
    Case(Rates(0.92, 0.9, 0.6, 3.3e-6, 3.3e-5, 1, 0, 0.002), 1, 150, 6, 1, 1),
    Case(Rates(0.8, 0.65, 0.3, 8.3e-6, 6.7e-5, 1, 0, 0.005)),
    Case(Rates(0.5, 0.4, 0.15, 16.7e-6, 13.3e-5, 1, 0, 0.02), 1, 25, 0.5, 0.4, 4),
)

# How many times faster than in 16 bits a format's products run, by the generations that have its arithmetic.
# mxfp4 is multiplied by 8-bit activations.
_FP8 = dict.fromkeys(("ada", "hopper", "blackwell", "cdna3", "cdna4"), 2)
_ARITHMETIC = {
    "fp8": _FP8,
    "w8a8": _FP8 | {"turing": 2, "ampere": 2},
    "nvfp4": {"blackwell": 4},
    "mxfp4": {"blackwell": 2, "cdna4": 2},
}
_OFFLOAD_TOKENS = 32  # from here on, llama.cpp copies weights in RAM to the GPU, once for each micro-batch
_NETWORK_GBS = field_specs()["network_gbs"].default


@dataclass(frozen=True)
class Matrices:
    """What one token's products cost one GPU."""

    dense_flops: float
    expert_flops: float
    dense_values: float  # activations that are moved
    expert_values: float
    kernels: int  # one for each weight tensor
    expert_layers: int


@lru_cache(maxsize=512)
def matrices_of(inventory: Inventory, loading: Loading) -> Matrices:
    """A product reads its input and writes its output, and the norm or activation beside it does so again."""
    stack, token_work, width = decoder_stack(inventory), token_work_of(inventory), max(inventory.width, 1)
    blocks = [stack.kinds[kind] for kind in stack.order] if stack else [inventory.outside]
    dense_flops = expert_flops = dense_values = expert_values = 0.0
    kernels = 0
    for tensor in (tensor for block in blocks for tensor in block):
        kernels += tensor.role != "buffer" and not tensor.name.endswith("bias")
        if tensor.role == "linear":
            dense_flops += 2 * tensor.elements / loading.ranks
            dense_values += 2 * (width + tensor.elements / width / loading.ranks)
        elif tensor.role == "experts":
            one, visits = tensor.elements / token_work.experts, token_work.active_experts / loading.expert_parallel
            expert_flops += 2 * visits * one / loading.expert_slices
            expert_values += 2 * visits * (width + one / width / loading.expert_slices)
    routed = sum(any(tensor.role == "experts" for tensor in block) for block in blocks)
    return Matrices(dense_flops, expert_flops, dense_values, expert_values, kernels, routed)


def has_arithmetic(gpu: Gpu, format: str) -> bool:
    return gpu.generation in _ARITHMETIC.get(format, {})


def peak_flops(deployment: Deployment, gpu: Gpu) -> float | None:
    tflops = gpu.fp32_tflops if deployment.storage.model_bytes == 4 else gpu.half_tflops or gpu.fp32_tflops
    return tflops and tflops * 1e12


def attention_flops(deployment: Deployment, reach: float, *, decoding: bool) -> float:
    """For one token that looks back over `reach` others, on one GPU. MLA decodes in its latent space."""
    inventory = deployment.model.inventory
    if deployment.is_encoder:
        return 4 * inventory.width * reach * inventory.depth / deployment.ranks
    total = 0.0
    for layer, count in pipeline(deployment.weights, deployment.layout, 1)[0].layers:
        width = 2 * layer.latent_width if decoding and layer.latent_width else layer.key_width + layer.value_width
        total += count * 2 * width * min(reach, layer.window or reach)
    return total * token_work_of(inventory).heads / deployment.ranks


def transfer_seconds(gpu: Gpu, spill: Spill, case: Case) -> float:
    """To copy every offloaded weight to the GPU."""
    size = spill.in_ram + spill.on_disk + spill.experts_in_ram
    return size / (host_gbs(gpu) * 1e9 * case.host_link_share) + spill.on_disk / (case.disk_gbs * 1e9)


class Steps:
    """Each decode holds `held` tokens, and a prompt's mean token looks back over `reach`.

    Counts are means, so they need not be whole. Where replicas are joined they are those of them all, and `longest`
    is one prompt, which only one of them reads.
    """

    def __init__(
        self,
        deployment: Deployment,
        gpu: Gpu,
        scheduling: Scheduling | None,
        spill: Spill,
        case: Case,
        *,
        held: int,
        reach: float,
        longest: float = inf,
    ) -> None:
        inventory, weights, loading = deployment.model.inventory, deployment.weights, deployment.loading
        rates, token_work, matrices = case.rates, token_work_of(inventory), matrices_of(inventory, loading)
        self._scheduling, self._case, self._joined, self._longest = scheduling, case, deployment.joined, longest
        self._idle_expert = 1 - token_work.active_experts / token_work.experts if token_work.experts else 0

        bandwidth = gpu.bandwidth_gbs * 1e9 * rates.bandwidth
        weight_bandwidth = bandwidth / (case.bitsandbytes_slowdown if loading.format.name in BITSANDBYTES else 1)
        half = (peak_flops(deployment, gpu) or inf) * efficiency_of(gpu).half_matmul
        faster: float = (
            _ARITHMETIC.get(loading.format.name, {}).get(gpu.generation, 1) if loading.engine == "vllm" else 1
        )
        faster **= rates.narrow_gain
        dense_rate = half * rates.products * (faster if loading.format.linear else 1)

        generating = deployment.scenario.output_tokens != 0
        experts = sum(weights.experts)
        dense = sum(weights.blocks) - experts + generating * (weights.head or weights.embedding)
        dense += weights.rest * (len(weights.blocks) == 1)
        layers = pipeline(weights, deployment.layout, 1)[0].layers
        cache = sequence_bytes(layers, deployment.storage, held)
        if not scheduling:
            cache *= 3  # in `generate`, appending a token copies the whole cache
        # llama.cpp decodes on the CPU what it keeps in RAM. accelerate copies it to the GPU.
        layers_on_cpu = min(spill.in_ram / max(weights.total - spill.experts_in_ram, 1), 1) if scheduling else 0
        expert_share = spill.experts_in_ram / max(experts, 1)
        experts_on_cpu = expert_share + (1 - expert_share) * layers_on_cpu
        ram = case.ram_gbs * 1e9

        self._dense_read = dense * (1 - layers_on_cpu) / weight_bandwidth
        self._expert_read = experts * (1 - experts_on_cpu) / weight_bandwidth
        self._on_cpu = dense * layers_on_cpu / ram, experts * experts_on_cpu / ram, cache * layers_on_cpu / ram
        self._transfer = transfer_seconds(gpu, spill, case)
        self._dense_token = matrices.dense_flops / dense_rate
        self._expert_token = matrices.expert_flops / (half * rates.expert_products * faster)
        self._head = 2 * inventory.vocabulary * inventory.width / loading.ranks / (half * rates.products)
        attending = half * rates.products
        cache_read = cache * (1 - layers_on_cpu) / bandwidth
        self._decode = hypot(cache_read, attention_flops(deployment, held, decoding=True) / attending)
        self._decode += rates.sequence_seconds
        self._prompt_token = attention_flops(deployment, reach, decoding=False) / attending

        size, depth = deployment.storage.model_bytes, len(weights.blocks)
        self._dense_moves = matrices.dense_values * size / bandwidth
        self._expert_moves = matrices.expert_values * size / bandwidth
        self._least = matrices.kernels * rates.kernel_seconds
        self._launches = matrices.kernels * rates.launch_seconds
        # Two all-reduces to a layer. Joined replicas also gather all their tokens and scatter the results: one more.
        collectives = (
            (2 * depth, loading.ranks, loading.ranks, 1),
            (matrices.expert_layers, self._joined, loading.expert_ranks, self._joined),
        )
        for calls, ranks, spanned, copies in collectives:
            gbs = min(_NETWORK_GBS, peer_gbs(gpu)) if spanned > GPUS_PER_NODE else peer_gbs(gpu)
            self._dense_moves += ring_seconds(2 * calls * copies * inventory.width * size, 0, ranks, gbs)
            self._least += ring_seconds(0, calls, ranks, gbs)

    def seconds(self, decodes: float, prompt: float) -> float:
        tokens = decodes + prompt
        own_decodes, own_prompt = decodes, prompt
        if self._joined > 1:  # all wait for the busiest
            own_decodes = max(decodes / self._joined, min(decodes, 1))
            own_prompt = max(prompt / self._joined, min(prompt, self._longest))
        own = own_decodes + own_prompt
        touched = 1 - self._idle_expert**tokens
        busy = self._least + own * self._dense_moves + tokens * self._expert_moves
        busy += hypot(self._dense_read, own * self._dense_token + own_decodes * self._head)
        busy += hypot(touched * self._expert_read, tokens * self._expert_token)
        busy += own_decodes * self._decode + own_prompt * self._prompt_token

        scheduling = self._scheduling
        if not scheduling or own > scheduling.graph_tokens or (prompt and not scheduling.mixes):
            busy = max(busy, self._launches)  # Python queues kernels while the GPU runs earlier ones
        if not scheduling:
            busy += self._transfer
        elif self._transfer and tokens >= _OFFLOAD_TOKENS:
            busy += ceil(tokens / LLAMA_CPP_MICRO_BATCH) * self._transfer + decodes * self._on_cpu[2]
        elif self._transfer:
            busy += self._on_cpu[0] + touched * self._on_cpu[1] + decodes * self._on_cpu[2]
        return busy * self._case.slowdown
