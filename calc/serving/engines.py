"""The engines behind one door, and searches for what would fit."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from calc.hardware.gpus import Gpu
from calc.job.resolving import host_ram_bytes
from calc.models.inventory import Inventory
from calc.models.source import Model
from calc.results.notes import Note, refusal
from calc.scenario import GPUS_PER_NODE, MEASURED_FIELDS, TRAFFIC_FIELDS, Scenario
from calc.serving import generate, llama_cpp, sglang, vllm, vllm_checks
from calc.serving.deployment import Deployment, Memory, Scheduling
from calc.serving.formats import SCHEMES
from calc.serving.gguf_types import GGUF_TYPES
from calc.serving.result import Split
from calc.serving.steps import LOCAL_CASES, SERVER_CASES, Cases

MOST_GPUS_SEARCHED = 64
POOL_FIELDS = ("engine_version", "gpu_memory_utilization", "max_batched_tokens", "max_sequences")
_SCHEDULED = (*TRAFFIC_FIELDS, *MEASURED_FIELDS, "draft_model", "draft_tokens")
_SERVER_FIELDS = (*POOL_FIELDS, *_SCHEDULED, "expert_parallel", "max_loras", "max_lora_rank", "allow_long_context")


@dataclass(frozen=True)
class Engine:
    title: str
    program: str  # The key of its command, its export format and its log, whatever the engine is registered as.
    stores_as: str  # the engine whose layouts of weights and caches it has
    split_error: Callable[[Deployment], str | None]  # why the model can't be divided so, which leaves nothing to size
    refusals: Callable[[Deployment, Memory], Iterable[Note]]  # why it won't start
    memory: Callable[[Deployment], Memory]
    notes: Callable[[Deployment], Iterable[Note]]
    fields: tuple[str, ...]  # those that it takes, of the ones that some engine doesn't
    working: str  # what its working memory is
    cases: Cases
    formats: tuple[str, ...] = ("none", *SCHEMES)
    kv_dtypes: tuple[str, ...] = ("fp32", "bf16", "fp16", "fp8")
    smaller_formats: tuple[str, ...] = ("fp8", "awq")  # for the advisor, from the largest to the smallest
    smaller_caches: tuple[str, ...] = ("fp8",)
    pooled: bool = False  # it fills a share of the card with one pool, for all requests
    fp32_states: bool = False
    runs_on_mac: bool = False
    is_server: bool = True  # A command starts it. Otherwise it is a library that a script calls.
    has_tensor_parallel: bool = True
    spans_nodes: bool = True  # One server can use the GPUs of several machines.
    runs_replicas: bool = True  # One server can hold several replicas.
    joins_expert_replicas: bool = False  # It spreads a model's experts over all the replicas of one server.
    offloads_layers: bool = False  # It keeps in RAM, by itself, the layers that the GPUs can't hold.
    reads_gguf: bool = False
    default_kv_dtype: str | None = None  # With None, the cache has the model's dtype.
    long_context_variable: str | None = None  # The environment variable that lifts the model's length limit.
    doubts: Callable[[Deployment], Iterable[Note]] = lambda deployment: ()
    warnings: Callable[[Deployment, Memory], Iterable[Note]] = lambda deployment, memory: ()
    defaults: Callable[[Scenario, Model, Gpu], dict[str, Any]] = lambda given, model, gpu: {}
    scheduling: Callable[[Deployment], Scheduling | None] = lambda deployment: None
    length_limit: Callable[[Inventory, str], int | None] = lambda inventory, version: inventory.max_length
    keeps_windows: Callable[[Model], bool] = lambda model: True
    host_bytes: Callable[[Deployment], int] = lambda deployment: 0
    pace_card: Callable[[Deployment], Gpu] = lambda deployment: deployment.gpu


ENGINES = {
    "vllm": Engine(
        "vLLM",
        "vllm",
        "vllm",
        vllm_checks.split_error,
        vllm_checks.refusals,
        vllm.memory,
        vllm.notes,
        _SERVER_FIELDS,
        "the peak of its profiling run, and the runner's buffers",
        SERVER_CASES,
        pooled=True,
        joins_expert_replicas=True,
        long_context_variable="VLLM_ALLOW_LONG_MAX_MODEL_LEN",
        doubts=vllm.doubts,
        length_limit=vllm_checks.length_limit,
        warnings=vllm.warnings,
        defaults=vllm.defaults,
        scheduling=vllm.scheduling,
    ),
    "sglang": Engine(
        "SGLang",
        "sglang",
        "vllm",
        vllm_checks.split_error,
        sglang.refusals,
        sglang.memory,
        sglang.notes,
        _SERVER_FIELDS,
        "a chunk's activations or the sampler, outside the static fraction",
        SERVER_CASES,
        pooled=True,
        fp32_states=True,
        long_context_variable="SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN",
        warnings=sglang.warnings,
        length_limit=sglang.length_limit,
        defaults=sglang.defaults,
        scheduling=sglang.scheduling,
        keeps_windows=lambda model: False,
    ),
    "transformers": Engine(
        "transformers",
        "transformers",
        "transformers",
        generate.split_error,
        generate.refusals,
        generate.memory,
        generate.notes,
        ("max_memory",),
        "the pass over the prompts, and the logits",
        LOCAL_CASES,
        smaller_formats=("bnb-int8", "nf4-double"),
        smaller_caches=(),
        runs_on_mac=True,
        is_server=False,
        warnings=generate.warnings,
    ),
    "llama.cpp": Engine(
        "llama.cpp",
        "llama.cpp",
        "llama.cpp",
        llama_cpp.split_error,
        llama_cpp.refusals,
        llama_cpp.memory,
        llama_cpp.notes,
        (*_SCHEDULED, "cpu_expert_layers", "other_gpus", "tensor_split", "projector"),
        "the compute buffer for one micro-batch",
        LOCAL_CASES,
        formats=("none", *GGUF_TYPES, "mxfp4"),
        kv_dtypes=("fp32", "bf16", "fp16", "q8_0", "q4_0"),
        smaller_formats=("q8_0", "q6_k", "q5_k_m", "q4_k_m", "q3_k_m"),
        smaller_caches=("q8_0", "q4_0"),
        runs_on_mac=True,
        has_tensor_parallel=False,
        spans_nodes=False,
        runs_replicas=False,
        offloads_layers=True,
        reads_gguf=True,
        default_kv_dtype="fp16",
        warnings=llama_cpp.warnings,
        scheduling=llama_cpp.scheduling,
        keeps_windows=llama_cpp.keeps_windows,
        host_bytes=llama_cpp.host_bytes,
        pace_card=llama_cpp.pace_card,
    ),
}
ENGINES_FIELDS = tuple(dict.fromkeys(name for engine in ENGINES.values() for name in engine.fields))


def is_measured(scenario: Scenario) -> bool:
    return bool(scenario.measured_token_seconds or scenario.measured_first_token_seconds)


def engine_of(deployment: Deployment) -> Engine:
    return ENGINES[deployment.scenario.engine]


def memory_of(deployment: Deployment) -> Memory:
    return engine_of(deployment).memory(deployment)


def split_error(deployment: Deployment) -> str | None:
    if deployment.stages > (depth := max(deployment.model.inventory.depth, 1)):
        return f"{depth} layers can't fill {deployment.stages} pipeline stages"
    return engine_of(deployment).split_error(deployment)


def refusals_of(deployment: Deployment, memory: Memory) -> tuple[Note, ...]:
    """Why the server won't start. Results and searches all ask here."""
    engine = engine_of(deployment)
    if deployment.gpu.is_mac and not engine.runs_on_mac:
        wording = "{engine}'s GPU server is for CUDA and ROCm, and doesn't run on a Mac's. Set engine to llama.cpp."
        return (refusal("engine_not_on_mac", wording, engine=engine.title).mended_by(engine="llama.cpp"),)
    return tuple(engine.refusals(deployment, memory))


