"""torchvision's operators, after its csrc/ops/cuda. The pooling ones allocate nothing but their outputs."""

from math import prod
from typing import Any

import torch

from ...record.hollow import is_hollow
from ...record.recorder import scratch
from ...record.work import flops_kind
from ..recorder import CardRecorder
from ..replacing import wrap
from .launches import launch
from .operators import FULLY_KNOWN

_MOST_PARALLEL_IMAGES = 32
_KEEPS_ALL = "non-maximum suppression keeps every box"


def add_stand_ins(recorder: CardRecorder, torchvision: Any) -> None:
    FULLY_KNOWN.add("torchvision")
    operators = torch.ops.torchvision
    if not hasattr(operators, "nms"):  # Its library did not load.
        return

    def suppress(boxes: Any, scores: Any, threshold: float) -> Any:
        if not (is_hollow(boxes) or is_hollow(scores)):
            return NotImplemented
        count = len(boxes)
        recorder.note_made_up(_KEEPS_ALL)
        # The order, the sorted boxes, and a bit for each pair of them.
        held = [scores.new_empty(count, dtype=torch.long), torch.empty_like(boxes)]
        held.append(boxes.new_empty(count, -(-count // 64), dtype=torch.long))
        launch(recorder, [boxes], held)
        return torch.arange(count, device=boxes.device)

    @wrap(torchvision.ops.boxes, "_batched_nms_vanilla")
    def suppress_by_class(usual: Any, boxes: Any, scores: Any, classes: Any, threshold: float) -> Any:
        """It loops over the classes, and where those are made up each box would have its own."""
        if not is_hollow(classes):
            return usual(boxes, scores, classes, threshold)
        recorder.note_made_up(_KEEPS_ALL)
        return torch.arange(len(boxes), device=boxes.device)

    def convolve(values: Any, weight: Any, offsets: Any, *_: Any) -> Any:
        if not values.is_cuda:
            return NotImplemented
        output = scratch(len(values), len(weight), *offsets.shape[2:], dtype=values.dtype)
        held = [_columns(values, weight, offsets), torch.empty_like(output)]
        _count_products(recorder, 1, output, weight)
        launch(recorder, [values, offsets], [output, *held])
        return output + 0  # The bias is added out of place.

    def convolve_backward(gradient: Any, values: Any, weight: Any, offsets: Any, mask: Any, bias: Any, *_: Any) -> Any:
        if not values.is_cuda:
            return NotImplemented
        gradients = [torch.empty_like(tensor) for tensor in (values, weight, offsets, mask, bias)]
        held = [_columns(values, weight, offsets), torch.empty_like(gradient)]
        _count_products(recorder, 2, gradient, weight)
        launch(recorder, [gradient, values, offsets], gradients + held)
        return tuple(gradients)

    recorder.stand_ins[operators.nms.default] = suppress
    recorder.stand_ins[operators.deform_conv2d.default] = convolve
    recorder.stand_ins[operators._deform_conv2d_backward.default] = convolve_backward


def _columns(values: Any, weight: Any, offsets: Any) -> Any:
    """The patches of a group of images, side by side."""
    images = max(count for count in range(1, _MOST_PARALLEL_IMAGES + 1) if len(values) % count == 0)
    return scratch(values.shape[1], prod(weight.shape[2:]), images, *offsets.shape[2:], dtype=values.dtype)


def _count_products(recorder: CardRecorder, count: int, output: Any, weight: Any) -> None:
    recorder.add_work(flops_kind(weight.dtype), 2 * count, output.numel(), *weight.shape[1:])
