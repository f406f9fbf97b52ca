"""Counts the optimizers' steps, whichever loop or framework takes them."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary, ref

import torch
from torch.optim import optimizer as optimizers

from ..record.hollow import tensors_in
from ..record.vocabulary import GRADIENT, STATE, WEIGHT
from .recorder import CardRecorder
from .replacing import nothing, wrap
from .storages import is_plain


class Steps:
    """A run's steps are those of its busiest optimizer. A sweep's optimizers follow each other, and theirs add up."""

    def __init__(self, recorder: CardRecorder) -> None:
        self._recorder, self._timeline = recorder, recorder.card.timeline
        self.taken: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # by each optimizer that is alive
        self._steps_before: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # those of the run, when it was made
        self.on_step: Callable[[], None] = nothing
        self.has_optimizer = False
        self._outermost: Callable[[], Any] = nothing

        @wrap(torch.optim.Optimizer, "__init__")
        def init(usual: Any, optimizer: Any, *arguments: Any, **keywords: Any) -> None:
            usual(optimizer, *arguments, **keywords)
            self.has_optimizer = True
            self.taken[optimizer], self._steps_before[optimizer] = 0, self._timeline.steps

        @wrap(torch.nn.Module, "train")
        def train(usual: Any, module: Any, mode: bool = True) -> Any:
            recorder.wastes.see_mode(is_training=mode)
            return usual(module, mode)

        usual_profiled = optimizers.Optimizer.profile_hook_step
        optimizers.Optimizer.profile_hook_step = staticmethod(lambda step: self._counted(usual_profiled(step)))

    def _counted(self, step: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(step)
        def counted(optimizer: Any, *arguments: Any, **keywords: Any) -> Any:
            if self._timeline.running_optimizers:  # One optimizer is stepping another, or its own base class.
                if optimizer is not self._outermost():
                    self.taken.pop(optimizer, None)
                return step(optimizer, *arguments, **keywords)
            self._timeline.enter_optimizer()
            self._outermost = ref(optimizer)
            steps = self._timeline.steps
            try:
                result = step(optimizer, *arguments, **keywords)
                self.taken[optimizer] = self.taken.get(optimizer, 0) + 1
                steps = self._steps_before.get(optimizer, 0) + self.taken[optimizer]
            finally:
                self._mark(optimizer)
                self._timeline.leave_optimizer(steps)
            self.on_step()
            return result

        return counted

    def _mark(self, optimizer: Any) -> None:
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        states = [list(state.values()) if isinstance(state, dict) else state for state in optimizer.state.values()]
        for kind, tensors in ((STATE, states), (WEIGHT, weights), (GRADIENT, [weight.grad for weight in weights])):
            for tensor in tensors_in(tensors):
                local = getattr(tensor, "_local_tensor", tensor)  # of a DTensor
                if is_plain(local):
                    self._recorder.mark(local, kind)
