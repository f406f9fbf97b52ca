"""Lightning and Fabric, which start their own processes and run their own loop."""

from typing import Any

from ...card.replacing import nothing, wrap
from .patching import Patch


def _launcher(module: Any) -> None:
    """The script's own process is rank 0, and would start the others."""
    module._SubprocessScriptLauncher._call_children_scripts = nothing
    module._launch_process_observer = nothing


def _epoch_loop(module: Any) -> None:
    """The Trainer validates and saves only at the end of an epoch, so it is told that the epoch has ended."""
    from .playing import PLAY

    @wrap(module._TrainingEpochLoop, "on_advance_end")
    def on_advance_end(usual: Any, self: Any, *arguments: Any, **keywords: Any) -> Any:
        if PLAY.has_played_steps:
            self.trainer.should_stop = PLAY.has_ended_loop = True
        return usual(self, *arguments, **keywords)


_TRAINERS = ("lightning.pytorch", "pytorch_lightning")
_FABRICS = ("lightning.fabric", "lightning_fabric")
PATCHES: list[Patch] = [
    *((f"{package}.strategies.launchers.subprocess_script", _launcher) for package in (*_TRAINERS, *_FABRICS)),
    *((f"{package}.loops.training_epoch_loop", _epoch_loop) for package in _TRAINERS),
]
