"""From a scenario to a deployment: defaults worked out, and combinations that no engine takes refused."""

from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from calc.errors import InputError
from calc.hardware.gpus import Gpu, find_gpu
from calc.job.resolving import completed
from calc.models.checkpoints import Checkpoint
from calc.models.gguf import names_draft
from calc.models.source import Model
from calc.results.notes import Note, remark
from calc.scenario import GPUS_PER_NODE, Scenario, is_set
from calc.scenario.choices import DRAFT_HEADS
from calc.serving.cache import KV_BYTES, CacheFormat, layer_bytes
from calc.serving.cache_layout import CacheLayout, encoder_layout, load_layout, with_heads, without_windows
from calc.serving.checkpoint import find_checkpoint
from calc.serving.checks import check_fields, check_traffic, suits
from calc.serving.context import DEFAULT_CONTEXT, ample_context, with_admitting_context
from calc.serving.deployment import Deployment, generates
from calc.serving.device_map import gpu_limits
from calc.serving.engines import ENGINES, is_measured, length_limit, split_error
from calc.serving.formats import Format, named_format, stated_format
from calc.serving.gguf_types import GGUF_TYPES
from calc.serving.weights import Loading, token_work_of
from calc.store import MemoryCache
from calc.units import DTYPE_BYTES

_GGUF_FORMATS = ENGINES["llama.cpp"].formats
_stated_formats: MemoryCache[Format] = MemoryCache(128)


def resolve(given: Scenario) -> tuple[Deployment, Checkpoint | None, list[Note]]:
    """The deployment, the checkpoint where its headers could be read, and notes on what was assumed."""
    given, (model, checkpoint, notes) = _with_its_engine(given)
    engine, gpu = ENGINES[given.engine], find_gpu(given.gpu)
    check_fields(given, model)
    format, as_published = _format(given, model, checkpoint, gpu, notes)
    scenario = completed(_with_whole_replicas(given, gpu), **_defaults(given, model, gpu, format))
    check_traffic(scenario, model)
    state_dtypes = (model.inventory.config.get(key) for key in ("mamba_ssm_cache_dtype", "mamba_ssm_dtype"))
    storage = CacheFormat(
        engine.stores_as,
        KV_BYTES[_kv_dtype(scenario, format, notes)],
        DTYPE_BYTES[scenario.weight_dtype],
        scenario.tensor_parallel,
        engine.fp32_states or "float32" in state_dtypes,
    )
    loading = Loading(engine.stores_as, format, storage.model_bytes, scenario.tensor_parallel, scenario.expert_parallel)
    exact = checkpoint if checkpoint and checkpoint.quantised and as_published else None
    if exact:
        wording = "Weights are sized from the {files} headers of the checkpoint."
        notes.append(remark("sized_from_headers", wording, files="GGUF" if exact.gguf else "safetensors"))
    layout = _layout(scenario, model, storage)
    if checkpoint and len(checkpoint.kv_heads) == len(layout.layers):
        layout = with_heads(layout, checkpoint.kv_heads)
    if checkpoint and checkpoint.rough:
        layout = _rough(layout)
    deployment = Deployment(
        scenario,
        model,
        gpu,
        layout,
        loading,
        storage,
        exact,
        scenario.context,
        scenario.pipeline_parallel,
        _draft(scenario),
        _mean_request(scenario) if engine.pooled else None,
    )
    if reason := split_error(deployment):
        valid = [str(ranks) for ranks in range(1, 17) if not split_error(deployment.split(ranks, 1))]
        raise InputError(f"{engine.title} refuses this split: {reason}. tensor_parallel can be {', '.join(valid)}.")
    if given.input_tokens and not is_set(given, "context") and generates(model):
        deployment = with_admitting_context(deployment, length_limit(deployment))
        deployment = replace(deployment, scenario=scenario.model_copy(update={"context": deployment.context}))
    return deployment, checkpoint if as_published else None, notes


def _mean_request(run: Scenario) -> int | None:
    return run.input_tokens and run.input_tokens + (run.output_tokens or 0)


