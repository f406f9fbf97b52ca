"""flash-attn's functions, as modules that stand for its own. Its tensors are batch, length, heads and size."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import pad

from ...record.attention import fused_attention
from ...record.hollow import is_hollow
from ..recorder import CardRecorder
from . import flash_kernels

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
    flash_kernels.install(recorder)
    return {name: _function(recorder, version, name, text.split()) for name, text in _PARAMETERS[version].items()}


def _function(recorder: CardRecorder, version: int, name: str, parameters: list[str]) -> Callable[..., Any]:
    def attend(*args: Any, **kwargs: Any) -> Any:
        return _attend(recorder, version, dict(zip(parameters, args, strict=False)) | kwargs)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(parameter, kind, default=None) for parameter in parameters])
    vars(attend)["__signature__"], attend.__name__ = signature, name
    return torch.compiler.allow_in_graph(attend)


def _attend(recorder: CardRecorder, version: int, given: dict[str, Any]) -> Any:
    query, key, value = _unpacked(given)
    _check(recorder, version, query, key, value)
    inputs, size = [states if states.dim() == 4 else states[None] for states in (query, key, value)], value.shape[-1]
    if size % 8:
        inputs = [pad(states, (0, -size % 8)) for states in inputs]
    bounds = [given.get(f"cu_seqlens_{side}", given.get("cu_seqlens")) for side in "qk"]
    if bounds[1] is None:  # A cache has lengths in their place.
        bounds[0] = None
    reach = (
        *bounds,
        _filled_length(inputs[1], given),
        bool(given.get("causal")),
        *(given.get("window_size") or (-1, -1)),
    )
    is_deterministic = version == 2 and bool(given.get("deterministic"))
    output, log_sums = flash_kernels.FlashAttention.apply(*inputs, is_deterministic, *reach)
    if size % 8:
        output = output[..., :size]
    if query.dim() == 3:
        output, log_sums = output.squeeze(0), log_sums.squeeze(0)
    if not (given.get("return_attn_probs") or given.get("return_softmax_lse")):
        return output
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
        raise recorder.card.noted_as_mixing(RuntimeError("FlashAttention's query, key and value must be on CUDA."))


def _filled_length(key: Any, given: dict[str, Any]) -> int:
    filled = given.get("cache_seqlens")
    if isinstance(filled, torch.Tensor):
        filled = None if is_hollow(filled) else sum(filled.tolist()) // len(filled)
    return key.shape[1] if filled is None else filled + (0 if given.get("k") is None else given["k"].shape[-3])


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
        bias = attn_bias if type(attn_bias) is torch.Tensor else None
        is_causal = any(word in type(attn_bias).__name__ for word in ("Causal", "LowerTriangular"))
        reach = attn_bias.k_seqinfo.max_seqlen if hasattr(attn_bias, "k_seqinfo") else key.shape[1]
        reach = max(1, reach // 2) if is_causal else reach
        output = fused_attention(*map(_by_head, (query, key, value)), bias, False, reach, False)
        return output.transpose(1, 2).view(*query.shape[:-1], -1)

    if hasattr(fmha, "memory_efficient_attention"):
        fmha.memory_efficient_attention = fmha.memory_efficient_attention_forward = attend


def _by_head(states: Any) -> Any:
    """xformers' tensors have no dimension for heads, or one, or two where a group's keys are expanded."""
    if states.dim() == 3:
        return states[:, None]
    if states.dim() == 5:
        states = states[:, :, :, 0] if states.stride(3) == 0 else states.flatten(2, 3)
    return states.transpose(1, 2)
