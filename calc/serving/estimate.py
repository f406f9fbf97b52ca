"""`calc.estimate` for inference."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from calc.job.resolving import common_notes, hardware_refusals, host_ram_notes
from calc.models.checkpoints import Checkpoint
from calc.results.findings import conclude, decides
from calc.results.notes import Note, remark, warning
from calc.results.records import Verdict, worst
from calc.scenario import Scenario, field_specs, is_set
from calc.serving import additions, llama_cpp
from calc.serving.cache import sequence_bytes
from calc.serving.checkpoint import loaded_weights
from calc.serving.deployment import Deployment, Memory, Placed, Spill, pipeline
from calc.serving.device_map import map_devices
from calc.serving.doubts import doubts_of
from calc.serving.engines import (
    POOL_FIELDS,
    engine_of,
    fewest_cpu_expert_layers,
    fewest_gpus,
    has_plain_split,
    host_room,
    length_limit,
    longest_context,
    memory_of,
    refusals_of,
    replicas_per_node,
)
from calc.serving.headline import counted_sequences, headline_memory, memory_headline, no_remedy, remedies
from calc.serving.pools import NO_ROOM, stretch_warnings
from calc.serving.resolving import resolve
from calc.serving.result import Estimate, InferenceResult, Split
from calc.serving.speed import FullContext
from calc.serving.steps import transfer_seconds
from calc.serving.traffic import Service
from calc.serving.traffic_wording import traffic_notes, with_traffic
from calc.serving.weights import Loading
from calc.serving.wording import TIMING_NOTE
from calc.units import GIB, format_bytes

_NO_RATE = Estimate(0.0, 0.0, 0.0)
_ENDLESS_BYTES = 2**50


def estimate_inference(given: Scenario) -> InferenceResult:
    deployment, checkpoint, assumed = resolve(given)
    scenario, gpu, engine = deployment.scenario, deployment.gpu, engine_of(deployment)
    memory, placed, host, spill = place(deployment)
    replicas = scenario.gpus // (deployment.ranks * deployment.stages)
    host *= replicas_per_node(scenario)
    host_limit = host_room(deployment, memory)
    host_short = host > host_limit
    doubts = tuple(doubts_of(deployment, memory))
    refused = _refusals(deployment, memory)
    verdict = "oom" if host_short or refused else memory.verdict
    gpu_layers = None
    if scenario.engine == "llama.cpp" and not host_short and not refused:  # or the other layers have nowhere to go
        gpu_layers = sum(part.device != "cpu" for part in placed)

    short = memory.verdict == "oom" or (memory.verdict == "tight" and not host_short)
    searched = (short or bool(refused)) and not scenario.max_memory
    longest, fewest, expert_layers = _search(deployment, refused) if searched else (None, None, None)
    ways = remedies(deployment, longest, fewest, expert_layers)
    if any(note.code != NO_ROOM for note in refused):  # it says what to change
        ways = ""
    elif searched and not ways:
        ways = no_remedy(deployment)
    if refused:
        first, *others = refused
        refused = (
            replace(first, wording=first.wording + "{ways}", figures={**first.figures, "ways": ways}),
            *others,
        )
        headline = f"Does not fit: {refused[0].text}"
    else:
        headline = memory_headline(deployment, memory, spill, gpu_layers)
        if host_short:
            lack = f"{format_bytes(host)} of host RAM, and has {format_bytes(host_limit)}."
            if memory.verdict != "oom":
                headline = f"Does not fit: it needs {lack}"
            else:
                headline += f" With the rest in RAM, it needs {lack}"
        headline += ways

    # A server whose cache is short of the batch queues, and llama.cpp runs with layers in RAM.
    runs = not refused and (verdict != "oom" or gpu_layers is not None or engine.pooled)
    service = Service(deployment, spill) if runs and scenario.input_tokens else None
    if service:
        headline = with_traffic(headline, verdict, service)
    headline += " (rough)" * (not deployment.layout.known)
    notes = (
        *_beyond_doubt(deployment, refused, doubts),
        *doubts,
        *_warnings(deployment, memory),
        *_spill_warnings(deployment, memory, spill, gpu_layers),
        *(remark("model", "{text}", text=text) for text in deployment.model.notes),
        *assumed,
        *(traffic_notes(service) if service else ()),
        *_notes(given, deployment),
        *engine.notes(deployment),
        *additions.notes(deployment),
        *(host_ram_notes(scenario, host) if host else ()),
        *common_notes(given, scenario, gpu),
    )

    def verdict_with(extra_bytes: float, extra_host_bytes: float) -> Verdict:
        if host + extra_host_bytes > host_limit:
            return "oom"
        return _verdict_with(deployment, extra_bytes)

    # Where only room is lacking, the rates are those that it would have if it fitted. No view shows them.
    speed = FullContext(deployment, spill) if all(note.code == NO_ROOM for note in refused) else None
    together = speed.decode_rate(deployment.sequences) if speed else _NO_RATE
    stages = pipeline(deployment.weights, deployment.layout, deployment.stages)
    whole_file = scenario.engine == "llama.cpp" and deployment.stages == 1 and not spill.experts_in_ram
    return InferenceResult(
        device_bytes=memory.device,
        needed_bytes=memory.needed,
        breakdown={
            "weights": memory.weights,
            "kv_cache": memory.cache,
            "working": memory.working,
            "overhead": memory.overhead,
        },
        weights_bytes=deployment.weights.total if whole_file else memory.weights,
        kv_bytes_per_sequence=max(
            sequence_bytes(stage.layers, deployment.storage, deployment.length) for stage in stages
        ),
        kv_pool_bytes=memory.pool,
        max_concurrency=memory.concurrency,
        host_bytes=host,
        checkpoint_bytes=_checkpoint_bytes(deployment, checkpoint),
        replicas=replicas,
        longest_context=longest,
        fewest_gpus=fewest,
        fewest_cpu_expert_layers=expert_layers,
        gpu_layers=gpu_layers,
        device_map={p.module: int(p.device) if p.device.isdigit() else p.device for p in placed}
        if scenario.max_memory
        else None,
        transfer_seconds=transfer_seconds(gpu, spill, engine.cases[1]) if scenario.max_memory else 0.0,
        decode_tokens_per_second=speed.decode_rate(1) if speed else _NO_RATE,
        batch_tokens_per_second=together,
        first_token_seconds=speed.first_token_seconds(1) if speed else None,
        batch_first_token_seconds=speed.first_token_seconds(deployment.sequences) if speed else None,
        usd_per_million_tokens=_cost(deployment, together),
        traffic=service.traffic if service else None,
        parameters=deployment.model.inventory.parameters,
        rough=not deployment.layout.known,
        scenario=scenario,
        job=deployment,
        headline_memory=headline_memory(deployment, memory),
        card=memory.card or gpu,
        placed=placed,
        spill=spill,
        memory=memory,
        starts=not refused,
        limit=memory.limit,
        conclusion=conclude(verdict, notes, verdict_with),
        ways=ways,
        _modelled_headline=headline,
        _notes=tuple(note for note in notes if not decides(note)),
    )


def _refusals(deployment: Deployment, memory: Memory) -> tuple[Note, ...]:
    own = refusals_of(deployment, memory)
    if "other_engine" in deployment.scenario.unmodelled:  # it is sized as vLLM, whose rules it doesn't have
        own = tuple(note for note in own if note.code == NO_ROOM)
    return *hardware_refusals(deployment.scenario, deployment.gpu), *own


def _beyond_doubt(deployment: Deployment, refused: tuple[Note, ...], doubts: tuple[Note, ...]) -> tuple[Note, ...]:
    """A lack of room is no refusal where something that we leave out may free enough."""
    freed = sum(note.bound.less_bytes for note in doubts if decides(note))
    if not refused or not freed:
        return refused
    roomier = _with_extra(deployment, -freed)
    codes = {note.code for note in _refusals(roomier, memory_of(roomier))}
    return tuple(note for note in refused if note.code in codes)


def _search(deployment: Deployment, refused: tuple[Note, ...]) -> tuple[int | None, Split | None, int | None]:
    """The longest context, the fewest GPUs and the fewest layers of experts in RAM with which it would fit."""
    scenario = deployment.scenario
    wanted = deployment.at(max(deployment.context, deployment.least_context))
    longest = longest_context(wanted)
    if longest and longest < (scenario.input_tokens or 0) + (scenario.output_tokens or 0):
        longest = None
    is_too_long = any(note.code == "past_length_limit" for note in refused)  # on any number of GPUs
    fewest = fewest_gpus(wanted) if has_plain_split(scenario) and not is_too_long else None
    return longest, fewest, fewest_cpu_expert_layers(wanted)


def _with_extra(deployment: Deployment, extra_bytes: float) -> Deployment:
    """What takes more of the card leaves a smaller pool, or to any other engine a smaller card."""
    extra = int(max(min(extra_bytes, deployment.gpu.memory_bytes), -_ENDLESS_BYTES))
    if engine_of(deployment).pooled:
        return replace(deployment, extra_bytes=extra)
    return replace(deployment, gpu=replace(deployment.gpu, memory_gib=deployment.gpu.memory_gib - extra / GIB))


def _verdict_with(deployment: Deployment, extra_bytes: float) -> Verdict:
    if extra_bytes == -inf:
        return "fits"
    if extra_bytes >= deployment.gpu.memory_bytes:
        return "oom"
    changed = _with_extra(deployment, extra_bytes)
    memory = place(changed)[0]
    return "oom" if _refusals(changed, memory) else memory.verdict


def place(deployment: Deployment) -> tuple[Memory, tuple[Placed, ...], int, Spill]:
    """The fullest GPU, each layer's device where the engine spills, the host's bytes for a replica, and the spill."""
    if deployment.scenario.max_memory:
        memory, placed = map_devices(deployment)
        spill = Spill(*(sum(part.bytes for part in placed if part.device == device) for device in ("cpu", "disk")))
        if spill.on_disk:  # it runs, but far too slowly to be called a fit
            memory = replace(memory, verdict=worst(memory.verdict, "tight"))
        return memory, placed, spill.in_ram, spill
    memory = memory_of(deployment)
    if deployment.context < deployment.least_context:  # it starts, but turns many requests away
        memory = replace(memory, verdict=worst(memory.verdict, "tight"))
    if deployment.scenario.engine != "llama.cpp":
        return memory, (), 0, Spill()
    return memory, *llama_cpp.placement(deployment, memory)


def _checkpoint_bytes(deployment: Deployment, checkpoint: Checkpoint | None) -> int:
    if checkpoint:
        return checkpoint.total_bytes
    loading = deployment.loading
    engine = "llama.cpp" if loading.engine == "llama.cpp" else "files"
    return loaded_weights(deployment.model.inventory, Loading(engine, loading.format, loading.dtype_bytes), None).total


def _cost(deployment: Deployment, rate: Estimate) -> Estimate | None:
    if (price := deployment.scenario.usd_per_gpu_hour) is None or not rate.low:
        return None
    usd = 1e6 * price * deployment.ranks * deployment.stages / 3600
    return Estimate(usd / rate.high, usd / rate.expected, usd / rate.low)


def _warnings(deployment: Deployment, memory: Memory) -> Iterator[Note]:
    scenario, gpu, engine = deployment.scenario, deployment.gpu, engine_of(deployment)
    if scenario.weight_dtype == "bf16" and not gpu.traits.ampere_features and scenario.engine != "vllm":
        wording = "The {gpu.name} has no bf16 arithmetic, so {engine} converts or emulates it. Load the model in fp16."
        yield warning("no_bf16", wording, gpu=gpu, engine=engine.title)
    if engine.pooled:
        yield from stretch_warnings(deployment, length_limit(deployment))
    yield from engine.warnings(deployment, memory)


def _spill_warnings(deployment: Deployment, memory: Memory, spill: Spill, gpu_layers: int | None) -> Iterator[Note]:
    if spill.on_disk:
        yield warning(
            "weights_on_disk",
            "{size:bytes} of weights have no room in max_memory's limits, and are read from disk for every token. "
            "Raise the limit for cpu or a GPU, or quantise the model.",
            size=spill.on_disk,
        )
    if memory.verdict == "oom" and gpu_layers is not None:
        yield warning(
            "split_with_ram",
            "The GPU's memory and its room for users are given for every layer on the GPU. Speed, cost and host RAM "
            "are for the split that runs (-ngl {layers}), which holds {sequences}.",
            layers=gpu_layers,
            sequences=counted_sequences(deployment.scenario.batch),
        )


def _notes(given: Scenario, deployment: Deployment) -> Iterator[Note]:
    scenario, inventory, gpu = deployment.scenario, deployment.model.inventory, deployment.gpu
    if inventory.task == "seq2seq":
        yield remark("encoder_decoder", "The encoder and the decoder each get the whole context.")
    if inventory.has_tower and scenario.engine != "llama.cpp":
        wording = "A vision or audio tower's activations are not counted. Count an image's tokens in the context."
        yield remark("tower", wording)
    if not engine_of(deployment).pooled:
        declared = field_specs()
        if unused := [n for n in POOL_FIELDS if is_set(given, n) and getattr(given, n) != declared[n].default]:
            yield remark("idle_fields", "Only vLLM and SGLang use {names:list}.", names=unused)
    if scenario.usd_per_gpu_hour is None:
        wording = "No price is on record for the {gpu.name}. Set usd_per_gpu_hour for a cost."
        yield remark("no_price", wording, gpu=gpu)
    if not scenario.input_tokens:
        yield remark("timing", TIMING_NOTE)