def _with_its_engine(given: Scenario) -> tuple[Scenario, tuple[Model, Checkpoint | None, list[Note]]]:
    """A Mac takes llama.cpp, unless a setting or the model needs vLLM. The engine decides which files are read."""
    if not is_set(given, "engine") and find_gpu(given.gpu).is_mac and suits(given, ENGINES["llama.cpp"]):
        on_mac = given.model_copy(update={"engine": "llama.cpp"})
        if generates((found := find_checkpoint(on_mac))[0]):
            return on_mac, found
    return given, find_checkpoint(given)


def _layout(scenario: Scenario, model: Model, storage: CacheFormat) -> CacheLayout:
    if not generates(model):
        return encoder_layout(model.inventory.depth)
    layout = load_layout(model)
    if not any(layer_bytes(layer, storage, 1) for layer in set(layout.layers)) or not model.inventory.parameters:
        raise InputError(f"The cache of {model.name} can't be worked out from its config. Type its dimensions instead.")
    return layout if ENGINES[scenario.engine].keeps_windows(model) else without_windows(layout)


def _draft(scenario: Scenario) -> Deployment | None:
    draft = scenario.draft_model
    if not draft or (isinstance(draft, str) and (draft.lower() in DRAFT_HEADS or names_draft(draft))):
        return None
    shared = ("kind", "gpu", "engine", "weight_dtype", "kv_dtype", "context", "tensor_parallel")
    try:
        found = resolve(Scenario(model=draft, **{name: getattr(scenario, name) for name in shared}))[0]
    except InputError as error:
        raise type(error)(f"draft_model: {error}") from None
    if found.is_encoder:
        raise InputError(f"draft_model: {found.model.name} generates no text.")
    return found


def _format(
    given: Scenario, model: Model, checkpoint: Checkpoint | None, gpu: Gpu, notes: list[Note]
) -> tuple[Format, bool]:
    """The format to load, and whether it is the checkpoint's own."""
    has_experts = bool(token_work_of(model.inventory).experts)
    asked = given.quantization if is_set(given, "quantization") else None
    try:
        stated = _stated_formats.get(model.key) or _stated_formats.put(
            model.key, stated_format(model.config, has_experts=has_experts)
        )
    except InputError:
        if asked is None:
            raise
        stated = named_format("none", has_experts=has_experts)
    if checkpoint and checkpoint.format and stated.name == "none":
        stated = named_format(checkpoint.format, has_experts=has_experts)
    name = asked or stated.name
    if given.engine == "llama.cpp" and name not in _GGUF_FORMATS:
        if asked:
            raise InputError(f"llama.cpp doesn't load {name}. Its quantization is one of {', '.join(_GGUF_FORMATS)}.")
        wording = "llama.cpp doesn't load this checkpoint's {name}, so it is sized as a q8_0 GGUF file."
        notes.append(remark("converted_to_gguf", wording, name=name))
        name = "q8_0"
    elif given.engine != "llama.cpp" and name in GGUF_TYPES:
        raise InputError(f"{name} is a GGUF type. Set engine to llama.cpp, or choose another quantization.")
    format = stated if name == stated.name else named_format(name, has_experts=has_experts)
    notes += format.notes
    if given.engine == "transformers" and name == "fp8" and gpu.generation in ("volta", "turing", "ampere"):
        wording = "The {gpu.name} has no fp8 arithmetic, so transformers expands these weights to 16 bits."
        notes.append(remark("no_fp8", wording, gpu=gpu))
        return _expanded(name), False
    own_files = checkpoint is None or checkpoint.gguf == (given.engine == "llama.cpp")
    return format, format is stated and own_files


@lru_cache(maxsize=16)
def _rough(layout: CacheLayout) -> CacheLayout:
    return replace(layout, known=False)


@cache
def _expanded(name: str) -> Format:
    return Format(name)


def _stages(given: Scenario) -> int:
    """The pipeline's depth, which a field that lists GPUs also says."""
    counts = {
        "max_memory": given.max_memory and len(gpu_limits(given.max_memory)),
        "other_gpus": given.other_gpus and 1 + len(given.other_gpus),
        "tensor_split": given.tensor_split and 1 + given.tensor_split.count(","),
    }
    listed = {name: count for name, count in counts.items() if isinstance(count, int)}
    if len(set(listed.values())) > 1:
        raise InputError(f"tensor_split needs a share for each of the {listed['other_gpus']} cards.")
    for name, stages in listed.items():
        if given.tensor_parallel > 1 or (is_set(given, "pipeline_parallel") and given.pipeline_parallel != stages):
            raise InputError(
                f"{name} already says which GPUs are used. Leave out tensor_parallel and pipeline_parallel."
            )
    return next(iter(listed.values()), given.pipeline_parallel)


