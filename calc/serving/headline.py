"""The sentence that gives a serving verdict, and what would fit instead."""

from math import floor

from calc.results.records import HeadlineMemory
from calc.serving.deployment import Deployment, Memory, Spill
from calc.serving.engines import (
    MOST_GPUS_SEARCHED,
    engine_of,
    has_plain_split,
)
from calc.serving.result import Split
from calc.units import format_bytes

_OPENINGS = {"fits": "Fits", "tight": "Tight", "oom": "Does not fit"}


def counted_sequences(count: int) -> str:
    return f"{count:,} sequence{'s' * (count != 1)}"


def headline_memory(deployment: Deployment, memory: Memory) -> HeadlineMemory:
    card_bytes = (memory.card or deployment.gpu).memory_bytes
    if engine_of(deployment).pooled:
        # Such a server fills its share of any card with cache, so what it takes says nothing of the run.
        return HeadlineMemory(memory.device.expected if deployment.is_encoder else memory.needed, card_bytes)
    if memory.limit is not None:  # max_memory limits the tensors alone
        return HeadlineMemory(memory.device.low - memory.overhead, memory.limit)
    return HeadlineMemory(memory.device.low, card_bytes)


def _pool_headline(deployment: Deployment, memory: Memory) -> str:
    """For a server that starts."""
    card, batch = format_bytes(deployment.gpu.memory_bytes), deployment.sequences
    length, opening = f"of {deployment.length:,} tokens", _OPENINGS[memory.verdict]
    held = f"the cache holds {counted_sequences(floor(memory.concurrency))} {length}"
    if deployment.is_encoder:
        return f"{opening}: it takes {format_bytes(memory.device.expected)} of {card}, and keeps no cache."
    if memory.verdict == "fits":
        return f"Fits: {held}{f', for a batch of {batch:,}' * (not deployment.scenario.requests_per_second)}."
    if memory.concurrency < batch:
        return f"{opening}: {held}, not {batch:,}."
    if deployment.context < deployment.least_context:
        return (
            f"{opening}: the cache has room for a context of only {deployment.context:,} tokens, and real requests "
            f"with a mean of {deployment.length:,} are often longer."
        )
    return f"{opening}: {held}, but that leaves too little of {card} for activations and graphs."


def memory_headline(deployment: Deployment, memory: Memory, spill: Spill, gpu_layers: int | None) -> str:
    if engine_of(deployment).pooled:
        return _pool_headline(deployment, memory)
    scenario, gpu = deployment.scenario, memory.card or deployment.gpu
    card = format_bytes(gpu.memory_bytes) + f" on the {gpu.name}" * bool(scenario.other_gpus)
    length = f"of {scenario.context:,} tokens"
    taken = f"{format_bytes(memory.device.low)} of {card}"
    if memory.limit is not None:
        tensors = format_bytes(memory.device.low - memory.overhead)
        taken = f"{tensors} of the {format_bytes(memory.limit)} that max_memory allows on a card of {card},"
    used = f"{taken} for {counted_sequences(scenario.batch)} {length}"
    if memory.verdict == "oom" and gpu_layers is not None:
        layers = len(deployment.weights.blocks) + 1
        where = f"{gpu_layers} of {layers} layers on the GPU, and the rest" if gpu_layers else "every layer"
        return f"Does not fit whole: {used}. It runs with {where} in RAM."
    places = ((spill.in_ram, "in RAM"), (spill.on_disk, "on disk"))
    offloaded = " and ".join(f"{format_bytes(size)} {place}" for size, place in places if size and scenario.max_memory)
    used += f", with weights offloaded: {offloaded}" * bool(offloaded)
    used += f", with {format_bytes(spill.experts_in_ram)} of experts in RAM" * bool(spill.experts_in_ram)
    return f"{_OPENINGS[memory.verdict]}: {used}."


def remedies(deployment: Deployment, longest: int | None, fewest: Split | None, expert_layers: int | None) -> str:
    """Empty where none was found."""
    ways = [f"with a context of {longest:,} tokens"] if longest else []
    if fewest:
        sizes = (("tensor", fewest.tensor_parallel), ("pipeline", fewest.pipeline_parallel))
        split = ", ".join(f"{name} parallel {size}" for name, size in sizes if size > 1)
        cards = "such machines" if deployment.gpu.is_alone else "GPUs"
        ways.append(f"on {fewest.gpus} {cards} ({split})" if split else "on one GPU")
    if expert_layers:
        ways.append(f"with the experts of {expert_layers} layers in RAM (--n-cpu-moe {expert_layers})")
    if not ways:
        return ""
    return f" It would fit {', or '.join(ways)}."


def no_remedy(deployment: Deployment) -> str:
    if not has_plain_split(deployment.scenario):
        return ""
    return f" Neither a shorter context nor up to {MOST_GPUS_SEARCHED} of these GPUs would fit it."
