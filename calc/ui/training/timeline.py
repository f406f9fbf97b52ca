"""Memory from loading to saving, what the peak holds, and the holes where fragmentation is the cause."""

from itertools import groupby

import streamlit as st

from calc.device.playback import Failure
from calc.device.program import Part
from calc.report import palette, training_memory
from calc.training.program import STEADY_STEP
from calc.training.result import TrainingResult
from calc.training.timeline import UPDATE, Timeline, timeline
from calc.ui import charts
from calc.ui.blocks import show_blocks
from calc.ui.charts import Spec
from calc.ui.text import escaped
from calc.ui.widgets import folded
from calc.units import GIB, format_bytes

_SEGMENTS_SHOWN = 12
_LEAST_NAMED_SHARE = 0.04  # of the width. A narrower section has no room for its name.
# What stays the same lies lowest, so that the rest keeps its shape.
_STACKING = sorted(Part, key=lambda part: part not in (Part.WEIGHTS, Part.OPTIMIZER))
_PLOT_PIXELS, _RISE_PIXELS, _LABEL_PIXELS = 230, 26, 14


def render(result: TrainingResult) -> None:
    st.markdown(f"**Through the run.** {escaped(training_memory.peak_makeup(result))}")
    show_timeline(timeline(result.memory), result.memory.fit.room_bytes)
    folded("training", "The largest tensors at the peak", lambda: _tensors(result))
    fit = result.memory.fit
    failure = fit.worst_failure() if fit.is_fragmented else None
    if failure and failure.stranded_bytes:
        _holes(failure)


def _tensors(result: TrainingResult) -> None:
    show_blocks(training_memory.tensor_table(result), titled=False)


def _areas(run: Timeline) -> list[Spec]:
    gib, reserved_gib = (run.parts / GIB).round(3), (run.reserved / GIB).round(3).tolist()
    data: list[Spec] = [
        {
            "type": "scatter",
            "name": training_memory.TITLES[training_memory.PART_NAMES[part]],
            "y": gib[:, part].tolist(),
            "stackgroup": "memory",
            "mode": "none",
            "fillcolor": palette.COLOURS[training_memory.PART_NAMES[part]],
            "hovertemplate": "%{y:.2f} GiB",
        }
        for part in _STACKING
        if gib[:, part].any()
    ]
    reserved = {"type": "scatter", "name": "Reserved", "y": reserved_gib, "mode": "lines"}
    style = {"line": {"color": palette.GREY, "width": 2, "shape": "hv"}, "hovertemplate": "%{y:.2f} GiB"}
    return [*data, reserved | style]


def show_timeline(run: Timeline, room_bytes: int) -> None:
    ticks, starts, position = {}, [], 0
    for section, moments in groupby(zip(run.sections, run.doing, strict=True), key=lambda moment: moment[0]):
        doing = [what for _, what in moments]
        starts.append(position)
        detail = "<br>" + ", ".join(dict.fromkeys(doing)).replace(UPDATE, "update") if section == STEADY_STEP else ""
        if len(doing) > _LEAST_NAMED_SHARE * len(run.sections):
            ticks[position + len(doing) / 2] = section + detail
        position += len(doing)
    heights = run.parts.sum(axis=1)
    moment = len(heights) - 1 - int(heights[::-1].argmax())
    top, room = heights[moment] / GIB, room_bytes / GIB
    highest = max(run.reserved.max(), 1) / GIB
    divider = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 1, "color": palette.GREY}}
    # The label stands above the peak, and above the limit too where that would run through it.
    gap = (room - top) / (1.2 * highest) * _PLOT_PIXELS
    rise = gap + _LABEL_PIXELS if abs(gap - _RISE_PIXELS) < _LABEL_PIXELS else _RISE_PIXELS
    peak = {
        "x": moment,
        "y": top,
        "text": f"Tensors at the peak: {format_bytes(heights[moment])}",
        "ay": -rise,
        "arrowcolor": palette.GREY,
    }
    layout: Spec = {
        "xaxis": {"tickvals": list(ticks), "ticktext": list(ticks.values()), "automargin": True, "tickangle": 0},
        "yaxis": charts.axis("GiB", range=[0, 1.2 * highest]),
        "hovermode": "x",
        "shapes": [divider | {"x0": start - 0.5, "x1": start - 0.5} for start in starts[1:]],
        "annotations": [peak | {"ax": -45 if moment > position / 2 else 45}],
    }
    if 0 < room < 1.15 * highest:
        for name, entries in charts.limit_line(room, f"Left for torch: {format_bytes(room * GIB)}", along="y").items():
            layout[name] += entries
    alt = "Allocated memory from loading to the run's end, by part, with reserved memory above it"
    charts.show_chart(_areas(run), layout, key="timeline", alt=alt, height=340)


def _holes(failure: Failure) -> None:
    holed = [segment for segment in failure.segments if segment.holes]
    shown = sorted(holed, key=lambda segment: -sum(size for _, size in segment.holes))[:_SEGMENTS_SHOWN]
    st.markdown(f"{training_memory.fragmentation_remark(failure)} These {len(shown)} have the most.")
    labels = [f"Segment {number}" for number in range(1, len(shown) + 1)]
    holes = [(label, *hole) for label, segment in zip(labels, shown, strict=True) for hole in segment.holes]
    bar = {"type": "bar", "orientation": "h", "hovertemplate": "%{x:.3~r} GiB"}
    segment_bars = {
        "name": "Segment",
        "y": labels,
        "x": [segment.bytes / GIB for segment in shown],
        "marker": {"color": palette.BLUE},
    }
    hole_bars = {
        "name": "Hole",
        "y": [label for label, _, _ in holes],
        "base": [offset / GIB for _, offset, _ in holes],
        "x": [size / GIB for _, _, size in holes],
        "marker": {"color": palette.ORANGE},
    }
    data: list[Spec] = [bar | segment_bars, bar | hole_bars]
    layout = {"barmode": "overlay", "xaxis": charts.axis("GiB"), "yaxis": {"autorange": "reversed", "automargin": True}}
    charts.show_chart(
        data, layout, key="holes", alt="The allocator's segments, with their holes", height=120 + 22 * len(shown)
    )
