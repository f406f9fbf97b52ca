"""A serving result as rows of text, for the command and the page alike."""

from collections.abc import Callable
from itertools import groupby

from calc.hardware.gpus import find_gpu
from calc.results.records import Verdict, worst
from calc.serving.cache import CacheFormat, layer_bytes
from calc.serving.cache_layout import Layers
from calc.serving.deployment import pipeline
from calc.serving.engines import ENGINES
from calc.serving.result import Estimate, InferenceResult
from calc.units import format_byte_range, format_bytes, format_count, format_seconds, format_usd

COMPONENTS = {"weights": "Weights", "kv_cache": "KV cache", "working": "Working memory", "overhead": "Overhead"}
TIMING_NOTE = (
    "Times are for a full context: a prompt of that length, and decoding that reads all its cache. "
    "Cost counts generated tokens, and no prompts. Give input_tokens and output_tokens to size real traffic."
)
MEMORY_HEADER = ("Part", "Size", "What it is")
CACHE_HEADER = ("Layers", "Kind", "Each, for one sequence", "Together, for one sequence")
SPEED_HEADER = ("Figure", "Expected", "Range")
PLACEMENT_HEADER = ("Device", "From", "To", "Weights")


def format_rate(rate: float) -> str:
    return f"{rate:.1f}" if 1 <= rate < 10 else format_count(rate)


def format_range(estimate: Estimate | None, format: Callable[[float], str]) -> str:
    return f"{format(estimate.low)} to {format(estimate.high)}" if estimate else "unknown"


def format_concurrency(concurrency: float) -> str:
    """Rounded down, so that 0.999 never reads as one."""
    return f"{int(concurrency * 100) / 100:,.2f}"


def summary(result: InferenceResult) -> str:
    scenario, deployment = result.scenario, result.job
    engine = ENGINES[scenario.engine].title + f" {scenario.engine_version}" * ENGINES[scenario.engine].pooled
    cards = [deployment.gpu.name, *(find_gpu(name).name for name in scenario.other_gpus)]
    gpus = " + ".join(cards) if scenario.other_gpus else f"{scenario.gpus} x {deployment.gpu.name}"
    weights = scenario.weight_dtype if scenario.quantization == "none" else scenario.quantization
    return (
        f"{deployment.model.name} ({format_count(result.parameters)}, {weights}) with {engine} "
        f"on {gpus}" + f", as {result.replicas} replicas" * (result.replicas > 1)
    )


def is_split_with_ram(result: InferenceResult) -> bool:
    """llama.cpp runs it, but only with some layers in RAM."""
    return result.verdict == "oom" and result.gpu_layers is not None


def users_that_fit(result: InferenceResult) -> tuple[str, str]:
    """The figure, and what it is for."""
    if is_split_with_ram(result):
        layers = len(result.job.weights.blocks) + 1
        return f"{result.scenario.batch:,}", f"with {result.gpu_layers} of {layers} layers on the GPU"
    if result.refusals:
        return "0", "it won't start"
    return format_concurrency(result.max_concurrency), f"in {format_bytes(result.kv_pool_bytes)} of cache"


def memory_rows(result: InferenceResult) -> list[tuple[str, str, str]]:
    device, engine = result.device_bytes, ENGINES[result.scenario.engine]
    about = {
        "weights": f"as loaded; the whole model's files hold {format_bytes(result.checkpoint_bytes)}",
        "kv_cache": cache_remark(result),
        "working": engine.working,
        "overhead": "the CUDA context and libraries' buffers" + ", and CUDA graphs" * engine.pooled,
    }
    rows = [(title, format_bytes(result.breakdown[key]), about[key]) for key, title in COMPONENTS.items()]
    parts, held = sum(result.breakdown.values()), f"{format_concurrency(result.max_concurrency)} sequences"
    if is_split_with_ram(result):
        held += f" with every layer on the GPU; {' '.join(users_that_fit(result))}"
    together = "the parts above"
    if result.limit is not None:
        tensors = format_bytes(parts - result.breakdown["overhead"])
        together += f"; less overhead, {tensors} counts against max_memory's {format_bytes(result.limit)}"
    extra = f"the cache that {engine.title} fills its budget with" if engine.pooled else "the allocator's slack"
    card = format_bytes(result.card.memory_bytes)
    if result.limit is not None:
        card += f", of which max_memory allows {format_bytes(result.limit)}"
    rows += [
        ("Together", format_bytes(parts), together),
        ("Room for caches", format_bytes(result.kv_pool_bytes), held),
        (
            "The whole card",
            format_bytes(device.expected),
            f"with {extra}: {format_byte_range(device.low, device.high)}",
        ),
        (
            "Needed to fit",
            format_bytes(result.needed_bytes),
            f"the smallest card with a safe margin; this one has {card}",
        ),
    ]
    if result.host_bytes:
        moved = f"; copied in {format_seconds(result.transfer_seconds)} for each token" * bool(result.transfer_seconds)
        rows.append(("Host RAM", format_bytes(result.host_bytes), f"weights that are not on a GPU{moved}"))
    return rows


