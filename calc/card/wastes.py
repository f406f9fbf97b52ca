"""The wastes that only autograd's graph shows. Those that the allocations show are found in the recording."""

from typing import Any

import torch

from ..record.recorder import Call
from .card import Card
from .places import Place, here


class Wastes:
    def __init__(self, card: Card) -> None:
        self._card = card
        self._unused_graph: Place | None = None  # where the graph begins that no backward pass has used yet
        self._is_evaluating = False
        self._nodes_before_backward = 0

    def see_layer(self, call: Call) -> None:
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in call.inputs):
            self.see_graph()

    def see_graph(self) -> None:
        if self._unused_graph is None:
            self._unused_graph = here()

    def see_backward(self) -> None:
        self._unused_graph = None
        self._nodes_before_backward = torch.autograd._get_sequence_nr()

    def see_sum(self, call: Call) -> None:
        """A sum that takes in a loss from before the last backward pass keeps its graph alive."""
        if not torch.is_grad_enabled() or len(call.inputs) != 2 or any(map(_is_not_a_loss, call.inputs)):
            return
        if min(tensor.grad_fn._sequence_nr() for tensor in call.inputs) < self._nodes_before_backward:
            self._card.note("kept_graph", "")

    def see_mode(self, *, is_training: bool) -> None:
        """The script has called `train()` or `eval()`."""
        if is_training and self._is_evaluating:
            self.see_end()
        elif not is_training and not self._is_evaluating:
            self._unused_graph = None
        self._is_evaluating = not is_training

    def see_end(self) -> None:
        """No backward pass will follow what has run."""
        if self._unused_graph:
            self._card.note("unused_graph", "", place=self._unused_graph)
        self._unused_graph = None


def _is_not_a_loss(tensor: Any) -> bool:
    return tensor.numel() != 1 or tensor.grad_fn is None
