"""Puts the stand-ins for `fused_kernels` in the place of a transformers model's norms, rotary and gates."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any
from unittest.mock import patch

from calc.record.liger import FusedGate, FusedNorm, FusedRotary
from calc.trace.kernels import modeling_files


def _norm(module: Any, hidden_states: Any) -> Any:
    return FusedNorm.apply(hidden_states, module.weight)


def _rotary(query: Any, key: Any, cos: Any, sin: Any, *_: Any, **__: Any) -> Any:
    return FusedRotary.apply(query, cos, sin), FusedRotary.apply(key, cos, sin)


def _gated_mlp(module: Any, hidden_states: Any) -> Any:
    if hasattr(module, "gate_up_proj"):
        return module.down_proj(FusedGate.apply(*module.gate_up_proj(hidden_states).chunk(2, dim=-1)))
    return module.down_proj(FusedGate.apply(module.gate_proj(hidden_states), module.up_proj(hidden_states)))


def _stand_in(module: Any) -> Any:
    name, children = type(module).__name__, module._modules.keys()
    if name.endswith("RMSNorm") and module._parameters.get("weight") is not None:
        return _norm
    is_gated = {"gate_proj", "up_proj"} <= children or "gate_up_proj" in children
    if not (name.endswith("MLP") and is_gated and "down_proj" in children):
        return None
    # Liger fuses any gate, but Unsloth's kernels only that of an MLP which learns. The one that takes more counts.
    return _gated_mlp if any(parameter.requires_grad for parameter in module.parameters()) else None


@contextmanager
def fused_layers(model: Any) -> Iterator[None]:
    with ExitStack() as patches:
        for module in model.modules():
            if forward := _stand_in(module):
                patches.enter_context(patch.object(module, "forward", MethodType(forward, module)))
        for file in modeling_files(model):
            if _rotates_both(getattr(file, "apply_rotary_pos_emb", None)):
                patches.enter_context(patch.object(file, "apply_rotary_pos_emb", _rotary))
        yield


def _rotates_both(function: Any) -> bool:
    """Some models have a function of this name for one tensor at a time."""
    function = getattr(function, "forward", function)
    return callable(function) and list(inspect.signature(function).parameters)[:4] == ["q", "k", "cos", "sin"]
