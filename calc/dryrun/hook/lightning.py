"""Lightning's Trainer validates and saves only at the end of an epoch, so it is told that the epoch has ended."""

from typing import Any

from ...card.replacing import wrap
from .patching import Patch


def _epoch_loop(module: Any) -> None:
    from .playing import PLAY

    @wrap(module._TrainingEpochLoop, "on_advance_end")
    def on_advance_end(usual: Any, self: Any, *arguments: Any, **keywords: Any) -> Any:
        if PLAY.has_played_steps:
            self.trainer.should_stop = PLAY.has_ended_loop = True
        return usual(self, *arguments, **keywords)


PATCHES: list[Patch] = [
    ("lightning.pytorch.loops.training_epoch_loop", _epoch_loop),
    ("pytorch_lightning.loops.training_epoch_loop", _epoch_loop),
]
