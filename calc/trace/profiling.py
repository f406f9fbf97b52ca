"""Makes a profile: traces in one regime, until two agree, which shows that every size was read right."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from calc.profiles.format import loss_rows
from calc.profiles.graph import Graph, Regime
from calc.trace.building import head_of
from calc.trace.folding import fold
from calc.trace.inventory import max_length_of
from calc.trace.recording import Recording, record
from calc.trace.shape import Shape
from calc.trace.splitting import rows_for_a_token
from calc.trace.symbols import Reader, followers_of, model_dimensions, telling_shapes, with_images
from calc.trace.tasks import takes_waves
from calc.trace.trainee import Trainee, prepare

_SMALL_BYTES = 4096
Run = Callable[[Trainee, Shape], Recording]


def profile_of(trainee: Trainee, regime: Regime) -> dict[str, Any]:
    return agreed(trainee, shapes_of(trainee, regime), record)


def agreed(trainee: Trainee, shapes: list[Shape], run: Run) -> dict[str, Any]:
    traced: list[tuple[dict[str, Any], Recording]] = []
    for shape in shapes:
        folded, recording = folded_trace(trainee, shape, run)
        if any(_telling_events(earlier) == _telling_events(folded) for earlier, _ in traced):
            return finished(folded, trainee, recording, exact=True)
        traced.append((folded, recording))
    return finished(traced[0][0], trainee, traced[0][1], exact=False)


def folded_trace(trainee: Trainee, shape: Shape, run: Run = record) -> tuple[dict[str, Any], Recording]:
    recording = run(trainee, shape)
    return fold(trainee, recording, Reader(shape, followers_of(trainee.model.config, shape.length))), recording


def shapes_of(trainee: Trainee, regime: Regime) -> list[Shape]:
    model, graph = trainee.model, trainee.graph
    dimensions = model_dimensions(model) | {
        *graph.image_size,
        graph.tensor,
        graph.context,
        rows_for_a_token(model, graph),
    }
    if graph.task == "image_classification" or (graph.task == "audio_classification" and not takes_waves(model.config)):
        return [replace(shape, length=0) for shape in telling_shapes(dimensions, regime, None)]
    shapes = telling_shapes(dimensions, regime, max_length_of(model))
    return with_images(shapes, dimensions, trainee.tower) if trainee.tower else shapes


def _telling_events(folded: dict[str, Any]) -> list[Any]:
    """All but small constants, such as the rotary frequencies that a model makes on its first call only."""
    telling = []
    for number in dict.fromkeys(folded["order"]):
        flat = folded["segments"][number][2]
        terms = [folded["terms"][folded["tensors"][tensor][0]] for tensor in flat[::2]]
        events = zip(terms, flat[1::2], strict=True)
        large = [(term, count) for term, count in events if term[0] > _SMALL_BYTES or any(term[1:])]
        if large and large not in telling:
            telling.append(large)
    return telling


def direct_profile(config: dict[str, Any], graph: Graph, batch: int, length: int, **images: Any) -> dict[str, Any]:
    """Every block traced at this very shape. It holds for no other, and is the truth that replay is tested against."""
    trainee = prepare(config, graph, full_depth=True)
    vocabulary, width = _head_shape(trainee)
    rows = loss_rows(graph.loss, batch * length, width, vocabulary)
    recording = record(trainee, Shape(batch, length, rows, **images))
    return finished(fold(trainee, recording, Reader(None)), trainee, recording, exact=True)


def _head_shape(trainee: Trainee) -> list[int]:
    head = head_of(trainee.model)
    return [0, 0] if head is None else list(head.weight.shape)


def finished(folded: dict[str, Any], trainee: Trainee, recording: Recording, exact: bool) -> dict[str, Any]:
    balanced = folded.pop("balanced")
    return folded | {
        "head_shape": _head_shape(trainee),
        "exact": exact and balanced,
        "scans": bool(recording.scans),
        "kernels": recording.recorder.kernels,
        "expert_row_bytes": max(recording.expert_row_bytes, default=0) * rows_for_a_token(trainee.model, trainee.graph),
        "notes": trainee.notes,
    }
