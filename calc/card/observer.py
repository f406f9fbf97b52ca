"""Tells from each operation what the script is doing, and what its tensors are."""

from typing import Any

import torch

from ..record.recorder import Call
from ..record.vocabulary import BACKWARD, GRADIENT, WEIGHT
from ..record.work import uses_blas
from .card import Card
from .devices import is_card, real_device_of
from .storages import mark
from .wastes import Wastes


def is_layer(call: Call) -> bool:
    return call.name in ("convolution", "embedding") or uses_blas(call.operation)


class Observer:
    def __init__(self, card: Card) -> None:
        self._card, self.wastes = card, Wastes(card)

    def see_view(self, operation: Any, source: Any) -> None:
        if isinstance(source, torch.nn.Parameter):
            mark(source, WEIGHT)
        elif operation is torch.ops.aten.detach.default and _is_accumulating():
            mark(source, GRADIENT)

    def see_allocation(self, call: Call, tensor: Any) -> None:
        if call.name == "_to_copy" and isinstance(call.args[0], torch.nn.Parameter) and not torch.is_grad_enabled():
            mark(tensor, WEIGHT)
        elif call.name == "clone" and _is_accumulating():
            mark(tensor, GRADIENT)

    def see_call(self, call: Call, source: Any) -> None:
        """`source` is the device of its inputs."""
        card, timeline = self._card, self._card.timeline
        if call.name in ("_to_copy", "copy_") and is_card(call.device) != is_card(real_device_of(call.inputs[-1])):
            card.add_work("transfer_bytes", call.inputs[-1].nbytes)
        if not (is_card(call.device) or is_card(source) or timeline.running_optimizers):
            return
        for tensor in call.inputs:
            if isinstance(tensor, torch.nn.Parameter):
                mark(tensor, WEIGHT)
        if torch._C._current_graph_task_id() != -1:
            if timeline.span.phase != BACKWARD:
                card.on_backward()
                card.backward_passes += 1
                self.wastes.see_backward()
                timeline.see_backward()
        elif is_layer(call):
            card.layers += 1
            if not _is_in_function():
                timeline.see_layer(has_gradients=torch.is_grad_enabled())
                self.wastes.see_layer(call)
        elif timeline.running_optimizers and not torch.is_grad_enabled():
            timeline.see_update()
        elif call.name in ("add", "add_"):
            self.wastes.see_sum(call)

    def see_fused_kernel(self, *, builds_graph: bool) -> None:
        """One of Inductor's. A compiled forward pass is a Function, so its operations don't show that it trains."""
        if torch._C._current_graph_task_id() != -1:
            return
        if builds_graph:
            self._card.timeline.see_layer(has_gradients=True)
            self.wastes.see_graph()
        elif self._card.timeline.running_optimizers:
            self._card.timeline.see_update()


def _is_in_function() -> bool:
    """A Function's forward runs without gradients whether or not it is part of a graph."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def _is_accumulating() -> bool:
    return isinstance(torch._C._current_autograd_node(), torch._C._functions.AccumulateGrad)
