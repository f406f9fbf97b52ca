"""Runs a prompt through the model on hollow tensors, and reads the cache object that it leaves.

The reply is what `calc.serving.cache_layout` reads. Nothing here knows a model by its name.
"""

import inspect
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from math import prod
from typing import Any
from unittest import mock

import torch
from transformers import cache_utils

from calc.record.blocks import BlockRecorder, Storage
from calc.record.cuda import cuda_rules
from calc.record.hollow import hollow_out
from calc.record.vocabulary import FORWARD
from calc.trace.building import build_model, find_stacks
from calc.trace.kernels import modeling_files

_BATCH = 2
_FALLBACK = "fallback"  # the phase of what runs only here, and not on a GPU
_SCAN = re.compile(r"[a-z]\w*_(chunk_scan|selective_scan)|(torch_)?chunk_\w*delta\w*")
_SCAN_BUFFERS = 6  # assumed: a kernel's output, and its chunks' states and products, each about as large
_LENGTHS = (37, 41, 43, 47, 53, 59, 61, 67)  # primes, so that a size shows how often the length is in it


def layout(config: dict[str, Any]) -> dict[str, Any]:
    model = build_model(config, "bf16").eval()
    text = model.config.get_text_config(decoder=True)
    depth = next((len(stack.order) for stack in reversed(find_stacks(model)) if stack.text), 0)
    try:
        hollow_out(model)
        cache, length, ratios, prefill = _prefill(model)
        layers, known = _read_cache(cache, text, depth, length, ratios)
        masked = _prefill_past_windows(model, text) if any("window" in layer for layer in layers) else []
    except Exception:
        layers, known, prefill, masked = [], False, [], []
    if not any(layers):
        layers, known = _from_config(text, depth, model.config.is_encoder_decoder), False
    _add_image_attention(layers, model.config)
    kinds = [layer for index, layer in enumerate(layers) if layer not in layers[:index]]
    order = [kinds.index(layer) for layer in layers]
    return {"kinds": kinds, "order": order, "known": known, "prefill": prefill, "prefill_past_window": masked}


def _peaks(recorder: BlockRecorder, length: int) -> list[list[int]]:
    """Of the running sums of the storages that grow with the length, those that no other exceeds in every term.

    The terms are 16-bit and other bytes: for each token, for each pair of tokens, and for each pair once in a batch.
    """
    live, peaks = [0] * 6, list[list[int]]()
    counted: dict[Storage, tuple[int, int]] = {}
    for segment in recorder.segments:
        for storage, change in segment.events:
            size = prod(storage.factors)
            if change < 0 and storage in counted:
                term, share = counted.pop(storage)
                live[term] -= share
            elif change > 0 and size % length == 0 and segment.phase != _FALLBACK:
                power = 1 if size % length**2 else 2
                shared = power == 2 and storage.shape[0] % _BATCH != 0
                # The terms come in pairs, for the compute dtype and for any other.
                pair = 2 if shared else power - 1
                term = 2 * pair if storage.dtype is torch.bfloat16 else 2 * pair + 1
                share = size // (length**power * (1 if shared else _BATCH))
                counted[storage] = term, share
                live[term] += share
                if not any(_covers(peak, live) for peak in peaks):
                    peaks = [peak for peak in peaks if not _covers(live, peak)] + [list(live)]
    return peaks


def _covers(first: list[int], second: list[int]) -> bool:
    return all(a >= b for a, b in zip(first, second, strict=True))


@contextmanager
def _fused_scans(model: Any, recorder: BlockRecorder) -> Iterator[None]:
    """A recurrent layer's Python fallback still makes the state, but is counted as the kernel that replaces it.

    Training's stand-ins for these kernels leave no state, which is what the cache is read from.
    """

    def fused(fallback: Any) -> Any:
        def scan(*args: Any, **kwargs: Any) -> Any:
            recorder.begin(_FALLBACK)
            result = fallback(*args, **kwargs)
            recorder.begin(FORWARD)
            output = result[0] if isinstance(result, tuple) else result
            held = [output.new_empty(output.shape) for _ in range(_SCAN_BUFFERS)]
            return (held[0], *result[1:]) if isinstance(result, tuple) else held[0]

        return scan

    with ExitStack() as patches:
        for file in modeling_files(model):
            for name in filter(_SCAN.fullmatch, list(vars(file))):
                patches.enter_context(mock.patch.object(file, name, fused(getattr(file, name))))
        yield


@contextmanager
def _noting_ratios(ratios: dict[tuple[int, str], int]) -> Iterator[None]:
    """A compressed layer does not keep how many tokens make one of its entries."""
    update = cache_utils.DynamicCompressedLayer.update_compressed_states

    def noted(
        self: Any,
        states: Any,
        mask: Any,
        length: int,
        group_size: int = 1,
        name: str = "indexer",
        *rest: Any,
        **named: Any,
    ) -> Any:
        ratios[id(self), name] = group_size
        return update(self, states, mask, length, group_size, name, *rest, **named)

    with mock.patch.object(cache_utils.DynamicCompressedLayer, "update_compressed_states", noted):
        yield


