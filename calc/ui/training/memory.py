"""The Memory tab: the card, the host, the link between them, and memory through the step."""

from itertools import groupby

import streamlit as st

from calc.models.source import load_model
from calc.scenario import MAX_BATCH
from calc.training import wording
from calc.training.layout import COMPONENTS
from calc.training.result import TrainingResult
from calc.training.sweeps import sweep
from calc.training.timing import transfer_seconds
from calc.ui import charts
from calc.ui.charts import COLOURS, Series, Spec
from calc.ui.text import escaped
from calc.units import GIB, format_bytes

_FIRST_LENGTH = 128
_LONGEST_WITHOUT_LIMIT = 2**17


def render(result: TrainingResult) -> None:
    _card(result)
    _timeline(result)
    host, link = st.columns(2)
    with host:
        _host(result)
    with link:
        _transfer(result)
    batches, lengths = st.columns(2)
    limit = load_model(result.scenario.model).inventory.max_length or _LONGEST_WITHOUT_LIMIT
    with batches:
        _curve(result, "micro_batch", "microbatch", 1, MAX_BATCH)
    with lengths:
        _curve(result, "seq_len", "length", _FIRST_LENGTH, max(limit, result.scenario.seq_len))


def _capacity(result: TrainingResult) -> tuple[float, str]:
    gpu = result._workings.gpu
    return gpu.memory_gib, f"{gpu.name}: {gpu.memory_gib:.1f} GiB"


def _card(result: TrainingResult) -> None:
    # The help button also stops the tab's search for something to focus, which would walk every chart on each change.
    st.markdown("**GPU memory at the peak**", help="The fullest GPU at its highest moment. Workings has each figure.")
    series = charts.in_unit(wording.card_parts(result), GIB, wording.TITLES, COLOURS)
    charts.stacked_bars(["GPU"], series, "GiB", key="card", alt="GPU memory by part", limit=_capacity(result))
    if remark := wording.deepspeed_remark(result):
        st.caption(escaped(remark))


def _host(result: TrainingResult) -> None:
    st.markdown("**Host RAM on each node**")
    ram = result.scenario.host_ram_gib
    parts = result._workings.host_parts
    series = [Series(wording.TITLES[name], [size / GIB, 0], COLOURS[name]) for name, size in parts.items()]
    series.append(Series("Checkpoint being read", [0, result.host_loading_bytes / GIB], charts.GREY))
    limit = (ram, f"{ram:g} GiB") if ram else None
    charts.stacked_bars(["Training", "Loading"], series, "GiB", key="host", alt="Host RAM by part", limit=limit)


def _transfer(result: TrainingResult) -> None:
    st.markdown("**CPU-GPU transfer in one step**" + ("" if result.transfer_seconds else ": none, with no offload"))
    layout, gpu, run = result._workings.layout, result._workings.gpu, result.scenario
    checkpoints = run.grad_accum * result._workings.replay.offloaded_checkpoints
    moved = {
        "gradients": (layout.to_host - checkpoints, 0.0),
        "weights": (0.0, layout.to_gpu - checkpoints),
        "activations": (checkpoints, checkpoints),
    }
    series = [
        Series(wording.TITLES[name], [transfer_seconds(size, gpu) for size in sizes], COLOURS[name])
        for name, sizes in moved.items()
    ]
    charts.stacked_bars(["To host", "To GPU"], series, "s", key="transfer", alt="Transfer time by direction")


def _timeline(result: TrainingResult) -> None:
    peak, timeline = result._workings.replay.peak, result._workings.replay.timeline()
    largest = sorted(zip(peak.parts, COMPONENTS, strict=True), reverse=True)[:3]
    makeup = ", ".join(f"{name} {format_bytes(size)}" for size, name in largest if size)
    st.markdown(f"**Through one step.** The peak is in {wording.peak_place(result)}: {makeup}.")
    gib = (timeline.parts / GIB).round(3)
    # What stays the same lies lowest, so that the rest keeps its shape.
    order = sorted(range(len(COMPONENTS)), key=lambda index: COMPONENTS[index] not in ("weights", "optimizer"))
    data: list[Spec] = [
        {
            "type": "scatter",
            "name": wording.TITLES[COMPONENTS[index]],
            "y": gib[:, index].tolist(),
            "stackgroup": "memory",
            "mode": "none",
            "fillcolor": COLOURS[COMPONENTS[index]],
            "hovertemplate": "%{y:.2f} GiB",
        }
        for index in order
        if gib[:, index].any()
    ]
    ticks, starts, position = {}, [], 0
    for phase, moments in groupby(timeline.phases):
        length = len(list(moments))
        ticks[position + length / 2] = phase.split()[0]
        starts.append(position)
        position += length
    top = result.peak_allocated_bytes / GIB
    moment = int(timeline.parts.sum(axis=1).argmax())
    side = -45 if moment > position / 2 else 45
    divider = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 1, "color": charts.GREY}}
    layout = {
        "xaxis": {"tickvals": list(ticks), "ticktext": list(ticks.values()), "automargin": True, "tickangle": 0},
        "yaxis": charts.axis("Allocated (GiB)", range=[0, 1.2 * top]),
        "hovermode": "x",
        "shapes": [divider | {"x0": start - 0.5, "x1": start - 0.5} for start in starts[1:]],
        "annotations": [
            {"x": moment, "y": top, "text": f"Peak {top:,.1f} GiB", "ax": side, "ay": -22, "arrowcolor": charts.GREY}
        ],
    }
    charts.show_chart(data, layout, key="timeline", alt="Allocated memory through one step, by part", height=320)


def _curve(result: TrainingResult, name: str, noun: str, first: int, last: int) -> None:
    found = sweep(result.scenario.model_copy(update={"host_ram_gib": None}), name, first, last)
    largest, own = found.largest_fitting, getattr(result.scenario, name)
    edge = "None fits the card." if largest is None else f"The largest that fits the card is {largest:,}."
    if largest == last:
        edge = f"All fit the card, up to the limit of {last:,}."
    st.markdown(f"**Memory against {noun}.** {edge}")
    values = list(found.results)
    data = [
        {
            "type": "scatter",
            "mode": "lines+markers",
            "x": values,
            "y": [round(other.device_bytes.expected / GIB, 2) for other in found.results.values()],
            "text": [other.verdict for other in found.results.values()],
            "line": {"color": charts.GREY},
            "marker": {
                "color": [charts.VERDICT_COLOURS[other.verdict] for other in found.results.values()],
                "symbol": ["circle" if other.verdict == "fits" else "x" for other in found.results.values()],
                "size": [14 if value == own else 8 for value in values],
            },
            "hovertemplate": "%{x:,}: %{y} GiB, %{text}<extra></extra>",
        }
    ]
    doublings = [2**power for power in range(25) if values[0] <= 2**power <= values[-1]]
    layout = {
        "xaxis": charts.axis(
            noun.capitalize(), type="log", tickvals=doublings[:: 1 + len(doublings) // 8], tickformat=","
        ),
        "yaxis": charts.axis("Whole card (GiB)", rangemode="tozero"),
        **charts.limit_line(*_capacity(result), along="y"),
    }
    charts.show_chart(data, layout, key=f"curve.{name}", alt=f"GPU memory against {noun}")