def cache_remark(result: InferenceResult) -> str:
    """How the fullest GPU's cache follows from the size of one sequence's."""
    scenario, deployment, batch = result.scenario, result.job, result.job.sequences
    gpus, entries = deployment.ranks * deployment.stages, format_bytes(batch * result.kv_bytes_per_sequence)
    remark = f"{batch:,} x {deployment.length:,} tokens" + f", on one of {gpus} GPUs" * (gpus > 1)
    if deployment.length < deployment.context and result.breakdown["kv_cache"] == result.memory.full_request:
        return f"one request of {deployment.context:,} tokens, which is more than {remark}"
    if entries == format_bytes(result.breakdown["kv_cache"]) or (result.device_map and gpus > 1):
        return remark
    if scenario.engine == "transformers":
        return f"{remark}, while the prompts are read; windows then cut it to {entries}"
    return f"{remark}: {entries}, and the engine's padding"


def cache_title(result: InferenceResult) -> str:
    """For `cache_rows` of all the layers, in the deployment's own storage."""
    ranks = result.job.ranks
    share = f", each GPU's share at tensor parallel {ranks}" * (ranks > 1)
    return f"One sequence's cache at {result.job.length:,} tokens, in all layers{share}"


def cache_rows(layers: Layers, storage: CacheFormat, context: int) -> list[tuple[str, ...]]:
    sized = [(count, layer.label, layer_bytes(layer, storage, context)) for layer, count in layers]
    return [(str(count), label, format_bytes(size), format_bytes(count * size)) for count, label, size in sized]


def all_layers(result: InferenceResult) -> Layers:
    return pipeline(result.job.weights, result.job.layout, 1)[0].layers


def speed_rows(result: InferenceResult) -> list[tuple[str, ...]]:
    batch = result.job.sequences
    rows: list[tuple[str, Estimate | None, Callable[[float], str]]] = [
        ("First token, one user", result.first_token_seconds, format_seconds),
        ("Tokens a second, one user", result.decode_tokens_per_second, format_rate),
    ]
    if batch > 1:
        total = result.batch_tokens_per_second
        each = Estimate(total.low / batch, total.expected / batch, total.high / batch)
        rows += [
            (f"First token, the last of {batch:,} at once", result.batch_first_token_seconds, format_seconds),
            (f"Tokens a second, all {batch:,} together", total, format_rate),
            (f"Tokens a second, each of {batch:,}", each, format_rate),
        ]
    rows.append(("Cost per million generated tokens", result.usd_per_million_tokens, format_usd))
    return [
        (name, format(value.expected) if value else "unknown", format_range(value, format))
        for name, value, format in rows
    ]


def device_title(device: str) -> str:
    return f"GPU {device}" if device.isdigit() else {"cpu": "CPU", "disk": "Disk"}[device]


def placement_rows(result: InferenceResult) -> list[tuple[str, ...]]:
    """One row for each run of modules on the same device."""
    runs = [list(run) for _, run in groupby(result.placed, lambda part: part.device)]
    return [
        (device_title(run[0].device), run[0].module, run[-1].module, format_bytes(sum(part.bytes for part in run)))
        for run in runs
    ]


def tone(result: InferenceResult) -> Verdict:
    """The headline's colour. A service that fits and is too slow gets no green."""
    return worst(result.verdict, "tight" if result.traffic and not result.traffic.meets_targets else "fits")


def runs(result: InferenceResult) -> bool:
    """Whether its speed means anything: llama.cpp also runs with layers in RAM."""
    return result.starts and (result.verdict != "oom" or result.gpu_layers is not None)
