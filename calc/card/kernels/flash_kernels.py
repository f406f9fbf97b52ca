"""flash-attn's two kernels. Like its own they are operators, so a compiled graph holds them without a break.

Their tensors are batch, length, heads and size. With bounds, one row holds every sequence.
"""

from functools import cache, partial
from itertools import pairwise
from typing import Any

import torch

from ...record.attention import gradients_with_workspace, record_backward_work
from ...record.hollow import is_hollow
from ..recorder import CardRecorder
from .launches import launch

# What decides the work. `filled` is the number of keys in a row, and a window of -1 has no end.
_REACH = "Tensor? query_bounds, Tensor? key_bounds, SymInt filled, bool causal, SymInt before, SymInt after"
_library = torch.library.Library("vramplan_flash", "DEF")


@cache
def install(recorder: CardRecorder) -> None:
    inputs = "Tensor query, Tensor key, Tensor value"
    _library.define(f"forward({inputs}, {_REACH}) -> (Tensor, Tensor)")
    saved = "Tensor output, Tensor log_sums, Tensor gradient, bool deterministic"
    _library.define(f"backward({inputs}, {saved}, {_REACH}) -> (Tensor, Tensor, Tensor)")
    for name, shapes, stand_in in (("forward", _outputs, _forward), ("backward", _gradients, _backward)):
        torch.library.register_fake(f"vramplan_flash::{name}", shapes, lib=_library)
        recorder.stand_ins[getattr(torch.ops.vramplan_flash, name).default] = partial(stand_in, recorder)


class FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Any, key: Any, value: Any, deterministic: bool, *reach: Any) -> Any:
        output, log_sums = torch.ops.vramplan_flash.forward(query, key, value, *reach)
        ctx.save_for_backward(query, key, value, output, log_sums)
        ctx.options = deterministic, *reach
        ctx.mark_non_differentiable(log_sums)
        ctx.set_materialize_grads(False)
        return output, log_sums

    @staticmethod
    def backward(ctx: Any, gradient: Any, _: Any) -> Any:
        gradients = torch.ops.vramplan_flash.backward(*ctx.saved_tensors, gradient, *ctx.options)
        return *gradients, *(None for _ in ctx.options)


def _outputs(query: Any, key: Any, value: Any, *_: Any) -> tuple[Any, Any]:
    batch, length, heads, _size = query.shape
    dtype = torch.bfloat16 if query.element_size() == 1 else query.dtype  # for fp8
    output = query.new_empty(batch, length, heads, value.shape[-1], dtype=dtype)
    return output, query.new_empty(batch, heads, length, dtype=torch.float32)


def _gradients(query: Any, key: Any, value: Any, *_: Any) -> tuple[Any, ...]:
    return tuple(states.new_empty(states.shape) for states in (query, key, value))


def _forward(recorder: CardRecorder, query: Any, key: Any, value: Any, *reach: Any) -> Any:
    outputs = _outputs(query, key, value)
    pairs, keys = _pairs_and_keys(query, key, *reach)
    sizes = key.shape[-1] + value.shape[-1]
    recorder.add_work("attention_flops", 2, pairs, query.shape[2], sizes)
    recorder.add_work("bytes", keys, key.shape[2], sizes, key.element_size())  # These bound decoding.
    launch(recorder, [], [*outputs])
    return outputs


def _backward(recorder: CardRecorder, query: Any, key: Any, value: Any, *others: Any) -> Any:
    _, log_sums, gradient, deterministic, *reach = others
    by_head = gradient.transpose(1, 2), query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    gradients, held = gradients_with_workspace(*by_head, log_sums, partial(_gradients, query, key, value))
    if deterministic:  # It sums the query's gradient in as many copies as keep all processors busy.
        sequences = len(query) if reach[0] is None else len(reach[0]) - 1
        copies = -(-torch.cuda.get_device_properties().multi_processor_count // (sequences * query.shape[2]))
        held.append(query.new_empty(copies - 1, *query.shape, dtype=torch.float32))
    record_backward_work("attention_flops", (2, _pairs_and_keys(query, key, *reach)[0], query.shape[2]), query, value)
    for tensor in gradients:
        recorder.overwrite(tensor)
    return gradients


def _pairs_and_keys(
    query: Any, key: Any, query_bounds: Any, key_bounds: Any, filled: int, causal: bool, before: int, after: int
) -> tuple[int, int]:
    """The pairs of a query and a key that it sees, and the keys that are read."""
    if query_bounds is None:
        lengths = [(query.shape[1], filled)] * len(query)
    else:
        lengths = list(zip(_lengths(query_bounds, query), _lengths(key_bounds, key), strict=False))
    after = 0 if causal else after
    pairs = 0
    for queries, keys in lengths:
        seen = queries * keys - (min(queries, keys) ** 2 // 2 if causal else 0)
        pairs += seen if min(before, after) < 0 else min(seen, queries * (before + after + 1))
    return pairs, sum(keys for _, keys in lengths)


def _lengths(bounds: Any, states: Any) -> list[int]:
    """Where the bounds are not known, the sequences are taken to be alike."""
    if is_hollow(bounds):
        return [states.shape[1] // (len(bounds) - 1)] * (len(bounds) - 1)
    return [end - start for start, end in pairwise(bounds.tolist())]
