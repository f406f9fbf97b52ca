"""aten's fused attention. A graph can't hold our autograd Function, so it gets the operators that CUDA would pick."""

from functools import partial
from typing import Any

import torch

from ...record.attention import (
    attention_work,
    gradients_with_workspace,
    record_backward_work,
    record_forward_work,
    takes_flash,
)
from ...record.hollow import tensors_in
from ...record.recorder import Call, without_work
from ..devices import real_device_of
from ..recorder import CardRecorder

aten = torch.ops.aten
_FLASH_ALIGNMENT, _BIAS_ALIGNMENT = 8, 8  # ATen/native/transformers/attention.cpp


def traced_attention(
    has_flash: bool, query: Any, key: Any, value: Any, mask: Any, dropout: float, is_causal: bool, scale: float | None
) -> Any:
    """After ATen's scaled_dot_product_attention."""
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, torch.scalar_tensor(-torch.inf, dtype=query.dtype, device=query.device))
    is_fused = query.dim() == 4 and query.dtype != torch.float64 and may_fuse_attention()
    if is_fused and takes_flash(has_flash, query, value, mask):
        size = query.shape[-1]
        padded = (_padded(states, _FLASH_ALIGNMENT) for states in (query, key, value))
        return aten._scaled_dot_product_flash_attention(*padded, dropout, is_causal, scale=scale)[0][..., :size]
    is_grouped = query.dim() > 2 and key.shape[-3] != query.shape[-3]
    if not is_fused or is_grouped:
        options = {"scale": scale, "enable_gqa": bool(is_grouped)}
        return aten._scaled_dot_product_attention_math(query, key, value, mask, dropout, is_causal, **options)[0]
    if mask is not None:
        mask = _padded(mask, _BIAS_ALIGNMENT)[..., : mask.shape[-1]].expand(*query.shape[:3], key.shape[2])
    trains = torch.is_grad_enabled() and any(states.requires_grad for states in (query, key, value))
    return aten._scaled_dot_product_efficient_attention(query, key, value, mask, trains, dropout, is_causal)[0]


def may_fuse_attention() -> bool:
    """A script may turn the fused kernels off."""
    backends = torch.backends.cuda
    return backends.flash_sdp_enabled() or backends.mem_efficient_sdp_enabled() or not backends.math_sdp_enabled()


def _padded(tensor: Any, alignment: int) -> Any:
    rest = tensor.shape[-1] % alignment
    return tensor if rest == 0 else torch.nn.functional.pad(tensor, (0, alignment - rest))


def install(recorder: CardRecorder) -> None:
    for kind in ("flash", "efficient"):
        name = f"_scaled_dot_product_{kind}_attention"
        for stand_in, packet in ((_forward, getattr(aten, name)), (_backward, getattr(aten, f"{name}_backward"))):
            recorder.stand_ins[packet.default] = partial(stand_in, recorder, packet.default)


def _forward(recorder: CardRecorder, operation: Any, *args: Any, **kwargs: Any) -> Any:
    query, key, value = args[:3]
    record_forward_work(*attention_work(query, key, _argument(operation, args, "is_causal"), None), query, value)
    return _outputs(recorder, operation, args, kwargs)


def _backward(recorder: CardRecorder, operation: Any, *args: Any, **kwargs: Any) -> Any:
    gradient, query, key, value = args[:4]
    record_backward_work(*attention_work(query, key, _argument(operation, args, "is_causal"), None), query, value)
    allocate = partial(_outputs, recorder, operation, args, kwargs)
    return gradients_with_workspace(gradient, query, key, value, _argument(operation, args, "logsumexp"), allocate)[0]


def _outputs(recorder: CardRecorder, operation: Any, args: Any, kwargs: Any) -> Any:
    """They are laid out as the operator's shape rule says, because Inductor has planned with that."""
    call = Call(operation, args, kwargs, list(tensors_in(args)), real_device_of(args[0]))
    call.is_known = False
    with without_work(), torch._C._DisableTorchDispatch():
        return recorder.play(call)


def _argument(operation: Any, args: Any, name: str) -> Any:
    names = [argument.name for argument in operation._schema.arguments]
    return dict(zip(names, args, strict=False)).get(name)
