"""Training: will it fit, what spills to RAM, how long will it take and what will it cost?"""

import streamlit as st

from calc.device.program import Part
from calc.training import wording
from calc.training.remarks import unchecked
from calc.training.result import PRICED_TOKENS, TrainingResult
from calc.training.timeline import largest_parts
from calc.ui.answer import Metric, Page, show_headline, show_page
from calc.ui.state.view import View
from calc.ui.state.workspace import Workspace
from calc.ui.text import escaped, show_list, show_table
from calc.ui.training import controls, memory, speed
from calc.units import format_byte_range, format_bytes, format_count, format_seconds


def render(workspace: Workspace) -> None:
    tabs = {"Memory": memory.render, "Time and cost": speed.render, "Workings": _workings}
    show_page(workspace.views["training"], Page(controls.sidebar, _verdict, _metrics, lambda view, result: tabs))


def _verdict(view: View, result: TrainingResult) -> None:
    st.caption(escaped(wording.summary(result)))
    show_headline(view, result, unchecked(result.memory))


def _largest(result: TrainingResult) -> dict[str, float]:
    """Each part at its own highest moment, which need not be the peak's."""
    return dict(zip(wording.PART_NAMES, largest_parts(result.memory).values(), strict=True))


def _metrics(result: TrainingResult) -> list[Metric]:
    about, shown, movement = wording.explanations(result), result.device_bytes, result.timing.movement
    largest, time = _largest(result), result.timing.modelled
    waited = time.parts["host transfer"] if time and result.transfer_seconds else None
    optimizer, home = wording.optimizer_home(result)
    host = result.rank.wrapper.host_parts()
    offloaded = host.get(Part.GRADIENTS)
    weights_in_ram = None if largest["weights"] else host.get(Part.WEIGHTS)
    return [
        (
            "GPU total",
            format_bytes(shown.expected),
            format_byte_range(shown.low, shown.high),
            f"The whole card: torch's peak of {format_bytes(result.memory.demand.peak)}, its cache and the context.",
        ),
        ("Offloaded to RAM", format_bytes(result.host_bytes), "on each node", "What training keeps in host RAM."),
        (
            "Parameters",
            format_bytes(weights_in_ram or largest["weights"]),
            wording.in_host_ram(result) if weights_in_ram else f"{format_count(result.parameters)} of them",
            about["weights"],
        ),
        (
            "Gradients",
            format_bytes(offloaded or largest["gradients"]),
            wording.in_host_ram(result) if offloaded else "at their most",
            about["gradients"],
        ),
        ("Optimizer", format_bytes(optimizer), home, about["optimizer"]),
        ("Activations", format_bytes(largest["activations"]), "at their most", about["activations"]),
        (
            "CPU-GPU transfer",
            format_seconds(result.transfer_seconds),
            "in each step" if waited is None else f"{format_seconds(waited)} not hidden",
            f"In each step, {format_bytes(movement.to_host)} down and {format_bytes(movement.to_gpu)} up. "
            f"States never cross the link. {speed.transfer_remark(result)}",
        ),
        *_time_and_cost(result),
    ]


def _time_and_cost(result: TrainingResult) -> list[Metric]:
    cost, work = wording.cost_texts(result)
    spread = "no speed on record" if result.step_seconds is None else wording.step_range(result)
    if result.verdict == "oom" and result.step_seconds:
        spread, work = wording.IF_IT_FITTED, work if result._priced_usd is None else wording.IF_IT_FITTED
    tokens = format_count(result.scenario.tokens or PRICED_TOKENS)
    return [
        ("Step time", format_seconds(result.step_seconds), spread, "One optimizer step, with all its microbatches."),
        ("Cost", cost, work, f"Of {tokens} tokens. Set the tokens and the price under Time and cost in the sidebar."),
    ]


def _workings(result: TrainingResult) -> None:
    st.markdown("**The fullest GPU**")
    most = {wording.TITLES[name]: format_bytes(size) for name, size in _largest(result).items()}
    rows = [(part, at_peak, most.get(part, ""), about) for part, at_peak, about in wording.memory_rows(result)]
    show_table(rows, (*wording.MEMORY_HEADER[:2], "At its most", *wording.MEMORY_HEADER[2:]))
    st.caption(
        f"The peak is in {escaped(wording.peak_place(result))}. A part that is small or absent then may be large at "
        "another moment, as gradients are at the end of backward."
    )
    needed, capacity = format_bytes(result.needed_bytes), format_bytes(result.job.gpu.memory_bytes)
    least = format_bytes(result.memory.fit.least_bytes)
    st.caption(f"By GPU memory alone, it needs {needed}, and can't run on less than {least}. This card has {capacity}.")
    st.markdown("**Each phase**")
    show_table(wording.phase_rows(result), wording.PHASE_HEADER)
    st.markdown("**Host RAM on each node**")
    show_table(wording.host_rows(result), ("Part", "Size"))
    if result.timing.modelled:
        st.markdown("**Time**")
        st.markdown(escaped(wording.time_basis(result)))
    if result.notes:
        st.markdown("**What was assumed**")
        show_list(result.notes)
