"""accelerate runs as it is, but for the backends that the card can't play."""

import os
from typing import Any

from ...card.replacing import always, wrap
from .channel import refuse
from .patching import without_variables
from .playing import PLAY

DEEPSPEED = (
    "The virtual card can't play DeepSpeed, which is estimated only from a Trainer's settings. Without a Trainer, give "
    "the script and its DeepSpeed config to `vramplan estimate`."
)
SPLIT = "The virtual card does not play accelerate's split of a model or a sequence."
# With these, accelerate would set up a backend.
BACKEND_VARIABLES = (
    *("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP", "ACCELERATE_USE_PARALLELISM_CONFIG"),
    *("ACCELERATE_USE_MEGATRON_LM", "ACCELERATE_DYNAMO_BACKEND"),
)
_UNPLAYED_VARIABLES = {
    "ACCELERATE_USE_DEEPSPEED": DEEPSPEED,
    "ACCELERATE_USE_PARALLELISM_CONFIG": SPLIT,
    "ACCELERATE_USE_MEGATRON_LM": "The virtual card can't play Megatron-LM.",
}


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("true", "1")


def check_variables() -> None:
    for variable, why in _UNPLAYED_VARIABLES.items():
        if is_on(variable):
            PLAY.give_up(why)
    if os.environ.get("ACCELERATE_MIXED_PRECISION") == "fp8":
        PLAY.give_up("The virtual card can't play accelerate's fp8 training.")


def start_without_deepspeed(state: Any) -> None:
    # The check refuses some cards until NCCL's variables are set, which changes no memory.
    state.check_cuda_p2p_ib_support = always(True)

    @wrap(state.PartialState, "__init__")
    def init(usual: Any, *arguments: Any, **keywords: Any) -> None:
        with without_variables("ACCELERATE_USE_DEEPSPEED"):
            usual(*arguments, **keywords)


def give_up_on_plugins(module: Any) -> None:
    @wrap(module.Accelerator, "__init__")
    def init(usual: Any, self: Any, *arguments: Any, **keywords: Any) -> None:
        check_variables()
        if keywords.get("deepspeed_plugin") or keywords.get("deepspeed_plugins"):
            PLAY.give_up(DEEPSPEED)
        if not PLAY.why_unplayed:
            usual(self, *arguments, **keywords)
            return
        with without_variables(*BACKEND_VARIABLES, "ACCELERATE_MIXED_PRECISION"):
            usual(self, dataloader_config=keywords.get("dataloader_config"))

    @wrap(module.Accelerator, "prepare")
    def prepare(usual: Any, self: Any, *given: Any, **keywords: Any) -> Any:
        if not PLAY.why_unplayed:
            return usual(self, *given, **keywords)
        if any(hasattr(item, "param_groups") or type(item).__name__ == "DummyOptim" for item in given):
            refuse(PLAY.why_unplayed)  # The script has a loop of its own.
        return given[0] if len(given) == 1 else given

    @wrap(module.Accelerator, "prepare_model")
    def prepare_model(usual: Any, self: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        return model if PLAY.why_unplayed else usual(self, model, *arguments, **keywords)


def unwrap_without_deepspeed(utilities: Any) -> None:
    """Only to unwrap a model, accelerate would import it, which takes seconds and may look for CUDA."""
    utilities.is_deepspeed_available = always(False)


def refuse_engine(deepspeed: Any) -> None:
    deepspeed.initialize = deepspeed.init_inference = lambda *_, **__: refuse(DEEPSPEED)
