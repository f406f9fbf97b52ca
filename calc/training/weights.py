"""Counts a profile's parameters: by unit, by state, and with blocks that share their weights counted once."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from calc.profiles.format import OUTSIDE
from calc.profiles.profile import Floats, Parameter, Profile

BLOCK_BYTES = 512  # the CUDA allocator's rounding (c10/core/AllocatorConfig.h)
_ADDED_ROLES = ("adapter", "copy", "buffer")


def rounded(size: float) -> int:
    return -(-int(size) // BLOCK_BYTES) * BLOCK_BYTES


def packed_bytes(tensor: Parameter, quantization: str) -> int:
    return rounded(tensor.elements if quantization == "bnb-int8" else (tensor.elements + 1) // 2)


def scale_bytes(tensor: Parameter, quantization: str) -> int:
    """bitsandbytes/functional.py: a scale for 64 weights, itself quantised in blocks of 256 when doubled."""
    if quantization == "bnb-int8":
        return rounded(4 * tensor.shape[0])
    scales, code_table = -(-tensor.elements // 64), rounded(16 * 4)
    if quantization == "nf4":
        return rounded(4 * scales) + code_table
    return rounded(scales) + rounded(4 * -(-scales // 256)) + code_table + rounded(256 * 4) + rounded(4)


class Weights:
    """Each array has one entry for each of the profile's units. Bytes are in the dtypes that were traced."""

    def __init__(self, profile: Profile, quantization: str, groups: int | None) -> None:
        self._units = profile.units
        self.uses = self._tally([unit for stack in profile.stacks for unit in stack])
        self.distinct = self._tally([unit for stack in profile.stacks for unit in _distinct_blocks(stack, groups)])
        self.elements = self.per_unit(lambda tensor: tensor.elements)
        self.trained_elements = self.per_unit(lambda tensor: tensor.elements * (tensor.state == "trained"))
        self.trained_bytes = self._stored("trained", lambda tensor: rounded(tensor.elements * tensor.itemsize))
        self.frozen_bytes = self._stored("frozen", lambda tensor: rounded(tensor.elements * tensor.itemsize))
        self.packed_bytes = self._stored("quantized", lambda tensor: packed_bytes(tensor, quantization))
        self.scale_bytes = self._stored("quantized", lambda tensor: scale_bytes(tensor, quantization))
        self.unit_bytes = self.trained_bytes + self.frozen_bytes + self.packed_bytes
        self.bytes = self.total(self.unit_bytes + self.scale_bytes)

        self.parameters = int(self.total(self.per_unit(lambda t: t.elements * (t.role not in _ADDED_ROLES))))
        self.trainable = int(self.total(self.trained_elements))
        self.trained: tuple[tuple[Parameter, int], ...] = tuple(
            (tensor, int(count))
            for unit, count in zip(profile.units, self.distinct, strict=True)
            for tensor in unit
            if count and tensor.state == "trained"
        )
        self.largest_in_unit = np.array([max((t.elements for t in unit), default=0) for unit in profile.units], float)
        self.largest_elements = int(self.largest_in_unit.max())
        self.largest_trained = max((tensor.elements for tensor, _ in self.trained), default=0)
        heads = [tensor for tensor in profile.units[OUTSIDE] if tensor.role == "head"]
        self.head_bytes = sum(tensor.elements * tensor.itemsize for tensor in heads)  # 0 when it is tied

    def _tally(self, blocks: list[int]) -> Floats:
        counts = Counter([OUTSIDE, *blocks])
        return np.array([counts[unit] for unit in range(len(self._units))], dtype=float)

    def per_unit(self, amount: Callable[[Parameter], float]) -> Floats:
        return np.array([sum(map(amount, unit)) for unit in self._units], dtype=float)

    def _stored(self, state: str, size: Callable[[Parameter], int]) -> Floats:
        return self.per_unit(lambda tensor: size(tensor) if tensor.state == state else 0)

    def total(self, per_unit: Floats) -> float:
        return float(per_unit @ self.distinct)

    def through_depth(self, per_unit: Floats) -> float:
        """The sum over one pass, in which a shared block counts each time it runs."""
        return float(per_unit @ self.uses)


def _distinct_blocks(stack: tuple[int, ...], groups: int | None) -> list[int]:
    """As in ALBERT, a group is a run of neighbouring blocks."""
    if groups is None or groups >= len(stack):
        return list(stack)
    return [stack[group * len(stack) // groups] for group in range(groups)]


@lru_cache(maxsize=256)
def weights_of(profile: Profile, quantization: str, groups: int | None) -> Weights:
    return Weights(profile, quantization, groups)
