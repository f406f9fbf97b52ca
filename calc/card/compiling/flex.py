"""FlexAttention's two kernels. Inductor would write them from Triton templates, so it calls operators of ours."""

from functools import partial
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.utils import convert_shape_to_inductor
from torch._inductor.virtualized import V
from torch.utils._pytree import tree_leaves

from ...record.attention import attention_work, record_backward_work, record_forward_work
from ...record.hollow import is_hollow
from ..recorder import CardRecorder
from ..storages import on_host

aten, higher_order = torch.ops.aten, torch.ops.higher_order
_library = torch.library.Library("vramplan_flex", "DEF")
_BLOCK_COUNTS = (2, 4)  # The places in a block mask of its counts of partial and of full blocks, for each row.
_ALL_BLOCKS = "FlexAttention's time is that of a mask that skips no block"


def install(recorder: CardRecorder) -> None:
    inputs = "Tensor query, Tensor key, Tensor value, Tensor[] counts, Tensor[] others, SymInt block"
    for name, shapes, stand_in in (("forward", _outputs, _forward), ("backward", _gradients, _backward)):
        _library.define(f"{name}({inputs}) -> (Tensor, Tensor, Tensor)")
        torch.library.register_fake(f"vramplan_flex::{name}", shapes, lib=_library)
        recorder.stand_ins[getattr(torch.ops.vramplan_flex, name).default] = partial(stand_in, recorder)
    lowering.lowerings[higher_order.flex_attention] = _lower_forward
    lowering.lowerings[higher_order.flex_attention_backward] = _lower_backward


def _lower_forward(query: Any, key: Any, value: Any, _: Any, mask: Any, *others: Any) -> Any:
    outputs = _call(torch.ops.vramplan_flex.forward.default, query, key, value, mask, others)
    return outputs[: len(V.graph.current_node.meta["val"])]  # torch 2.6 has no maxima.


def _lower_backward(*arguments: Any) -> Any:
    query, key, value, output, log_sums, gradient, _, _, _, mask, _, _, captured, masks_captured = arguments
    row_sums = lowering.lowerings[aten.sum](lowering.lowerings[aten.mul](output, gradient), axis=-1)
    others = (log_sums, gradient, lowering.to_dtype(row_sums, torch.float32), captured, masks_captured)
    gradients = _call(torch.ops.vramplan_flex.backward.default, query, key, value, mask, others)
    return *gradients, [_zeros_like(value) for value in V.graph.current_node.meta["val"][3]]


def _zeros_like(value: Any) -> Any:
    """The gradient of a tensor that `score_mod` reads, if it needs one."""
    if not isinstance(value, torch.Tensor):
        return None
    return lowering.full(convert_shape_to_inductor(value.shape), 0, dtype=value.dtype, device=value.device)


def _call(operation: Any, query: Any, key: Any, value: Any, mask: Any, others: Any) -> tuple[Any, ...]:
    """It takes every tensor that the kernel reads, so that each lives as long as it would."""
    counts = [mask[place] for place in _BLOCK_COUNTS if mask[place] is not None]
    read = [item for item in tree_leaves((mask, others)) if isinstance(item, ir.TensorBox)]
    return tuple(lowering.fallback_handler(operation, False)(query, key, value, counts, read, mask[-2]))


def _outputs(query: Any, key: Any, value: Any, *_: Any) -> Any:
    sums = (query.new_empty(query.shape[:3], dtype=torch.float32) for _ in range(2))
    return _laid_out_like(query, value.shape[-1]), *sums


def _gradients(query: Any, key: Any, value: Any, *_: Any) -> Any:
    return tuple(_laid_out_like(states, states.shape[-1]) for states in (query, key, value))


def _laid_out_like(states: Any, size: int) -> Any:
    batch, heads, length, _ = states.shape
    if states.stride(1) < states.stride(2):
        return states.new_empty(batch, length, heads, size).transpose(1, 2)
    return states.new_empty(batch, heads, length, size)


def _forward(recorder: CardRecorder, query: Any, key: Any, value: Any, counts: Any, _: Any, block: int) -> Any:
    record_forward_work(*_work(recorder, query, key, counts, block), query, value)
    return _unknown(recorder, _outputs(query, key, value))


def _backward(recorder: CardRecorder, query: Any, key: Any, value: Any, counts: Any, _: Any, block: int) -> Any:
    record_backward_work(*_work(recorder, query, key, counts, block), query, value)
    return _unknown(recorder, _gradients(query, key, value))


def _work(recorder: CardRecorder, query: Any, key: Any, counts: Any, block: int) -> tuple[str, tuple[int, ...]]:
    if any(map(is_hollow, counts)):
        recorder.note_made_up(_ALL_BLOCKS)
        return attention_work(query, key, False, None)
    with torch._C._DisableTorchDispatch():
        keys = block * sum(int(on_host(count).sum()) for count in counts) // counts[0].numel()
    return attention_work(query, key, False, max(keys, 1))


def _unknown(recorder: CardRecorder, outputs: Any) -> Any:
    for tensor in outputs:
        recorder.overwrite(tensor)
    return outputs
