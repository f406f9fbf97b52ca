"""In a long accumulation, the Trainer's micro-batches repeat the same allocations. Most are counted and not played."""

from collections import Counter
from typing import Any

from ...card.replacing import wrap
from .playing import PLAY

_PLAYED_FIRST = 3  # The first makes the gradients, and the third shows whether the second has kept anything.
_MOST_PLAYED = 8  # A shorter accumulation is played whole.
_REMARK = "Each step's first three micro-batches and its last were played. Those between repeat the third."


class _Step:
    def __init__(self) -> None:
        self.number = PLAY.card.timeline.steps
        self.held: list[int] = []  # the card's allocated bytes, as each micro-batch began
        self.work: list[tuple[Counter[str], Counter[str]]] = []  # each span's, and a copy, of the last that was played
        self.loss: Any = None

    def has_settled(self) -> bool:
        return len(self.held) > _PLAYED_FIRST and self.held[_PLAYED_FIRST] <= self.held[_PLAYED_FIRST - 1]


def skip_repeats(module: Any) -> None:
    step = _Step()

    @wrap(module.Trainer, "training_step")
    def training_step(usual: Any, trainer: Any, *arguments: Any, **keywords: Any) -> Any:
        nonlocal step
        timeline = PLAY.card.timeline
        # A trainer that generates does so in some of its micro-batches only.
        is_repeated = trainer.args.gradient_accumulation_steps > _MOST_PLAYED and not hasattr(trainer.args, "use_vllm")
        if PLAY.wanted_steps is None or not is_repeated:
            return usual(trainer, *arguments, **keywords)
        if step.number != timeline.steps:
            step = _Step()
        step.held.append(PLAY.card.allocated_bytes)
        if step.has_settled() and not trainer.accelerator.sync_gradients:
            PLAY.card.note("remark", _REMARK)
            for total, once in step.work:
                total.update(once)
            return step.loss
        first = len(timeline.spans)
        step.loss = usual(trainer, *arguments, **keywords)
        step.work = [(span.work, span.work.copy()) for span in timeline.spans[first:]]
        return step.loss
