"""The operations that CUDA builds of other parts than the CPU does. The host's tensors keep the CPU's way."""

from functools import partial
from typing import Any

import torch

from ..record.attention import math_attention
from ..record.cuda import Kernel, composite_kernels, overload, replace_kernels
from .recorder import CardRecorder

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_RECURRENT = [f"{cell}.{form}" for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")]
_libraries: list[Any] = []  # Their kernels last as long as they do.


def install(recorder: CardRecorder) -> None:
    kernels = composite_kernels(has_flash=recorder.card.model.capability >= (8, 0))
    kernels["scaled_dot_product_attention"] = partial(_attention, kernels["scaled_dot_product_attention"])
    kernels |= {name: partial(_recurrent, recorder, name) for name in _RECURRENT}
    on_card: dict[str, Kernel] = {name: partial(_on_card, overload(name), kernel) for name, kernel in kernels.items()}
    _libraries.append(torch.library.Library("aten", "IMPL"))
    replace_kernels(_libraries[-1], on_card)
    # inference_mode skips autograd's kernels, and the operation then reaches the recorder whole.
    recorder.stand_ins |= {overload(name): kernel for name, kernel in on_card.items()}


def _on_card(operation: Any, kernel: Kernel, first: Any, *args: Any, **kwargs: Any) -> Any:
    if first.get_device() < 0:
        return operation._op_dk(_COMPOSITE, first, *args, **kwargs)
    return kernel(first, *args, **kwargs)


def _attention(
    fused: Kernel,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **_: Any,
) -> Any:
    """A script may turn the fused kernels off, and they take no float64."""
    backends = torch.backends.cuda
    is_allowed = backends.flash_sdp_enabled() or backends.mem_efficient_sdp_enabled() or not backends.math_sdp_enabled()
    if query.dim() == 4 and (not is_allowed or query.dtype == torch.float64):
        return math_attention(query, key, value, attn_mask, dropout_p, is_causal)
    if query.dim() in (3, 4):
        return fused(query, key, value, attn_mask, dropout_p, is_causal)
    mask = None if attn_mask is None else attn_mask.to(query.dtype)
    return torch.ops.aten._scaled_dot_product_attention_math(query, key, value, mask, dropout_p, is_causal)[0]


def _recurrent(recorder: CardRecorder, name: str, *args: Any, **kwargs: Any) -> Any:
    """torch's loop over the steps saves the same gates as cuDNN does. cuDNN's workspace is at most as much again."""
    ledger = recorder.card.ledger(args[0].get_device())
    first = len(ledger.sizes)
    result = overload(name)._op_dk(_COMPOSITE, *args, **kwargs)
    recorder.card.note("unknown_kernel", "cuDNN's recurrent layers", bound_bytes=sum(ledger.sizes[first:]))
    return result
