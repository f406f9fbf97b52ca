"""Accuracy: predicted against measured, misses included."""

import streamlit as st

from calc.accuracy.serving import Comparison
from calc.accuracy.table import CREDITS, NEVER_CHECKED, SUMMARY_HEADER, stored
from calc.report import palette
from calc.ui import charts
from calc.ui.binding import choice
from calc.ui.state.workspace import Workspace
from calc.ui.text import chart_text, escaped, show_list, show_table

_MISSES_SHOWN = 8
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "cross")


def render(workspace: Workspace) -> None:
    accuracy = stored()
    st.header("How close we come to real GPUs", anchor=False)
    st.markdown(escaped(accuracy.sentence()))
    st.caption(
        "Other people measured these runs. No constant in the allocated peak or in the allocator is fitted to them; "
        "the step time's constants are. `vramplan accuracy` works the figures out again."
    )
    figures = list(dict.fromkeys(row.figure for row in accuracy.comparisons))
    options = {"options": figures, "format_func": lambda name: name[0].upper() + name[1:], "width": 420}
    figure = choice(workspace.choices["accuracy"], st.selectbox, "Figure", "figure", figures[0], **options)
    rows = [row for row in accuracy.comparisons if row.figure == figure]
    if fitted := [group for group in CREDITS if accuracy.is_in_sample(group, figure)]:
        st.caption(f"In sample, so expect more error on a model of your own: {', '.join(fitted)}.")
    plot, misses = st.columns(2)
    with plot:
        _scatter(rows, figure)
    with misses:
        st.markdown("**The largest misses**")
        worst = sorted(rows, key=lambda row: -abs(row.error_percent))[:_MISSES_SHOWN]
        lines = [
            (row.run, f"{row.measured:.3g}", f"{row.predicted:.3g}", f"{row.error_percent:+.1f}%") for row in worst
        ]
        show_table(lines, ("Run", "Measured", "Predicted", "Error"))
    summary, limits = st.columns(2)
    with summary:
        st.subheader("Every group", anchor=False)
        show_table(accuracy.summary_rows(), SUMMARY_HEADER)
    with limits:
        st.subheader("Never checked on a GPU", anchor=False)
        show_list(NEVER_CHECKED)
        st.subheader("Whole-card figures outside our range", anchor=False)
        show_list(accuracy.cards_outside_range)
        st.subheader("Measured by", anchor=False)
        show_list(f"{group}: {credit}" for group, credit in CREDITS.items())


def _scatter(rows: list[Comparison], figure: str) -> None:
    ends = [min(row.measured for row in rows) / 1.2, max(row.measured for row in rows) * 1.2]
    data: list[charts.Spec] = [
        {"type": "scatter", "mode": "lines", "name": "Exact", "x": ends, "y": ends, "line": {"color": palette.PALE}}
    ]
    for index, group in enumerate(dict.fromkeys(row.group for row in rows)):
        own = [row for row in rows if row.group == group]
        points = {"x": [row.measured for row in own], "y": [row.predicted for row in own]}
        labels = [chart_text(f"{row.run}: {row.error_percent:+.1f}%") for row in own]
        marker = {
            "color": palette.PALETTE[index % len(palette.PALETTE)],
            "symbol": _SYMBOLS[index % len(_SYMBOLS)],
            "size": 8,
        }
        data.append(
            {"type": "scatter", "mode": "markers", "name": group, "marker": marker, "text": labels, "hoverinfo": "text"}
            | points
        )
    scale = {"type": "log", "dtick": "D2", "minorloglabels": "complete"}
    layout = {"xaxis": charts.axis(f"Measured {figure}", **scale), "yaxis": charts.axis("Predicted", **scale)}
    charts.show_chart(data, layout, key="accuracy", alt=f"Predicted against measured {figure}", height=460)
