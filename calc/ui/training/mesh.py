"""A split run in pictures: its mesh over the nodes, each stage's memory, and the pipeline's schedule."""

import streamlit as st

from calc.device.program import Part
from calc.job.mesh import Mesh
from calc.report import palette, training_memory
from calc.training.gpu_memory import GpuMemory
from calc.training.result import TrainingResult
from calc.training.schedule import timed_slots
from calc.ui import charts
from calc.ui.charts import Series, Spec
from calc.units import GIB, format_bytes, format_seconds

_NODES_SHOWN = 16
_SLOTS_SHOWN = 6000


def render(result: TrainingResult) -> None:
    mesh = result.job.mesh
    _mesh(mesh)
    if mesh.pipeline > 1:
        _stages(result)
        _schedule(result)


def _mesh(mesh: Mesh) -> None:
    degrees = {"data": mesh.data_parallel, "pipeline": mesh.pipeline, "context": mesh.context, "tensor": mesh.tensor}
    product = " x ".join(f"{name} {ways:,}" for name, ways in degrees.items() if ways > 1)
    experts = f", with the experts shared among {mesh.expert}" if mesh.expert > 1 else ""
    st.markdown(f"**The mesh:** {product}{experts}")
    nodes = range(0, mesh.nodes, -(-mesh.nodes // _NODES_SHOWN))
    ranks = [node * mesh.per_node + gpu for node in nodes for gpu in range(mesh.per_node)]
    places = [mesh.place_of(rank) for rank in ranks]
    coloured = "pipeline" if mesh.pipeline > 1 else "data"
    data: Spec = {
        "type": "scatter",
        "mode": "markers+text",
        "x": [rank % mesh.per_node for rank in ranks],
        "y": [f"Node {rank // mesh.per_node + 1:,}" for rank in ranks],
        "text": [" ".join(f"{name[0]}{place[name]}" for name, ways in degrees.items() if ways > 1) for place in places],
        "textposition": "middle right",
        "marker": {
            "symbol": "square",
            "size": 18,
            "color": [palette.PALETTE[place[coloured] % len(palette.PALETTE)] for place in places],
        },
        "hoverinfo": "text",
    }
    layout = {
        "xaxis": {"visible": False, "range": [-0.2, mesh.per_node]},
        "yaxis": {"type": "category", "autorange": "reversed", "automargin": True, "showgrid": False},
    }
    charts.show_chart([data], layout, key="mesh", alt="Each GPU's place in the mesh", height=70 + 28 * len(nodes))
    some = f" Every {nodes.step:,}th node is shown." if nodes.step > 1 else ""
    st.caption(f"Each square is a GPU, with its place in each group. One colour is one {coloured} rank.{some}")


def _stages(result: TrainingResult) -> None:
    st.markdown("**Each pipeline rank's tensors at its own peak**")
    peaks = [GpuMemory(result.rank.peer(rank)).run_peak.parts for rank in range(result.job.mesh.pipeline)]
    names = training_memory.PART_NAMES
    series = [
        Series(training_memory.TITLES[names[part]], [peak[part] / GIB for peak in peaks], palette.COLOURS[names[part]])
        for part in Part
    ]
    labels, room = [f"Rank {rank + 1}" for rank in range(len(peaks))], result.memory.fit.room_bytes / GIB
    limit, height = (room, f"Room for tensors: {format_bytes(room * GIB)}"), 150 + 22 * len(peaks)
    charts.stacked_bars(labels, series, "GiB", key="stages", alt="Memory by pipeline rank", limit=limit, height=height)


def _schedule(result: TrainingResult) -> None:
    time, ranks, run = result.timing.modelled, result.job.mesh.pipeline, result.scenario
    if time is None:
        return
    shown = min(run.grad_accum, max(_SLOTS_SHOWN // (2 * len(time.stages) * ranks), 1) * ranks)
    share = time.parts["bubble"] / time.seconds
    cut = f" It is drawn with {shown:,} of the {run.grad_accum:,} microbatches." if shown < run.grad_accum else ""
    idle = format_seconds(time.parts["bubble"])
    st.markdown(f"**The schedule.** The gaps are the bubble: {idle}, or {share:.0%} of a step.{cut}")
    timed = timed_slots([stage.forward_and_backward for stage in time.stages], ranks, shown)
    data: list[Spec] = []
    for name, is_forward, colour in (("Forward", True, palette.BLUE), ("Backward", False, palette.ORANGE)):
        slots = [
            (rank, *entry)
            for rank, entries in enumerate(timed)
            for entry in entries
            if entry[0].is_forward == is_forward
        ]
        bars = {
            "y": [f"Rank {rank + 1}" for rank, *_ in slots],
            "base": [round(start, 5) for _, _, start, _ in slots],
            "x": [round(end - start, 5) for _, _, start, end in slots],
            "customdata": [slot.microbatch + 1 for _, slot, *_ in slots],
        }
        style = {"marker": {"color": colour}, "hovertemplate": "Microbatch %{customdata}: %{x} s"}
        data.append({"type": "bar", "orientation": "h", "name": name} | bars | style)
    layout = {"barmode": "overlay", "xaxis": charts.axis("s"), "yaxis": {"autorange": "reversed", "automargin": True}}
    charts.show_chart(data, layout, key="schedule", alt="The pipeline's schedule", height=150 + 18 * ranks)
