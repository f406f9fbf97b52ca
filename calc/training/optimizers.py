"""Each optimizer's state, and what its step allocates on top."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from calc.profiles.profile import Parameter
from calc.training.weights import Weights, rounded
from calc.units import DTYPE_BYTES


@dataclass(frozen=True)
class Rule:
    moments: int
    storage: Literal["like weights", "fp32", "8-bit", "factored"] = "like weights"
    whole_copies: int = 0  # temporaries of every parameter at once, as torch's foreach kernels make
    tensor_copies: int = 0  # temporaries of one parameter at a time
    paged: bool = False
    passes: int = 1  # over the states, for the step's time


# From torch/optim, transformers/optimization.py and bitsandbytes/optim/optimizer.py, as the Trainer sets them up.
RULES = {
    "adamw_torch_fused": Rule(2),
    "adamw_torch": Rule(2, whole_copies=1, passes=3),
    "adamw_bnb_8bit": Rule(2, "8-bit"),
    "paged_adamw_8bit": Rule(2, "8-bit", paged=True),
    "paged_adamw_32bit": Rule(2, "fp32", paged=True),
    "adafactor": Rule(1, "factored", tensor_copies=2, passes=6),
    "sgd": Rule(0),
    "adagrad": Rule(1, whole_copies=2, passes=3),
    "rmsprop": Rule(1, whole_copies=1, passes=3),
    "lion_32bit": Rule(1, "fp32"),
    "lion_8bit": Rule(1, "8-bit"),
    "paged_lion_32bit": Rule(1, "fp32", paged=True),
    "paged_lion_8bit": Rule(1, "8-bit", paged=True),
    "lamb": Rule(2, tensor_copies=2, passes=2),
    "muon": Rule(1, tensor_copies=3, passes=6),
}
_MIN_8BIT_ELEMENTS = 4096
_8BIT_BLOCK = 256
_MIN_PAGED_ELEMENTS = 100_000


@dataclass(frozen=True)
class OptimizerMemory:
    state: float
    paged: float  # in CUDA's managed memory, outside torch's counters and outside `state`
    whole_temporary: float
    tensor_temporary: float
    passes: int

    @property
    def temporary(self) -> float:
        return self.whole_temporary + self.tensor_temporary

    def sharded(self, ways: int) -> "OptimizerMemory":
        whole, tensor = self.whole_temporary / ways, self.tensor_temporary / ways
        return OptimizerMemory(self.state / ways, self.paged / ways, whole, tensor, self.passes)


def optimizer_memory(
    name: str, state_dtype: str, tensors: Iterable[tuple[Parameter, int]], itemsize: int | None = None
) -> OptimizerMemory:
    """`itemsize` is that of the master copies, where the optimizer updates those."""
    rule = RULES[name]
    state = paged = whole = largest = 0
    for tensor, count in tensors:
        own = itemsize or tensor.itemsize
        # Muon takes the blocks' matrices only, and is paired with AdamW for the rest.
        is_left = name == "muon" and (len(tensor.shape) < 2 or tensor.role in ("embedding", "head"))
        used = RULES["adamw_torch_fused"] if is_left else rule
        moment_size = DTYPE_BYTES.get(state_dtype, own)
        size = count * used.moments * _moment_bytes(used, tensor, moment_size)
        if used.paged and tensor.elements >= _MIN_PAGED_ELEMENTS:
            paged += size
        else:
            state += size
        whole += count * used.whole_copies * rounded(tensor.elements * moment_size)
        if used.storage == "factored":
            # It works in fp32, on copies of a 16-bit weight and gradient.
            largest = max(largest, (used.tensor_copies + 2 * (own < 4)) * 4 * tensor.elements)
        else:
            largest = max(largest, used.tensor_copies * own * tensor.elements)
    return OptimizerMemory(state, paged, whole, largest, rule.passes)


def _moment_bytes(rule: Rule, tensor: Parameter, itemsize: int) -> int:
    elements = tensor.elements
    if rule.storage == "like weights":
        return rounded(elements * itemsize)
    if rule.storage == "factored":
        parts = [elements // size for size in tensor.shape[-2:]] if len(tensor.shape) >= 2 else [elements]
        return sum(rounded(4 * part) for part in (*parts, 1))  # and the weight's RMS
    # The Trainer keeps an embedding's states in 32 bits.
    if rule.storage == "8-bit" and elements >= _MIN_8BIT_ELEMENTS and tensor.role != "embedding":
        return rounded(elements) + rounded(4 * -(-elements // _8BIT_BLOCK))
    return rounded(4 * elements)


@lru_cache(maxsize=512)
def memory_for(weights: Weights, name: str, state_dtype: str, itemsize: int | None) -> OptimizerMemory:
    return optimizer_memory(name, state_dtype, weights.trained, itemsize)


def memory_for_flat(name: str, state_dtype: str, elements: float, piece: float, itemsize: int) -> OptimizerMemory:
    """ZeRO and FSDP1 hand the optimizer long vectors, of `piece` elements each, in which it sees no matrices."""
    piece = max(1, min(piece, elements))
    one = optimizer_memory(name, state_dtype, [(Parameter((int(piece),), itemsize, "other", "trained"), 1)])
    pieces = elements / piece
    return OptimizerMemory(
        one.state * pieces, one.paged * pieces, one.whole_temporary * pieces, one.tensor_temporary, one.passes
    )
