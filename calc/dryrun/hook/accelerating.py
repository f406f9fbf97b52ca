"""accelerate, with no backend."""

import os
import sys
from typing import Any

from ...card.replacing import wrap
from .launchers import world_size
from .patching import Patch, without_variables

# With these, accelerate would set up a backend that needs GPUs.
BACKEND_VARIABLES = ("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP", "ACCELERATE_USE_PARALLELISM_CONFIG")


def _accelerate_state(state: Any) -> None:
    @wrap(state.PartialState, "__init__")
    def init(usual: Any, self: Any, *_: Any, **__: Any) -> None:
        with without_variables(*BACKEND_VARIABLES, "LOCAL_RANK", "ACCELERATE_USE_CPU"):
            usual(self)
        self.num_processes, self.distributed_type = world_size(), state.DistributedType.NO
        if "LOCAL_RANK" in os.environ:  # A script may count on the Trainer's arguments having made the process group.
            sys.modules["torch"].distributed.init_process_group()


def _accelerator(module: Any) -> None:
    @wrap(module.Accelerator, "__init__")
    def init(usual: Any, self: Any, *_: Any, **keywords: Any) -> None:
        with without_variables(*BACKEND_VARIABLES, "ACCELERATE_MIXED_PRECISION", "ACCELERATE_DYNAMO_BACKEND"):
            usual(self, dataloader_config=keywords.get("dataloader_config"))

    module.Accelerator.prepare = lambda self, *given, **_: given[0] if len(given) == 1 else given
    module.Accelerator.prepare_model = lambda self, model, *_, **__: model


def _without_deepspeed(utilities: Any) -> None:
    """Only to unwrap a model, accelerate would import it, which takes seconds and may look for CUDA."""
    utilities.is_deepspeed_available = lambda: False


PATCHES: list[Patch] = [
    ("accelerate.utils.other", _without_deepspeed),
    ("accelerate.state", _accelerate_state),
    ("accelerate.accelerator", _accelerator),
]
