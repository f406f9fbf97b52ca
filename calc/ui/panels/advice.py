"""The Make it fit tab: the advisor's options, shown as they are found."""

from functools import partial
from typing import Any

import streamlit as st

from calc.configs.edits import as_the_tool_runs
from calc.report import palette
from calc.scenario import field_specs
from calc.search.advice.deployment_result import DeploymentAdvice
from calc.search.advice.result import Advice, Option, describe
from calc.search.advisor import ALLOWANCES, CAPS, rules_from, search
from calc.store import digest
from calc.ui import charts
from calc.ui.binding import choice
from calc.ui.panels.export import show_changes
from calc.ui.serving import deployments
from calc.ui.state.imports import imported
from calc.ui.state.view import View
from calc.ui.text import chart_text, escaped, show_list
from calc.ui.training.mesh import layouts_chart
from calc.units import GIB

_RANKS = {"speed": "Speed", "cost": "Cost", "changes": "Fewest changes"}
_GROUPS = {False: ("Same result", palette.BLUE, "circle"), True: ("Alters the result", palette.ORANGE, "diamond")}
_MOST_BARS = 14
_LONGEST_LABEL = 26  # characters on one line of a bar's label


def render(view: View, result: Any) -> None:
    if result is None:
        st.caption("The search starts from a run that can be estimated. Mend the error above first.")
        return
    settings = _controls(view, has_traffic=bool(result.scenario.input_tokens) and view.kind == "inference")
    advice = _advice(view, settings).ranked_by(settings["rank"])
    if isinstance(advice, DeploymentAdvice):
        deployments.render(advice, partial(_applying, view, locked=settings["lock"]))
        return
    if result.verdict == "fits":
        show_changes(view, result.scenario)
    st.markdown(f"**{escaped(advice.headline)}**")
    if result.scenario.kind == "training" and result.scenario.measured_step_seconds:
        st.caption("Times and costs here are all our estimates, also the one for now, and not from your measured step.")
    if advice.closest:
        st.button("Apply the closest", **_applying(view, "closest", advice.closest, settings["lock"]))
    _options(view, advice, settings["lock"])
    if not advice.complete and advice._traces:
        st.button("Search further", on_click=st.session_state.pop, args=(f"{view.kind}.advice", None))
    if advice.options:
        _cost_against_time(advice)
    if advice.layouts:
        layouts_chart(advice)
    _savings(advice)
    show_list(advice.notes)


