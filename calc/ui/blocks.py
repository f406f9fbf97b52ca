"""Lays a report's blocks out on the page."""

from collections.abc import Iterable

import streamlit as st

from calc.report.model import Bars, Block, Code, Figure, Figures, MemoryBar, Sentences, Table
from calc.ui import charts
from calc.ui.text import chart_text, escaped, show_list, show_table, show_warning
from calc.units import GIB

_MOST_CODE_LINES, _CODE_PIXELS = 24, 260  # Longer code scrolls in a box.


def show_blocks(*blocks: Block, titled: bool = True) -> None:
    for block in filter(None, blocks):
        if titled and block.title:
            st.markdown(f"**{escaped(block.title)}**")
        match block:
            case Figures():
                with st.container(horizontal=True):
                    show_metrics(block.rows)
            case Table():
                explained = block.with_explanations()
                show_table(explained.rows, explained.header)
                if block.caption:
                    st.caption(escaped(block.caption))
            case Sentences():
                _show_sentences(block)
            case Code():
                is_long = block.text.count("\n") > _MOST_CODE_LINES
                st.code(block.text, language=block.language, height=_CODE_PIXELS if is_long else "content")
            case Bars():
                _show_bars(block)
            case MemoryBar():
                _show_memory_bar(block)


def show_metrics(figures: Iterable[Figure]) -> None:
    for figure in figures:
        st.metric(
            escaped(figure.label),
            escaped(figure.value),
            escaped(figure.remark),
            delta_color="off",
            delta_arrow="off",
            help=escaped(figure.explanation) or None,
            width="content",
        )


def _show_sentences(block: Sentences) -> None:
    if block.style == "bullets":
        show_list(block.items)
    elif block.style == "numbered":
        st.markdown("\n".join(f"1. {escaped(item)}" for item in block.items))
    elif block.style == "warnings":
        for item in block.items:
            show_warning(item)
    else:
        st.markdown("\n\n".join(map(escaped, block.items)))


def _show_bars(chart: Bars) -> None:
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": [chart_text(bar.label) for bar in chart.bars],
        "x": [bar.value for bar in chart.bars],
        "base": [bar.start for bar in chart.bars],
        "text": [chart_text(bar.text) for bar in chart.bars],
        "marker": {"color": [bar.colour for bar in chart.bars]},
        "hoverinfo": "y+text",
    }
    layout = {"xaxis": {"visible": False}, "yaxis": {"type": "category", "autorange": "reversed", "automargin": True}}
    charts.show_chart([bars], layout, key=chart.title, alt=chart.title, height=60 + 28 * len(chart.bars))


def _show_memory_bar(chart: MemoryBar) -> None:
    series = [charts.Series(part.label, [part.value / GIB], part.colour) for part in chart.parts]
    limit = chart.limit_bytes / GIB, chart.limit_label
    charts.stacked_bars(["GPU"], series, "GiB", key="card", alt=chart.title, limit=limit)
