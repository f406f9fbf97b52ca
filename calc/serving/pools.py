"""What vLLM and SGLang refuse alike."""

from collections.abc import Iterator, Mapping
from typing import Any

from calc.models.inventory import Inventory
from calc.results.notes import Note, refusal, warning
from calc.serving.deployment import Deployment, Memory

NO_ROOM = "no_room"


def rope_tables(inventory: Inventory) -> list[Mapping[str, Any]]:
    """One for the model, or one for each kind of layer."""
    stated = inventory.config.get("rope_parameters")
    if not isinstance(stated, dict):
        return []
    return [value for value in stated.values() if isinstance(value, dict)] or [stated]


def stretched(positions: int, table: Mapping[str, Any]) -> int:
    factor = table.get("factor")
    return int(positions * factor) if isinstance(factor, int | float) and 0 < factor < 2**20 else positions


def context_refusals(deployment: Deployment, title: str, limit: int | None) -> Iterator[Note]:
    if not limit or deployment.context <= limit:
        return
    wording = "A context of {context:,} tokens is past the model's limit of {limit:,}, which {engine} refuses. Lower it"
    if deployment.model.inventory.position_limit:
        wording += "."
    elif deployment.scenario.allow_long_context:
        return
    else:
        wording += ", or set allow_long_context where you stretch the positions, as with YaRN."
    figures = {"context": deployment.context, "limit": limit, "engine": title}
    yield refusal("past_length_limit", wording, **figures).mended_by(context=limit)


def cache_refusals(deployment: Deployment, title: str) -> Iterator[Note]:
    cache, model = deployment.scenario.kv_dtype, deployment.scenario.weight_dtype
    if cache not in ("auto", "fp8", model):
        wording = "{engine} keeps no {cache} cache for a model in {model}. Set kv_dtype to auto or fp8."
        yield refusal("cache_dtype", wording, engine=title, cache=cache, model=model).mended_by(kv_dtype="auto")


def room_refusals(deployment: Deployment, memory: Memory, title: str) -> Iterator[Note]:
    if memory.full_concurrency >= 1:
        return
    if memory.weights > deployment.gpu.memory_bytes:
        wording = "The weights alone take {memory.weights:bytes} of {card:bytes}, so {engine} won't start."
    elif deployment.is_encoder:
        wording = "It takes {memory.device.expected:bytes} of {card:bytes}, which is more than {engine}'s share."
    else:
        wording = (
            "One request of {context:,} tokens needs {memory.full_request:bytes} of cache, and {engine} has "
            "{memory.pool:bytes} left for it."
        )
    figures = {"memory": memory, "card": deployment.gpu.memory_bytes, "context": deployment.context}
    yield refusal(NO_ROOM, wording, **figures, engine=title)


def stretch_warnings(deployment: Deployment, limit: int | None) -> Iterator[Note]:
    if limit and deployment.context > limit and deployment.scenario.allow_long_context:
        wording = "Past {limit:,} tokens, answers are sound only where the positions are stretched, as with YaRN."
        yield warning("stretched_context", wording, limit=limit)