def _controls(view: View, has_traffic: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {"rank": "speed", "allow": [], "lock": []}

    def setting(widget: Any, label: str, name: str, titles: dict[str, str], **options: Any) -> None:
        options |= {"options": list(titles), "format_func": titles.get}
        settings[name] = choice(view.choices, widget, label, f"advice.{name}", settings[name], **options)

    allowances = {name: title for name, title in ALLOWANCES.items() if view.kind == "training" or "gpu" in name}
    fields = {
        name: spec.label
        for name, spec in field_specs().items()
        if view.kind in spec.kinds and name not in ("kind", "model")
    }
    with st.container(horizontal=True, gap="medium"):
        if has_traffic:  # the targets set the speed, and whatever is not locked may change
            settings["allow"] = ["gpu"]
        else:
            setting(st.segmented_control, "Rank by", "rank", _RANKS, required=True)
            setting(st.pills, "Also allow", "allow", allowances, selection_mode="multi")
        setting(st.multiselect, "Keep as it is", "lock", fields, placeholder="Nothing is locked", width=260)
    return settings


def _advice(view: View, settings: dict[str, Any]) -> Advice:
    """The last search is kept, so that a new ranking or any other click costs nothing."""
    scenario, reading = view.scenario(), imported(view)
    key = digest(scenario.to_dict(), settings["lock"], settings["allow"], id(reading))
    slot = st.empty()
    known_key, advice = st.session_state.get(f"{view.kind}.advice", (None, None))
    if known_key == key:
        return advice

    def show_progress(so_far: Advice) -> None:
        with slot.container():
            st.progress(
                min(1.0, so_far._traces / CAPS.traces), f"{so_far._estimates:,} settings tried. Tracing new ones..."
            )
            show_list(f"Found so far: {describe(option.changes)}" for option in so_far.options[:3] if option.changes)

    rules = rules_from(
        settings["lock"], settings["allow"], as_the_tool_runs(reading, scenario) if reading else None, reading
    )
    advice = search(scenario, settings["rank"], rules, show_progress)
    st.session_state[f"{view.kind}.advice"] = key, advice
    slot.empty()
    return advice


def _applying(view: View, name: str, option: Option, locked: list[str]) -> dict[str, Any]:
    kept = {field: getattr(option.scenario, field) for field in locked}
    return view.applying(f"advice.{name}", kept | option.changes)


def _options(view: View, advice: Advice, locked: list[str]) -> None:
    group = None
    for option, row in zip(advice.options, advice._rows(), strict=True):
        if not option.changes:
            continue
        if option.alters_result != group:
            group = option.alters_result
            st.caption(f"{_GROUPS[group][0]}. Time and cost are for {advice.work}.")
        with st.container(border=True, horizontal=True, vertical_alignment="center"):
            host = f", and {row['Host RAM']} of host RAM" if option.result.host_bytes else ""
            figures = f"{row['Time']}, {row['Cost']}. Needs {row['Needs']}{host}."
            st.markdown(f"**{row['#']}\\. {escaped(row['Changes'])}**  \n{escaped(figures)}", width="stretch")
            st.button(f"Apply {row['#']}", **_applying(view, row["#"], option, locked))


def _cost_against_time(advice: Advice) -> None:
    timed = [
        (number, option) for number, option in enumerate(advice.options, 1) if option.seconds and option.usd is not None
    ]
    if not timed:
        st.caption("The chart of cost against time needs this GPU's rate and price.")
        return
    longest = max(option.seconds or 0 for _, option in timed)
    unit, unit_seconds = next(
        pair for pair in (("days", 86400), ("hours", 3600), ("minutes", 60)) if longest > 2 * pair[1] or pair[1] == 60
    )
    data = []
    for alters, (title, colour, symbol) in _GROUPS.items():
        points = [(number, option) for number, option in timed if option.alters_result == alters]
        data.append(
            {
                "type": "scatter",
                "mode": "markers+text",
                "name": title,
                "x": [(option.seconds or 0) / unit_seconds for _, option in points],
                "y": [option.usd for _, option in points],
                "text": [str(number) if option.changes else "now" for number, option in points],
                "textposition": "top center" if alters else "bottom center",
                "hovertext": [chart_text(describe(option.changes)).replace(", ", "<br>") for _, option in points],
                "hovertemplate": f"%{{hovertext}}<br>%{{x:.3~r}} {unit}, $%{{y:,.2f}}<extra></extra>",
                "marker": {"color": colour, "symbol": symbol, "size": 12},
            }
        )
    st.markdown(f"**Cost against time, for {advice.work}**")
    layout = {
        "xaxis": charts.axis(f"Time ({unit})", rangemode="tozero"),
        "yaxis": charts.axis("Cost ($)", rangemode="tozero"),
        "showlegend": True,
    }
    charts.show_chart(data, layout, key="advice.options", alt="Each option's cost against its time", height=340)


def _label(changes: dict[str, Any]) -> str:
    text = describe(changes)
    return chart_text(text).replace(", ", ",<br>") if len(text) > _LONGEST_LABEL else chart_text(text)


def _savings(advice: Advice) -> None:
    savings = [saving for saving in advice.savings if saving.saved_bytes > 0][:_MOST_BARS]
    if not savings:
        return
    labels = [_label(saving.changes) for saving in savings]
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": title,
            "y": [label for label, saving in zip(labels, savings, strict=True) if saving.alters_result == alters],
            "x": [saving.saved_bytes / GIB for saving in savings if saving.alters_result == alters],
            "marker": {"color": colour},
            "hovertemplate": "%{x:,.3~r} GiB<extra></extra>",
        }
        for alters, (title, colour, _) in _GROUPS.items()
    ]
    order = {
        "type": "category",
        "categoryorder": "array",
        "categoryarray": labels[::-1],
        "automargin": True,
        "dtick": 1,
    }
    layout = {
        "barmode": "overlay",
        "showlegend": True,
        "xaxis": charts.axis("GiB saved on the fullest GPU", showgrid=True),
        "yaxis": order,
    }
    if advice._short_bytes > 0:
        layout |= charts.limit_line(advice._short_bytes / GIB, "enough to fit")
    st.markdown("**What each single change saves**")
    lines = max(label.count("<br>") + 1 for label in labels)
    charts.show_chart(
        data,
        layout,
        key="advice.savings",
        alt="GPU memory saved by each change",
        height=130 + (12 + 14 * lines) * len(labels),
    )
