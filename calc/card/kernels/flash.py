"""flash-attn's functions, as modules that stand for its own. Its tensors are batch, length, heads and size."""

import inspect
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch.nn.functional import pad

from ...record.attention import fused_attention
from ...record.hollow import is_hollow
from ..recorder import CardRecorder
from .launches import launch

# Each function's parameters in their order, by flash-attn's major version. transformers reads them.
_BOTH_LENGTHS = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
_CACHED = "rotary_cos rotary_sin cache_seqlens cache_batch_idx cache_leftpad"
_SCALES = "q_descale k_descale v_descale"
_OPTIONS_2 = "dropout_p softmax_scale causal window_size softcap alibi_slopes deterministic return_attn_probs"
_OPTIONS_3 = f"softmax_scale causal qv {_SCALES} window_size attention_chunk softcap num_splits pack_gqa deterministic"
_PARAMETERS = {
    2: {
        "flash_attn_func": f"q k v {_OPTIONS_2}",
        "flash_attn_kvpacked_func": f"q kv {_OPTIONS_2}",
        "flash_attn_qkvpacked_func": f"qkv {_OPTIONS_2}",
        "flash_attn_varlen_func": f"q k v {_BOTH_LENGTHS} {_OPTIONS_2} block_table",
        "flash_attn_varlen_kvpacked_func": f"q kv {_BOTH_LENGTHS} {_OPTIONS_2}",
        "flash_attn_varlen_qkvpacked_func": f"qkv cu_seqlens max_seqlen {_OPTIONS_2}",
        "flash_attn_with_kvcache": f"q k_cache v_cache k v {_CACHED} block_table softmax_scale causal window_size",
    },
    3: {
        "flash_attn_func": f"q k v {_OPTIONS_3}",
        "flash_attn_qkvpacked_func": f"qkv softmax_scale causal {_SCALES} window_size",
        "flash_attn_varlen_func": f"q k v {_BOTH_LENGTHS} seqused_q seqused_k {_OPTIONS_3}",
        "flash_attn_with_kvcache": f"q k_cache v_cache k v qv {_CACHED} page_table softmax_scale causal window_size",
    },
}


def attention_functions(recorder: CardRecorder, version: int) -> dict[str, Callable[..., Any]]:
    return {name: _function(recorder, version, name, text.split()) for name, text in _PARAMETERS[version].items()}


def _function(recorder: CardRecorder, version: int, name: str, parameters: list[str]) -> Callable[..., Any]:
    def attend(*args: Any, **kwargs: Any) -> Any:
        return _attend(recorder, version, dict(zip(parameters, args, strict=False)) | kwargs)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(parameter, kind, default=None) for parameter in parameters])
    vars(attend)["__signature__"], attend.__name__ = signature, name
    return attend


def _attend(recorder: CardRecorder, version: int, given: dict[str, Any]) -> Any:
    query, key, value = _unpacked(given)
    _check(recorder, version, query, key, value)
    reach, size = _keys_seen(query, key, given), value.shape[-1]
    if "k_cache" in given:  # Decoding is bound by the bytes that it reads from the cache.
        launch(recorder, [], [key[:0], value[:0]] if given.get("k") is not None else [])
        recorder.add_work("bytes", len(query), reach, key.shape[-2], key.shape[-1] + size, key.element_size())
    if key.dim() == 4 and reach > key.shape[1]:  # A paged cache is laid out by page.
        key, value = (states.flatten(0, 1)[None] for states in (key, value))
    if given.get("deterministic") and version == 2 and query.requires_grad:
        _note_copies(recorder, query, given)
    inputs = [states if states.dim() == 4 else states[None] for states in (query, key, value)]
    if size % 8:
        inputs = [pad(states, (0, -size % 8)) for states in inputs]
    if query.element_size() == 1:  # The output of fp8 is bf16.
        inputs[0] = inputs[0].new_empty((), dtype=torch.bfloat16).expand(inputs[0].shape)
    output = fused_attention(*(states.transpose(1, 2) for states in inputs), None, False, reach, False).transpose(1, 2)
    output = output[..., :size] if size % 8 else output
    output = output if query.dim() == 4 else output.squeeze(0)
    if not (given.get("return_attn_probs") or given.get("return_softmax_lse")):
        return output
    log_sums = query.new_empty(query.transpose(-3, -2).shape[:-1], dtype=torch.float32)
    launch(recorder, [], [log_sums])
    return (output, log_sums, None) if version == 2 and "k_cache" not in given else (output, log_sums)


def _unpacked(given: dict[str, Any]) -> tuple[Any, Any, Any]:
    if "qkv" in given:
        return given["qkv"].unbind(-3)
    if "kv" in given:
        return given["q"], *given["kv"].unbind(-3)
    if "k_cache" in given:
        return given["q"], given["k_cache"], given["v_cache"]
    return given["q"], given["k"], given["v"]


def _check(recorder: CardRecorder, version: int, *inputs: Any) -> None:
    """What the real kernel refuses (csrc/flash_attn/flash_api.cpp)."""
    dtypes = (torch.float16, torch.bfloat16) if version == 2 else (torch.float16, torch.bfloat16, torch.float8_e4m3fn)
    if recorder.card.model.capability < (8, 0):
        raise RuntimeError(f"FlashAttention needs an Ampere GPU or a newer one, and not {recorder.card.model.name}.")
    if inputs[0].dtype not in dtypes or len({states.dtype for states in inputs}) > 1:
        raise RuntimeError("FlashAttention needs its query, key and value all in fp16 or all in bf16.")
    if not all(states.is_cuda for states in inputs):
        error = RuntimeError("FlashAttention's query, key and value must be on CUDA.")
        recorder.card.note("mixed_devices", str(error))
        raise error