def _with_whole_replicas(given: Scenario, gpu: Gpu) -> Scenario:
    """The nodes, where they are left out: a server has a part of one node, or several whole."""
    if is_set(given, "nodes") or not is_set(given, "gpus") or gpu.is_alone:
        return given
    unit = max(given.tensor_parallel, given.expert_parallel) * _stages(given)
    sizes = (size for size in range(1, GPUS_PER_NODE + 1) if size % unit == 0 or unit % size == 0)
    return given.model_copy(update={"nodes": given.gpus // max(size for size in sizes if given.gpus % size == 0)})


def measured_load(given: Scenario) -> dict[str, Any]:
    """The field that a measured point needs to keep its load, when the scenario's own load or replicas change."""
    if not is_measured(given) or given.measured_batch or given.measured_requests_per_second:
        return {}
    least = max(given.expert_parallel // given.tensor_parallel, 1)
    rate, replicas = given.requests_per_second, max(given.gpus // (given.tensor_parallel * _stages(given)), least)
    return {"measured_requests_per_second": rate / replicas} if rate else {"measured_batch": given.batch}


def _defaults(given: Scenario, model: Model, gpu: Gpu, format: Format) -> dict[str, Any]:
    stages = _stages(given)
    unit = max(given.tensor_parallel, given.expert_parallel) * stages
    if is_set(given, "gpus") and given.gpus % unit:
        what = "One set of experts" if given.expert_parallel > given.tensor_parallel else "One replica"
        raise InputError(f"{what} takes {unit} GPUs, so gpus must be a multiple of {unit}, not {given.gpus}.")
    limit, mean = ENGINES[given.engine].length_limit(model.inventory, given.engine_version), _mean_request(given)
    defaults = {
        "gpus": unit,
        "pipeline_parallel": stages,
        "weight_dtype": gpu.half_dtype,
        "quantization": format.name,
        "context": mean or min(limit or DEFAULT_CONTEXT, DEFAULT_CONTEXT),  # `resolve` lengthens a mean
        **ENGINES[given.engine].defaults(given, model, gpu),
    }
    if given.kv_dtype == "fp16" and "float16" in (model.config.get("dtype"), model.config.get("torch_dtype")):
        defaults["weight_dtype"] = "fp16"  # as the engines load this checkpoint, where bf16 would be refused
    if not generates(model):  # an encoder reads a request whole, in one step
        context = ample_context(mean, limit) if mean else defaults["context"]
        if is_set(given, "context"):
            context = given.context
        elif is_set(given, "max_batched_tokens"):
            context = max(min(context, given.max_batched_tokens), mean or 1)
        budget = max(defaults["max_batched_tokens"], context)
        defaults |= {"context": context, "input_tokens": context, "output_tokens": 0, "max_batched_tokens": budget}
    defaults |= measured_load(given)
    if given.other_gpus:
        prices = [gpu.usd_per_hour, *(find_gpu(name).usd_per_hour for name in given.other_gpus)]
        defaults["usd_per_gpu_hour"] = sum(filter(None, prices)) / len(prices) if all(prices) else None
    return defaults


def _kv_dtype(scenario: Scenario, format: Format, notes: list[Note]) -> str:
    engine, asked = scenario.engine, scenario.kv_dtype
    if asked == "auto":
        if ENGINES[engine].pooled and format.fp8_cache:
            notes.append(
                remark("checkpoint_cache", "The checkpoint asks for an fp8 cache, which the engine then uses.")
            )
            return "fp8"
        return "fp16" if engine == "llama.cpp" else scenario.weight_dtype
    if asked not in (known := ENGINES[engine].kv_dtypes):
        raise InputError(f"{ENGINES[engine].title} has no {asked} cache. Its kv_dtype is one of {', '.join(known)}.")
    if engine == "transformers" and asked != "fp8" and KV_BYTES[asked] != DTYPE_BYTES[scenario.weight_dtype]:
        wording = "The cache is sized in {dtype} as asked, but {engine} keeps it in the model's dtype."
        notes.append(remark("cache_dtype", wording, dtype=asked, engine=ENGINES[engine].title))
    return asked
