"""A Trainer's evaluation plays only its largest batch. What a whole one would gather is still allocated."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ...card.recorder import Unplayable
from ...card.replacing import wrap
from .channel import SETTINGS, mark
from .patching import replaced
from .playing import PLAY
from .rows import ALIKE_AFTER_BATCHES, MOST_SECONDS, are_alike, size_of
from .weights import described

SKIPPED = "its evaluation, which is skipped with --allow-writes"
_MOST_HOST_BYTES = 2**26  # Of more predictions than this, compute_metrics gets one row: numpy would take their RAM.


def play_few_batches(module: Any) -> None:
    @wrap(module.Trainer, "evaluate")
    def evaluate(usual: Any, *arguments: Any, **keywords: Any) -> Any:
        mark("evaluated")
        if SETTINGS["allow_writes"]:  # Its made-up arrays would stop the run.
            PLAY.card.note("not_played", SKIPPED)
        elif not PLAY.why_unplayed:
            try:
                return usual(*arguments, **keywords)
            except (Unplayable, ImportError) as error:
                if PLAY.card.timeline.steps:
                    raise
                PLAY.give_up(f"evaluate() failed with {described(error)}")
        return defaultdict(float, eval_loss=0.0)

    @wrap(module.Trainer, "evaluation_loop")
    def evaluation_loop(usual: Any, trainer: Any, dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
        batches = _Batches(dataloader, trainer.prediction_step)
        with replaced(trainer, prediction_step=batches.step), replaced(module, EvalLoopContainer=batches.container):
            return usual(trainer, batches, *arguments, **keywords)


class _Batches:
    """Stands for the loader. The model runs on its first batch and its last, and those between only give outputs."""

    def __init__(self, loader: Any, prediction_step: Any) -> None:
        self._loader, self._prediction_step = loader, prediction_step
        self._outputs: Any = None  # the first batch's, on the meta device
        self._is_between = False
        self._count = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        largest = self._largest()
        if largest is None:
            return
        PLAY.card.note("remark", "The evaluation ran the model on its largest batch only, so its time is left out.")
        getattr(self._loader, "begin", dict)()  # accelerate asks the loader whether a batch is its last.
        if self._count > 1:
            yield largest
        self._is_between = True
        yield from repeat(largest, self._count - 2 if self._gathered_bytes else 0)
        self._is_between, self._loader.end_of_dataloader = False, True
        yield largest
        getattr(self._loader, "end", dict)()

    def _largest(self) -> Any:
        from accelerate.utils import send_to_device

        largest, sizes, has_ended = None, [], True
        has_length = hasattr(self._loader.dataset, "__len__")
        deadline = time.monotonic() + MOST_SECONDS
        for batch in self._loader:
            sizes.append(size_of(batch))
            if largest is None or sizes[-1] > size_of(largest):
                largest = send_to_device(batch, "cpu")
            if time.monotonic() > deadline or (has_length and len(sizes) == ALIKE_AFTER_BATCHES and are_alike(sizes)):
                has_ended = False
                getattr(self._loader, "end", dict)()
                break
        if not has_ended and not (has_length and sizes.count(max(sizes)) > 1):
            PLAY.card.note("not_played", "the batches of its evaluation that were not read")
        self._count = len(self._loader) if has_length else len(sizes)
        return largest

    def step(self, *arguments: Any, **keywords: Any) -> Any:
        if self._is_between:
            return tree_map_only(torch.Tensor, lambda like: torch.zeros_like(like, device="cuda"), self._outputs)
        outputs = self._prediction_step(*arguments, **keywords)
        self._outputs = tree_map_only(torch.Tensor, lambda tensor: torch.empty_like(tensor, device="meta"), outputs)
        return outputs

    @property
    def _gathered_bytes(self) -> int:
        """Of the logits and labels, since a batch's loss is too small to matter."""
        tensors = [leaf for leaf in tree_leaves(self._outputs and self._outputs[1:]) if torch.is_tensor(leaf)]
        return self._count * sum(tensor.nbytes for tensor in tensors)

    def container(self, *arguments: Any, **keywords: Any) -> Any:
        from transformers.trainer_pt_utils import EvalLoopContainer

        container = EvalLoopContainer(*arguments, **keywords)
        usual = EvalLoopContainer.to_cpu_and_numpy

        def to_host() -> None:
            if container.tensors is not None and self._gathered_bytes > _MOST_HOST_BYTES:
                first = container.tensors if container.do_nested_concat else container.tensors[:1]
                container.tensors = tree_map_only(torch.Tensor, lambda tensor: tensor[:1], first)
                container.arrays = None
                PLAY.card.note("remark", "Of the evaluation's predictions, the script was given one row.")
            usual(container)

        container.to_cpu_and_numpy = to_host
        return container