def _keys_seen(query: Any, key: Any, given: dict[str, Any]) -> int:
    """By a query, on average."""
    if query.dim() == 3 and "k_cache" not in given:
        query_lengths, key_lengths = (_lengths(query, given, side) for side in "qk")
    else:
        query_lengths, key_lengths = [query.shape[1] if query.dim() == 4 else 1], [_filled_length(key, given)]
    pairs = 0
    for queries, keys in zip(query_lengths, key_lengths, strict=False):
        pairs += queries * keys - (min(queries, keys) ** 2 // 2 if given.get("causal") else 0)
    reach = max(1, pairs // max(1, sum(query_lengths)))
    before, after = given.get("window_size") or (-1, -1)
    after = 0 if given.get("causal") else after
    return reach if min(before, after) < 0 else min(reach, before + after + 1)


def _lengths(query: Any, given: dict[str, Any], side: str) -> list[int]:
    bounds, longest = (given[name if name in given else f"{name}_{side}"] for name in ("cu_seqlens", "max_seqlen"))
    if is_hollow(bounds):
        return [int(longest)] * -(-len(query) // int(longest))
    return [end - start for start, end in pairwise(bounds.tolist())]


def _filled_length(key: Any, given: dict[str, Any]) -> int:
    filled = given.get("cache_seqlens")
    if isinstance(filled, torch.Tensor):
        filled = None if is_hollow(filled) else sum(filled.tolist()) // len(filled)
    return key.shape[1] if filled is None else filled + (0 if given.get("k") is None else given["k"].shape[-3])


def _note_copies(recorder: CardRecorder, query: Any, given: dict[str, Any]) -> None:
    """It sums the query's gradient in as many fp32 copies as keep all processors busy."""
    batch = len(query) if query.dim() == 4 else len(given.get("cu_seqlens_q", given.get("cu_seqlens", ()))) - 1
    copies = -(-torch.cuda.get_device_properties().multi_processor_count // (batch * query.shape[-2]))
    if copies > 1:
        extra_bytes = 4 * query.numel() * (copies - 1)
        recorder.card.note("unknown_kernel", "flash-attn's deterministic backward pass", bound_bytes=extra_bytes)


class _Rows(torch.autograd.Function):
    """Takes rows out of a tensor, or with `count` spreads them over that many. Each is the other's backward."""

    @staticmethod
    def forward(ctx: Any, values: Any, indices: Any, count: int | None) -> Any:
        ctx.save_for_backward(indices)
        ctx.count = len(values) if count is None else None
        if count is None:
            return values.index_select(0, indices)
        return values.new_zeros(count, *values.shape[1:]).index_put_((indices,), values)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return _Rows.apply(gradient, *ctx.saved_tensors, ctx.count), None, None


def index_first_axis(values: Any, indices: Any) -> Any:
    return _Rows.apply(values, indices, None)


def pad_input(hidden_states: Any, indices: Any, batch: int, seqlen: int) -> Any:
    return _Rows.apply(hidden_states, indices, batch * seqlen).unflatten(0, (batch, seqlen))


def unpad_input(hidden_states: Any, attention_mask: Any, unused_mask: Any = None) -> Any:
    kept = attention_mask if unused_mask is None else attention_mask + unused_mask
    indices, lengths = kept.flatten().nonzero()[:, 0], kept.sum(-1, dtype=torch.int32)
    bounds = pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    rows = index_first_axis(hidden_states.flatten(0, 1), indices)
    return rows, indices, bounds, int(lengths.max()), attention_mask.sum(-1, dtype=torch.int32)


PADDING_FUNCTIONS = {
    "index_first_axis": index_first_axis,
    "index_put_first_axis": _Rows.apply,
    "pad_input": pad_input,
    "unpad_input": unpad_input,
}


def replace_version_2(recorder: CardRecorder, interface: Any) -> None:
    vars(interface).update(attention_functions(recorder, 2))


def replace_version_3(recorder: CardRecorder, interface: Any) -> None:
    vars(interface).update(attention_functions(recorder, 3))


def replace_xformers(recorder: CardRecorder, fmha: Any) -> None:
    def attend(query: Any, key: Any, value: Any, attn_bias: Any = None, *_: Any, **__: Any) -> Any:
        """Its tensors have no dimension for heads, or one, or a second for their groups."""
        inputs = [states[:, :, None] if states.dim() == 3 else states.flatten(2, -2) for states in (query, key, value)]
        bias = attn_bias if type(attn_bias) is torch.Tensor else None
        is_causal = any(word in type(attn_bias).__name__ for word in ("Causal", "LowerTriangular"))
        reach = attn_bias.k_seqinfo.max_seqlen if hasattr(attn_bias, "k_seqinfo") else key.shape[1]
        reach = max(1, reach // 2) if is_causal else reach
        output = fused_attention(*(states.transpose(1, 2) for states in inputs), bias, False, reach, False)
        return output.transpose(1, 2).view(*query.shape[:-1], -1)

    if hasattr(fmha, "memory_efficient_attention"):
        fmha.memory_efficient_attention = fmha.memory_efficient_attention_forward = attend
