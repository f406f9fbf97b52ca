"""What a kernel that does not run leaves behind: its work, and values that we don't know."""

from collections.abc import Iterable
from typing import Any

import torch

from ..recorder import CardRecorder


def launch(recorder: CardRecorder, moved_bytes: int, written: Iterable[Any]) -> None:
    timeline = recorder.card.timeline
    if timeline.running_optimizers and not torch.is_grad_enabled():
        timeline.see_update()
    for tensor in written:
        recorder.overwrite(tensor)
    recorder.add_work("bytes", moved_bytes)
    recorder.add_work("kernels")
