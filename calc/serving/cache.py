"""The bytes that one sequence holds in one layer, as each engine stores it."""

from dataclasses import dataclass
from math import ceil

from calc.serving.cache_layout import LayerCache, Layers

# ggml's q8_0 and q4_0 keep a 16-bit scale with each block of 32.
KV_BYTES = {"fp32": 4, "bf16": 2, "fp16": 2, "fp8": 1, "q8_0": 34 / 32, "q4_0": 18 / 32}
_FP8_GROUP = 128  # vLLM's packed formats for sparse attention keep an fp32 scale for this many elements


@dataclass(frozen=True)
class CacheRules:
    """How an engine's caches differ from those of a plain server."""

    as_traced: bool = False  # It keeps transformers' cache objects, with latents expanded and whole convolution states.
    packs_fp8: bool = False  # Sparse attention's entries are packed in fp8, with scales.
    all_states_fp32: bool = False  # Both convolution states and recurrent states are in fp32.


@dataclass(frozen=True)
class CacheFormat:
    rules: CacheRules
    kv_bytes: float  # of one key or value element
    model_bytes: int  # of one activation
    ranks: int = 1  # tensor parallel
    state_fp32: bool = False  # The config or the engine asks for an fp32 recurrent state.


def token_bytes(layer: LayerCache, storage: CacheFormat) -> float:
    """Keys and values of one token, on one rank. Past one head to a rank, heads are replicated."""
    if layer.latent_width and not storage.rules.as_traced:
        if layer.compressed and storage.kv_bytes == 1 and storage.rules.packs_fp8:
            rotary = layer.value_width  # fp8_ds_mla leaves the rotary key in 16 bits.
            return _packed_fp8(layer.latent_width - rotary) + 2 * rotary
        return layer.latent_width * storage.kv_bytes
    return ceil(layer.heads / storage.ranks) * (layer.key_width + layer.value_width) * storage.kv_bytes


def compressed_token_bytes(layer: LayerCache, storage: CacheFormat) -> float:
    """Sparse indexes and compressed entries, which grow with the whole context even beside a window."""
    return sum(_entry_bytes(width, index, storage) / ratio for width, ratio, index in layer.compressed)


def _entry_bytes(width: int, index: bool, storage: CacheFormat) -> float:
    return _packed_fp8(width) if index and storage.rules.packs_fp8 else width * max(storage.kv_bytes, 1)


def _packed_fp8(width: int) -> int:
    return width + 4 * ceil(width / _FP8_GROUP)


def state_bytes(layer: LayerCache, storage: CacheFormat) -> int:
    """What a sequence holds whatever its length, on one rank."""
    tails = layer.tail_elements * storage.model_bytes
    if storage.rules.as_traced:
        convolution = layer.conv_channels * layer.conv_kernel * storage.model_bytes
        return tails + convolution + layer.state_elements * (4 if layer.state_fp32 else storage.model_bytes)
    # The servers don't keep the convolution's oldest input.
    wide = storage.rules.all_states_fp32
    convolution = layer.conv_channels * (layer.conv_kernel - 1) * (4 if wide else storage.model_bytes)
    matrix = layer.state_elements * (4 if wide or storage.state_fp32 else storage.model_bytes)
    return tails + ceil((convolution + matrix) / storage.ranks)


def cross_bytes(layer: LayerCache, storage: CacheFormat, context: int) -> int:
    return ceil(layer.cross_width * (layer.cross_length or context) * storage.kv_bytes / storage.ranks)


def layer_bytes(layer: LayerCache, storage: CacheFormat, context: int, window: int | None = None) -> int:
    """After `context` tokens, before an engine's padding. `window` replaces the layer's own."""
    window = layer.window if window is None else window
    growing = min(context, window or context) * token_bytes(layer, storage)
    growing += sum(
        ceil(context / ratio) * _entry_bytes(width, index, storage) for width, ratio, index in layer.compressed
    )
    return ceil(growing) + cross_bytes(layer, storage, context) + state_bytes(layer, storage)


def sequence_bytes(layers: Layers, storage: CacheFormat, context: int) -> int:
    return sum(count * layer_bytes(layer, storage, context) for layer, count in layers)
