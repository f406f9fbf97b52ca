"""The KV cache tab: the cache on its own, for the page's model or for typed dimensions."""

from dataclasses import replace
from typing import Any

import streamlit as st

from calc.models.screening import MAX_LAYERS
from calc.report import palette, serving_memory
from calc.report.model import Figure, Figures
from calc.scenario import MAX_BATCH, MAX_LENGTH
from calc.serving.cache import KV_BYTES, CacheFormat, layer_bytes, sequence_bytes
from calc.serving.cache_layout import LayerCache, Layers
from calc.serving.result import InferenceResult
from calc.ui import charts
from calc.ui.binding import choice
from calc.ui.blocks import show_blocks
from calc.ui.charts import Spec
from calc.ui.serving.memory import length_axis
from calc.ui.text import chart_text, escaped
from calc.units import GIB, format_bytes

_THIS_MODEL, _TYPED = "This model", "Typed dimensions"


def render(choices: dict[str, Any], result: InferenceResult) -> None:
    scenario, used = result.scenario, result.job.storage
    source = choice(
        choices,
        st.segmented_control,
        "Cache of",
        "cache.source",
        _THIS_MODEL,
        options=(_THIS_MODEL, _TYPED),
        required=True,
    )
    layers = _typed_layers(choices) if source == _TYPED else serving_memory.all_layers(result)
    dtypes = list(KV_BYTES)
    used_dtype = next(
        dtype for dtype in (scenario.kv_dtype, scenario.weight_dtype, *dtypes) if KV_BYTES.get(dtype) == used.kv_bytes
    )
    # With no keys, these start again from the sidebar's values whenever those change.
    columns = st.columns(3)
    batch = columns[0].number_input("Sequences", 1, MAX_BATCH, scenario.batch)
    length = columns[1].number_input("Tokens in each", 1, MAX_LENGTH, scenario.context, step=1024)
    dtype = columns[2].selectbox("Cache dtype", dtypes, dtypes.index(used_dtype))
    storage = replace(used, kv_bytes=KV_BYTES[dtype], ranks=1)
    each = sequence_bytes(layers, storage, length)
    figures = [
        Figure("Whole cache", format_bytes(batch * each), "all layers and heads, with no padding"),
        Figure("Each sequence", format_bytes(each)),
        Figure("Each token, on average", f"{each / length:,.0f} B"),
    ]
    show_blocks(Figures("", figures))
    if source == _THIS_MODEL:
        shown, remark = format_bytes(result.breakdown["kv_cache"]), serving_memory.cache_remark(result)
        st.caption(escaped(f"The KV cache beside the verdict, {shown}, is for {remark}."))
    show_blocks(serving_memory.cache_table("", layers, storage, length))
    _growth(layers, storage, batch, length)


def _typed_layers(choices: dict[str, Any]) -> Layers:
    def number(column: Any, label: str, name: str, default: int, low: int, high: int, step: int = 1) -> int:
        with column:
            bounds = {"min_value": low, "max_value": high, "step": step}
            return choice(choices, st.number_input, label, f"cache.{name}", default, **bounds)

    columns = st.columns(4)
    count = number(columns[0], "Attention layers", "layers", 32, 1, MAX_LAYERS)
    heads = number(columns[1], "KV heads in each", "heads", 8, 1, 4096)
    width = number(columns[2], "Size of a head", "width", 128, 1, 65_536)
    window = number(columns[3], "Window (0 for none)", "window", 0, 0, MAX_LENGTH, 1024)
    return ((LayerCache(heads, width, width, window), count),)


def _growth(layers: Layers, storage: CacheFormat, batch: int, length: int) -> None:
    octaves = (2**power for power in range(7, 25))
    windows = (layer.window for layer, _ in layers if layer.window)
    lengths = sorted(size for size in {*octaves, *windows, length} if size <= max(4 * length, 1024))
    data: list[Spec] = [
        {
            "type": "scatter",
            "mode": "lines",
            "stackgroup": "cache",
            "name": chart_text(f"{count} x {layer.label}"),
            "x": lengths,
            "y": [round(batch * count * layer_bytes(layer, storage, size) / GIB, 5) for size in lengths],
            "line": {"color": palette.PALETTE[index % len(palette.PALETTE)]},
            "hovertemplate": "%{x:,} tokens: %{y:,.3~r} GiB<extra></extra>",
        }
        for index, (layer, count) in enumerate(layers)
        if layer_bytes(layer, storage, 1)
    ]
    layout = {"xaxis": length_axis(lengths), "yaxis": charts.axis("GiB"), "showlegend": True}
    charts.show_chart(data, layout, key="cache", alt="The cache against context length, by kind of layer", height=320)
