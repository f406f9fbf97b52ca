"""What each layer keeps between tokens, as read from the model's own cache object."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from calc.errors import InputError
from calc.models.ready import ready_entry
from calc.models.source import Model
from calc.results.words import counted
from calc.store import MemoryCache
from calc.worker.process import JobError, cached_job


@dataclass(frozen=True, eq=False)
class LayerCache:
    """Widths are in elements. A layer with none of them has no mixer, or reads another layer's cache."""

    heads: int = 0
    key_width: int = 0
    value_width: int = 0
    window: int = 0  # 0 where it attends to every token
    chunked: bool = False
    latent_width: int = 0  # MLA's compressed vector and its rotary key
    cross_width: int = 0  # keys and values of all heads, for each token of the encoder
    cross_length: int = 0  # 0 where the encoder reads as many tokens as the context has
    conv_channels: int = 0
    conv_kernel: int = 0
    state_elements: int = 0
    state_fp32: bool = False
    compressed: tuple[tuple[int, int, bool], ...] = ()  # width, tokens to an entry, and whether it is a sparse index
    tail_elements: int = 0  # tokens that wait to be compressed

    @property
    def recurrent(self) -> bool:
        return bool(self.conv_channels or self.state_elements)

    @property
    def label(self) -> str:
        parts = []
        if self.latent_width:
            parts.append("latent attention (MLA)")
        elif self.heads:
            parts.append(f"{self._span}, {counted(self.heads, 'KV head')} of {self.key_width}")
        parts += ["sparse index" if index else f"1 entry for {ratio} tokens" for _, ratio, index in self.compressed]
        if self.cross_width:
            parts.append("cross-attention")
        if self.recurrent:
            parts.append("recurrent state" if self.state_elements else "convolution state")
        return " + ".join(parts) or "no cache of its own"

    @property
    def _span(self) -> str:
        if not self.window:
            return "full attention"
        return f"chunks of {self.window:,}" if self.chunked else f"sliding window of {self.window:,}"


Layers = tuple[tuple[LayerCache, int], ...]  # each kind, with how many layers are of it


@dataclass(frozen=True, eq=False)
class CacheLayout:
    layers: tuple[LayerCache, ...]
    known: bool
    # Candidates for the peak of a prompt's pass in transformers, cache included, for one sequence in bf16:
    # 16-bit and other bytes for each token, for each pair of tokens, and for each pair once in the whole batch.
    prefill: tuple[tuple[int, ...], ...]
    prefill_past_window: tuple[tuple[int, ...], ...]

    @cached_property
    def kinds(self) -> tuple[LayerCache, ...]:
        return tuple(dict.fromkeys(self.layers))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "CacheLayout":
        kinds = [
            LayerCache(**kind | {"compressed": tuple(map(tuple, kind.get("compressed", ())))}) for kind in data["kinds"]
        ]
        peaks = (tuple(map(tuple, data[key])) for key in ("prefill", "prefill_past_window"))
        return cls(tuple(kinds[kind] for kind in data["order"]), data["known"], *peaks)


@lru_cache(maxsize=128)
def without_windows(layout: CacheLayout) -> CacheLayout:
    """For an engine that keeps every token in every layer."""
    whole = {layer: replace(layer, window=0, chunked=False) for layer in layout.kinds}
    return replace(layout, layers=tuple(whole[layer] for layer in layout.layers))


@lru_cache(maxsize=32)
def with_heads(layout: CacheLayout, heads: tuple[int, ...]) -> CacheLayout:
    """For a model whose layers differ in their KV heads."""
    pairs = list(zip(layout.layers, heads, strict=True))
    kinds = {(layer, count): replace(layer, heads=count) for layer, count in pairs}
    return replace(layout, layers=tuple(kinds[pair] for pair in pairs))


@lru_cache(maxsize=32)
def encoder_layout(depth: int) -> CacheLayout:
    return CacheLayout((LayerCache(),) * max(depth, 1), True, (), ())


_layouts: MemoryCache[CacheLayout] = MemoryCache(128)


def traced(model: Model, job: str) -> Any:
    """The reply of a job that takes only the config. A preset has it ready."""
    ready = ready_entry(model.preset_id, job) if model.preset_id else None
    try:
        return ready or cached_job(job, private=model.private, config=model.config)
    except JobError as error:
        raise InputError(f"transformers can't build {model.name}: {error}") from None


def load_layout(model: Model) -> CacheLayout:
    return _layouts.get(model.key) or _layouts.put(model.key, CacheLayout.from_dict(traced(model, "serving.layout")))
