"""The Memory tab: the card, where the layers go, and users against context length."""

import streamlit as st

from calc.report import palette, serving_memory
from calc.serving.assessment import concurrency_at
from calc.serving.cache import KV_BYTES
from calc.serving.job import ServingJob
from calc.serving.llama_cpp import EXPERTS
from calc.serving.result import InferenceResult
from calc.ui import charts
from calc.ui.blocks import show_blocks
from calc.ui.charts import Spec
from calc.ui.text import chart_text, escaped
from calc.units import GIB, format_bytes

_GPU_COLOURS = (palette.BLUE, palette.GREEN, palette.SKY, palette.PINK)
_HOST_COLOURS = {"cpu": palette.ORANGE, "disk": palette.RED}
_LONGEST_WITHOUT_LIMIT = 2**17


def render(result: InferenceResult) -> None:
    show_blocks(serving_memory.card_bar(result))
    st.caption(escaped(serving_memory.totals_remark(result)))
    if result.device_map or result.scenario.other_gpus or any(part.device == "cpu" for part in result.placed[1:]):
        _placement(result)
    may_start = all(note.code in ("no_room", "past_length_limit") for note in result.refusals)  # at another length
    if may_start and not result.device_map and not result.job.is_encoder:
        _users(result)


def _placement(result: InferenceResult) -> None:
    table = serving_memory.placement_table(result)
    st.markdown(f"**{table.title}**")
    devices = list(dict.fromkeys(part.device for part in result.placed))
    modules = [part.module for part in result.placed if not part.module.endswith(EXPERTS)]
    data: list[Spec] = []
    for device in devices:
        held = (part for part in result.placed if part.device == device)
        parts = [(modules.index(part.module.removesuffix(EXPERTS)), part) for part in held]
        colour = _HOST_COLOURS.get(device) or _GPU_COLOURS[int(device) % len(_GPU_COLOURS)]
        data.append(
            {
                "type": "bar",
                "name": serving_memory.device_title(device),
                "x": [index for index, _ in parts],
                "y": [round(part.bytes / GIB, 4) for _, part in parts],
                "hovertext": [f"{chart_text(part.module)}: {format_bytes(part.bytes)}" for _, part in parts],
                "hoverinfo": "text+name",
                "marker": {"color": colour},
            }
        )
    layout = {"xaxis": charts.axis("Modules, from input to output"), "yaxis": charts.axis("GiB"), "barmode": "stack"}
    charts.show_chart(data, layout | {"showlegend": True}, key="placement", alt="Each module's weights, by device")
    show_blocks(table, titled=False)
    show_blocks(serving_memory.loading_code(result))


def _context_steps(result: InferenceResult) -> list[int]:
    """Half octaves, up to the model's limit."""
    context = result.scenario.context
    last = max(result.job.model.inventory.max_length or _LONGEST_WITHOUT_LIMIT, context)
    steps = (size for power in range(7, 24) for size in (2**power, 3 * 2 ** (power - 1)))
    return sorted({*(size for size in steps if size < last), last, context})


def length_axis(lengths: list[int]) -> Spec:
    ticks = [size for size in lengths if size & (size - 1) == 0]
    ticks = ticks[:: -(-len(ticks) // 7) or 1]
    labels = [f"{size // 1024}k" if size >= 1024 else str(size) for size in ticks]
    return charts.axis("Context (tokens)", type="log", tickvals=ticks, ticktext=labels)


def _line(job: ServingJob, lengths: list[int], name: str, **style: str) -> Spec:
    users = [round(concurrency_at(job, length), 2) or None for length in lengths]
    hover = "%{x:,} tokens: %{y:,.1f} users<extra></extra>"
    return {
        "type": "scatter",
        "mode": "lines",
        "name": name,
        "x": lengths,
        "y": users,
        "line": style,
        "hovertemplate": hover,
    }


def _users(result: InferenceResult) -> None:
    job = result.job
    st.markdown("**Concurrent users against context length**")
    lengths = _context_steps(result)
    data = [_line(job, lengths, "Users that fit", color=palette.BLUE)]
    if not any(data[0]["y"]):
        st.caption("No room is left for a cache, at any length.")
        return
    smaller = next(iter(job.engine.smaller_caches), None)
    if smaller and KV_BYTES[smaller] < job.storage.kv_bytes:
        quantised = job.with_cache_dtype(smaller)
        data.append(_line(quantised, lengths, f"With the cache in {smaller}", color=palette.GREEN, dash="dot"))
    marker = {"size": 12, "symbol": "diamond", "color": palette.VERDICT_COLOURS[result.verdict]}
    asked = {"name": "Your batch", "x": [job.length], "y": [job.sequences], "marker": marker}
    data.append({"type": "scatter", "mode": "markers", "hoverinfo": "name", **asked})
    layout = {"xaxis": length_axis(lengths), "yaxis": charts.axis("Users on one replica", type="log", dtick=1)}
    charts.show_chart(data, layout, key="users", alt="Concurrent users against context length", height=340)
