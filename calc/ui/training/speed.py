"""The Time and cost tab: one step's parts, the run, and scaling over GPUs."""

import streamlit as st

from calc.report import palette
from calc.training import wording
from calc.training.curves import scaling
from calc.training.result import PRICED_TOKENS, TrainingResult
from calc.training.timing import PARTS
from calc.ui import charts
from calc.ui.text import escaped
from calc.units import GIB, format_count, format_seconds

_COLOURS = dict(
    zip(
        PARTS,
        (
            palette.BLUE,
            palette.SKY,
            palette.ORANGE,
            palette.GREEN,
            palette.RED,
            palette.YELLOW,
            palette.PINK,
            palette.GREY,
        ),
        strict=True,
    )
)
_OVERLAPPED = ("collectives", "host transfer")


def render(result: TrainingResult) -> None:
    rows = wording.time_rows(result)
    if not rows:
        st.info("This GPU has no FLOP rate on record. Enter a measured step time under Time and cost in the sidebar.")
        return
    if result.verdict == "oom":
        st.caption(f"{wording.time_title(result)}.")
    with st.container(horizontal=True):
        for title, figure, basis in rows[1:]:  # the step's time stands above
            st.metric(title, escaped(figure), escaped(basis), delta_color="off", delta_arrow="off", width="content")
    if not result.scenario.tokens:
        st.caption("For the run's duration and cost, enter its tokens under Time and cost in the sidebar.")
    if time := result.timing.modelled:
        is_own = result.step_seconds == time.seconds
        st.markdown("**One optimizer step**" + ("" if is_own else ", as we would estimate it"))
        titles = {name: name.capitalize() + ", not hidden" * (name in _OVERLAPPED) for name in PARTS}
        series = charts.in_unit(time.parts, 1, titles, _COLOURS)
        charts.stacked_bars(["Step"], series, "s", key="step", alt="Step time by part")
        st.caption(escaped(f"{wording.time_basis(result)} {transfer_remark(result)}"))
    _scaling(result)


def transfer_remark(result: TrainingResult) -> str:
    """Why the step holds less transfer than there is."""
    time = result.timing.modelled
    if not time or not result.transfer_seconds:
        return ""
    whole, waited = format_seconds(result.transfer_seconds), format_seconds(time.parts["host transfer"])
    return f"Of {whole} of CPU-GPU transfer, the step waits for {waited}; any more runs beside the passes."


def _scaling(result: TrainingResult) -> None:
    run = result.scenario
    results = scaling(run)
    how = "ddp" if run.sharding == "none" else run.sharding
    st.markdown(f"**Against the number of GPUs**, with {how} and the same microbatch on each. A cross does not fit.")
    if run.measured_step_seconds:
        st.caption("At other counts, our estimate is scaled by as much as your measured step differs from it.")

    curves: dict[str, list[float | None]] = {
        "Tensors and context (GiB)": [other.memory.fit.tensor_bytes / GIB for other in results.values()],
        "Tokens per second": [other.tokens_per_second for other in results.values()],
        f"$ for {format_count(run.tokens or PRICED_TOKENS)} tokens": [other._priced_usd for other in results.values()],
    }
    marker = {
        "color": [palette.VERDICT_COLOURS[other.verdict] for other in results.values()],
        "symbol": ["circle" if other.verdict == "fits" else "x" for other in results.values()],
        "size": [14 if gpus == run.gpus else 8 for gpus in results],
    }
    ticks = list(results)[:: 1 + len(results) // 8]
    for index, (column, (title, values)) in enumerate(zip(st.columns(3), curves.items(), strict=True)):
        line = {"type": "scatter", "mode": "lines+markers", "x": list(results), "y": values, "marker": marker}
        line |= {"line": {"color": palette.GREY}, "hovertemplate": "%{x:,} GPUs: %{y:,.3~r}<extra></extra>"}
        layout = {
            "xaxis": charts.axis("GPUs", type="log", tickvals=ticks, tickformat=","),
            "yaxis": charts.axis(title, **({"type": "log", "dtick": 1} if index == 1 else {"rangemode": "tozero"})),
        }
        if index == 0:
            layout |= charts.limit_line(result.job.gpu.memory_gib, "The card", along="y")
        with column:
            charts.show_chart([line], layout, key=f"scaling.{index}", alt=f"{title} against the number of GPUs")