def length_limit(deployment: Deployment) -> int | None:
    return engine_of(deployment).length_limit(deployment.model.inventory, deployment.scenario.engine_version)


def concurrency_at(deployment: Deployment, length: int) -> float:
    """With so many tokens in each sequence. A service's server keeps its own context."""
    if deployment.mean:
        return memory_of(replace(deployment, mean=length, context=max(deployment.context, length))).concurrency
    return memory_of(replace(deployment, context=length)).concurrency


def host_room(deployment: Deployment, memory: Memory) -> float:
    """The RAM of one node. A unified memory leaves the host what the GPU doesn't take."""
    if deployment.gpu.host_link == "unified":
        return max(deployment.gpu.memory_bytes - memory.device.low, 0)
    return host_ram_bytes(deployment.scenario)


def replicas_per_node(scenario: Scenario) -> int:
    return ceil(scenario.gpus // (scenario.tensor_parallel * scenario.pipeline_parallel) / scenario.nodes)


def _fits(deployment: Deployment, replicas: int) -> bool:
    """On the GPUs, and with `replicas` sharing a node's RAM."""
    memory = memory_of(deployment)
    host = engine_of(deployment).host_bytes(deployment)
    has_room = memory.verdict == "fits" and replicas * host <= host_room(deployment, memory)
    return has_room and not refusals_of(deployment, memory)


def longest_context(deployment: Deployment) -> int | None:
    """The longest context, under the one asked for, at which the batch fits."""
    replicas = replicas_per_node(deployment.scenario)
    if not _fits(deployment.at(1), replicas):
        return None
    fitting, failing = 1, deployment.context
    while failing - fitting > 1:
        middle = (fitting + failing) // 2
        if _fits(deployment.at(middle), replicas):
            fitting = middle
        else:
            failing = middle
    return fitting


def fewest_cpu_expert_layers(deployment: Deployment) -> int | None:
    """The fewest layers whose experts must stay in RAM for the rest to fit."""
    scenario, replicas = deployment.scenario, replicas_per_node(deployment.scenario)
    if "cpu_expert_layers" not in engine_of(deployment).fields or not any(deployment.weights.experts):
        return None

    def with_layers(count: int) -> Deployment:
        return replace(deployment, scenario=scenario.model_copy(update={"cpu_expert_layers": count}))

    counts = range(scenario.cpu_expert_layers + 1, len(deployment.weights.blocks) + 1)
    first = bisect_left(counts, True, key=lambda count: memory_of(with_layers(count)).verdict == "fits")
    return counts[first] if first < len(counts) and _fits(with_layers(counts[first]), replicas) else None


def has_plain_split(scenario: Scenario) -> bool:
    """Whether another number of GPUs needs no other change."""
    return scenario.expert_parallel == 1 and not scenario.other_gpus and not scenario.tensor_split


def fewest_gpus(deployment: Deployment) -> Split | None:
    """Tensor parallel stays inside a node, and is preferred to a pipeline of as many GPUs."""
    least = max(1, deployment.split(1, 1).weights.total // deployment.gpu.memory_bytes)
    for gpus in range(least, MOST_GPUS_SEARCHED + 1):
        in_node, uneven = divmod(gpus, -(-gpus // GPUS_PER_NODE))
        for ranks in (ranks for ranks in range(in_node, 0, -1) if in_node % ranks == 0 and not uneven):
            candidate = deployment.split(ranks, gpus // ranks)
            if not split_error(candidate) and _fits(candidate, replicas=1):
                return Split(ranks, gpus // ranks)
    return None