def _prefill(model: Any) -> tuple[Any, int, dict[tuple[int, str], int], list[list[int]]]:
    widths = {width for parameter in model.parameters() for width in parameter.shape}
    length = next(length for length in _LENGTHS if all(width % length for width in widths if width))
    tokens = torch.ones(_BATCH, length, dtype=torch.long)
    inputs: dict[str, Any] = {"input_ids": tokens, "use_cache": True}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens[:, :1]
    elif "logits_to_keep" in inspect.signature(model.forward).parameters:
        inputs["logits_to_keep"] = 1
    ratios: dict[tuple[int, str], int] = {}
    recorder = BlockRecorder()
    with (
        torch.no_grad(),
        _noting_ratios(ratios),
        cuda_rules(has_flash=True),
        _fused_scans(model, recorder),
        closing(recorder),
        recorder,
    ):
        output = model(**inputs)
    cache = next(value for value in output.values() if isinstance(value, cache_utils.Cache))
    return cache, length, ratios, _peaks(recorder, length)


def _prefill_past_windows(model: Any, text: Any) -> list[list[int]]:
    """A prompt longer than a window takes another path: an explicit mask, and keys repeated for every head."""
    for name in ("sliding_window", "attention_chunk_size"):
        if getattr(text, name, None):
            setattr(text, name, _LENGTHS[0] // 2)
    return _prefill(model)[-1]


def _read_cache(cache: Any, text: Any, depth: int, length: int, ratios: Any) -> tuple[list[dict[str, Any]], bool]:
    """Each layer's dimensions, and whether they account for every tensor in the cache."""
    self_cache = getattr(cache, "self_attention_cache", cache)
    layers: list[dict[str, Any]] = [{} for _ in range(max(depth, len(self_cache.layers)))]
    unread = {id(tensor): tensor for tensor in _tensors(cache) if tensor.dim() > 1 and tensor.numel()}

    def take(tensor: Any) -> bool:
        return unread.pop(id(tensor), None) is not None

    types = getattr(text, "layer_types", None) or ()
    for index, (found, layer) in enumerate(zip(layers, self_cache.layers, strict=False)):
        if take(getattr(layer, "keys", None)):
            take(layer.values)
            found |= _attention(layer, text, chunked="chunked_attention" in types[index : index + 1])
        for state in filter(take, getattr(layer, "conv_states", {}).values()):
            found["conv_channels"] = found.get("conv_channels", 0) + state[0].numel() // state.shape[-1]
            found["conv_kernel"] = state.shape[-1]
        for state in filter(take, getattr(layer, "recurrent_states", {}).values()):
            _add_state(found, state)
        for name, entries in getattr(layer, "compressed_states", {}).items():
            take(entries)
            found.setdefault("compressed", []).append([entries.shape[-1], ratios[id(layer), name], name == "indexer"])
        for tail in filter(take, getattr(layer, "compression_tails", {}).values()):
            found["tail_elements"] = found.get("tail_elements", 0) + tail[0].numel()
    for found, layer in zip(
        layers, cache.cross_attention_cache.layers if self_cache is not cache else (), strict=False
    ):
        if take(layer.keys) and take(layer.values):
            found["cross_width"] = layer.keys.shape[1] * (layer.keys.shape[-1] + layer.values.shape[-1])
    for states in (value for value in vars(self_cache).values() if isinstance(value, list)):
        for found, state in zip(layers, states, strict=False):
            if isinstance(state, torch.Tensor) and length not in state.shape and take(state):
                _add_state(found, state)
    return layers, not unread


def _attention(layer: Any, text: Any, *, chunked: bool) -> dict[str, Any]:
    heads = layer.keys.shape[1] if layer.keys.dim() == 4 else 1
    found = {"heads": heads, "key_width": layer.keys.shape[-1], "value_width": layer.values.shape[-1]}
    if layer.is_sliding:
        found |= {"window": layer.sliding_window, "chunked": chunked}
    if getattr(text, "kv_lora_rank", None):
        found["latent_width"] = text.kv_lora_rank + (getattr(text, "qk_rope_head_dim", 0) or 0)
    return found


def _add_state(found: dict[str, Any], state: Any) -> None:
    found["state_elements"] = found.get("state_elements", 0) + state[0].numel()
    found["state_fp32"] = state.dtype is torch.float32


def _tensors(value: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth < 8:
        items = vars(value) if hasattr(value, "__dict__") and not isinstance(value, dict) else value
        for item in items.values() if isinstance(items, dict) else items if isinstance(items, list | tuple) else ():
            yield from _tensors(item, depth + 1)


def _from_config(text: Any, depth: int, cross: bool) -> list[dict[str, Any]]:
    """For a model that doesn't run on token ids alone: full attention in every layer, which errs high."""
    heads = getattr(text, "num_attention_heads", None) or 1
    width = getattr(text, "head_dim", None) or getattr(text, "hidden_size", 0) // heads
    heads = getattr(text, "num_key_value_heads", None) or heads
    layer = {"heads": heads, "key_width": width, "value_width": width, "cross_width": 2 * heads * width if cross else 0}
    return [dict(layer) for _ in range(depth or getattr(text, "num_hidden_layers", None) or 1)]


def _add_image_attention(layers: list[dict[str, Any]], config: Any) -> None:
    """Layers that attend to an image hold nothing after a text prompt. They are sized for one image."""
    text, vision = config.get_text_config(), getattr(config, "vision_config", None)
    for index in getattr(text, "cross_attention_layers", None) or ():
        if vision is not None and index < len(layers):
            patches = (vision.image_size // vision.patch_size) ** 2 + 1
            width = 2 * text.num_key_value_heads * text.hidden_size // text.num_attention_heads
            layers[index] = {"cross_width": width, "cross_length": getattr(vision, "max_num_tiles", 1) * patches}
