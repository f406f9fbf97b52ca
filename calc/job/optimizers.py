"""Each optimizer's states and temporaries. `training/optimizer_step.py` turns them into allocations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from calc.results.notes import Note, remark
from calc.scenario import Scenario


@dataclass(frozen=True)
class Optimizer:
    optim: str  # as the Trainer's argument of that name spells it
    moments: int
    storage: Literal["like weights", "fp32", "8-bit", "factored"] = "like weights"
    whole_copies: int = 0  # temporaries of every parameter at once, as torch's foreach kernels make
    tensor_copies: int = 0  # temporaries of one parameter at a time
    passes: int = 1  # over the states, for the step's time
    paged: bool = False
    bitsandbytes: bool = False
    is_torch_adamw: bool = False
    is_fused: bool = False
    in_trainer: bool = True  # transformers' Trainer can build it from `optim`.
    beside_matrices: "Optimizer | None" = None  # updates the other tensors, where this one takes only matrices
    state_dtype: str = "auto"

    @property
    def needs_matrices(self) -> bool:
        return self.storage == "factored" or self.beside_matrices is not None

    def notes(self, weight_dtype: str, on_gpu: bool) -> Iterator[Note]:
        if self.paged and on_gpu:
            yield remark(
                "paged_states",
                "Paged states lie outside torch's counters, so they count in the whole card and not in the allocated "
                "peak. The driver moves them to host RAM when the card is full.",
            )
        if self.state_dtype != "auto" and self.storage != "like weights":
            wording = "{name} has its own state format, so optimizer_state_dtype has no effect."
            yield remark("own_state_format", wording, name=self.optim)
        elif self.state_dtype not in ("auto", weight_dtype):
            wording = "torch's optimizers keep states in the weights' dtype; another dtype needs one such as torchao's."
            yield remark("other_state_dtype", wording)


FUSED_ADAMW = Optimizer("adamw_torch_fused", 2, is_torch_adamw=True, is_fused=True)
# From torch/optim, transformers/optimization.py and bitsandbytes/optim/optimizer.py, as the Trainer sets them up.
_ALL = (
    FUSED_ADAMW,
    Optimizer("adamw_torch", 2, whole_copies=1, passes=3, is_torch_adamw=True),
    Optimizer("adamw_bnb_8bit", 2, "8-bit", bitsandbytes=True),
    Optimizer("paged_adamw_8bit", 2, "8-bit", paged=True, bitsandbytes=True),
    Optimizer("paged_adamw_32bit", 2, "fp32", paged=True, bitsandbytes=True),
    Optimizer("adafactor", 1, "factored", tensor_copies=2, passes=6),
    Optimizer("sgd", 0),
    Optimizer("adagrad", 1, whole_copies=2, passes=3),
    Optimizer("rmsprop", 1, whole_copies=1, passes=3),
    Optimizer("lion_32bit", 1, "fp32", bitsandbytes=True),
    Optimizer("lion_8bit", 1, "8-bit", bitsandbytes=True),
    Optimizer("paged_lion_32bit", 1, "fp32", paged=True, bitsandbytes=True),
    Optimizer("paged_lion_8bit", 1, "8-bit", paged=True, bitsandbytes=True),
    Optimizer("lamb", 2, tensor_copies=2, passes=2, in_trainer=False),
    Optimizer("muon", 1, tensor_copies=3, passes=6, in_trainer=False, beside_matrices=FUSED_ADAMW),
)
OPTIMIZERS = {optimizer.optim: optimizer for optimizer in _ALL}


def optimizer_of(run: Scenario) -> Optimizer:
    optimizer = OPTIMIZERS[run.optimizer]
    if run.optimizer_state_dtype == optimizer.state_dtype:
        return optimizer
    return replace(optimizer, state_dtype=run.optimizer_state_dtype)
