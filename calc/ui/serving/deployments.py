"""Make it fit, for a service with traffic: the cheapest deployments, each with its launch line."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from calc.report import palette
from calc.search.advice.deployment_result import DeploymentAdvice, deployment_rows, deployment_text
from calc.search.advice.result import Option
from calc.serving.traffic_wording import user_rate
from calc.ui import charts
from calc.ui.text import chart_text, escaped, show_list

_GROUPS = {False: ("Same result", palette.BLUE, "circle"), True: ("Quantised", palette.ORANGE, "diamond")}


def render(advice: DeploymentAdvice, applying: Callable[[str, Option], dict[str, Any]]) -> None:
    st.markdown(f"**{escaped(advice.headline)}**")
    for option, row in zip(advice.options, deployment_rows(advice), strict=True):
        number, title = row.pop("#"), row.pop("Deployment")
        figures = ". ".join(f"{name}: {value}" for name, value in row.items())
        with st.container(border=True):
            with st.container(horizontal=True, vertical_alignment="center"):
                st.markdown(f"**{number}\\. {escaped(title)}**  \n{escaped(figures)}.", width="stretch")
                label = f"Apply {number}" if option.changes else "As it is"
                st.button(label, disabled=not option.changes, **applying(number, option))
            st.code(option.launch, "shell", wrap_lines=True)
    _cost_against_speed(advice)
    show_list(advice.notes)


def _cost_against_speed(advice: DeploymentAdvice) -> None:
    points = [
        (number, option, rate.expected)
        for number, option in enumerate(advice.options, 1)
        if (rate := user_rate(option.result.traffic)) and option.usd_per_month is not None
    ]
    if not points:
        return
    data = []
    for alters, (title, colour, symbol) in _GROUPS.items():
        own = [point for point in points if point[1].alters_result == alters]
        data.append(
            {
                "type": "scatter",
                "mode": "markers+text",
                "name": title,
                "x": [rate for *_, rate in own],
                "y": [option.usd_per_month for _, option, _ in own],
                "text": [str(number) for number, *_ in own],
                "textposition": "top center",
                "hovertext": [chart_text(deployment_text(option)) for _, option, _ in own],
                "hoverinfo": "text",
                "marker": {"color": colour, "symbol": symbol, "size": 12},
            }
        )
    layout = {
        "xaxis": charts.axis("Tokens a second for each user", rangemode="tozero"),
        "yaxis": charts.axis("$ a month", rangemode="tozero"),
        "showlegend": True,
    }
    if target := advice.current.scenario.min_tokens_per_second:
        layout |= charts.limit_line(target, "target")
    st.markdown("**Monthly cost against each user's speed**")
    charts.show_chart(
        data, layout, key="advice.deployments", alt="Each deployment's cost against its speed", height=340
    )
