"""The Compare tab: pinned scenarios side by side. The URL holds them."""

import json
from string import ascii_uppercase
from typing import Any

import streamlit as st

from calc.configs.comparing import in_effect
from calc.configs.documents import parse
from calc.errors import InputError
from calc.estimation import estimate
from calc.fields import as_text
from calc.hardware import find_gpu
from calc.inference.wording import COMPONENTS
from calc.planning.fleet.files import pack, unpack
from calc.scenario import as_scenario, field_specs
from calc.training.wording import TITLES, card_parts
from calc.ui import charts
from calc.ui.planning import links
from calc.ui.state import View
from calc.ui.text import escaped, show_table, show_warning
from calc.units import GIB, format_bytes, format_count, format_seconds, format_usd

MOST_PINS = 6
_SERVING_COLOURS = {"weights": "weights", "kv_cache": "cache", "working": "activations", "overhead": "context"}
_VERDICTS = {"fits": "fits", "tight": "tight", "oom": "does not fit"}


def render(view: View, result: Any) -> None:
    pins = _pins(view.kind)
    current = result and {name: value for name, value in result.scenario.to_dict().items() if value is not None}
    with st.container(horizontal=True, vertical_alignment="center"):
        full = len(pins) >= MOST_PINS
        st.button(
            "Pin this scenario", on_click=pins.append, args=(current,), disabled=not current or full or current in pins
        )
        st.caption(f"{len(pins)} of {MOST_PINS} pinned. Pin one, change the controls, and see both.")
    packed = st.session_state[f"{view.kind}.pins.link"] = pack(json.dumps(pins, separators=(",", ":"))) if pins else ""
    if links.publish({"compare": packed}):
        show_warning("These scenarios are too large for a link, so a reload would lose them.")
    results = {}
    for letter, pin in zip(ascii_uppercase, pins, strict=False):
        try:
            results[letter] = estimate(pin)
        except InputError as error:
            show_warning(f"{letter}: {error}")
    if results:
        results |= {"Now": result} if current and current not in pins else {}
        _bars(results)
        _differences(results)
    with st.container(horizontal=True):
        for letter, pin in zip(ascii_uppercase, pins, strict=False):
            st.button(f"Open {letter}", on_click=view.replace, args=(pin,))
            st.button(f"Remove {letter}", on_click=pins.remove, args=(pin,), type="tertiary")


def _pins(kind: str) -> list[dict[str, Any]]:
    """The session's, updated from the URL if that was changed from outside."""
    pins: list[dict[str, Any]] = st.session_state.setdefault(f"{kind}.pins", [])
    linked = st.query_params.get("compare")
    if linked and linked != st.session_state.get(f"{kind}.pins.link"):
        try:
            listed = parse(unpack(linked), "The link")
            if not isinstance(listed, list) or len(listed) > MOST_PINS:
                raise InputError(f"A link holds a list of up to {MOST_PINS} scenarios.")
            pins[:] = [scenario.to_dict() for scenario in map(as_scenario, listed) if scenario.kind == kind]
        except InputError as error:
            show_warning(f"The link's pinned scenarios were left out. {error}")
    return pins


def _series(result: Any) -> list[charts.Series]:
    if result.scenario.kind == "training":
        return charts.in_unit(card_parts(result), GIB, TITLES, charts.COLOURS)
    colours = {name: charts.COLOURS[like] for name, like in _SERVING_COLOURS.items()}
    return charts.in_unit(result.breakdown, GIB, COMPONENTS, colours)


def _bars(results: dict[str, Any]) -> None:
    each = list(map(_series, results.values()))
    labels = [f"{label}: {_VERDICTS[result.verdict]}" for label, result in results.items()]
    limits = [find_gpu(result.scenario.gpu).memory_gib for result in results.values()]
    data: list[charts.Spec] = [
        {
            "type": "bar",
            "name": parts[0].name,
            "x": labels,
            "y": [round(part.values[0], 3) for part in parts],
            "marker": {"color": parts[0].colour},
            "hovertemplate": f"{parts[0].name}: %{{y:,.3~r}} GiB<extra></extra>",
        }
        for parts in zip(*each, strict=True)
        if any(part.values[0] for part in parts)
    ]
    marker = {"symbol": "line-ew", "size": 60, "line": {"width": 3, "color": charts.RED}}
    data.append(
        {"type": "scatter", "mode": "markers", "name": "GPU capacity", "x": labels, "y": limits, "marker": marker}
    )
    layout = {"barmode": "stack", "bargap": 0.45, "yaxis": charts.axis("GiB on the fullest GPU", rangemode="tozero")}
    charts.show_chart(
        data,
        layout | {"xaxis": {"automargin": True}},
        key="compare",
        alt="GPU memory by part, for each pinned scenario",
        height=400,
    )


def _differences(results: dict[str, Any]) -> None:
    settings = [in_effect(result.scenario) for result in results.values()]
    rows = [
        [spec.label, *(as_text(fields[name])[:80] if name in fields else "-" for fields in settings)]
        for name, spec in field_specs().items()
        if len({as_text(fields[name]) for fields in settings if name in fields}) > 1
    ]
    if rows:
        show_table(rows, ["What differs", *results])
    elif len(results) > 1:
        st.caption(escaped("These scenarios differ in no setting that has an effect."))
    figures = [_figures(result) for result in results.values()]
    known = [label for label in figures[0] if any(each[label] != "unknown" for each in figures)]
    show_table([[label, *(each[label] for each in figures)] for label in known], ["Result", *results])


def _figures(result: Any) -> dict[str, str]:
    shared = {
        "Verdict": _VERDICTS[result.verdict] + " (rough)" * result.rough,
        "Needs on each GPU": format_bytes(result.needed_bytes),
        "Host RAM": format_bytes(result.host_bytes),
    }
    if result.scenario.kind == "training":
        return shared | {
            "Step time": format_seconds(result.step_seconds),
            "Tokens a second": format_count(result.tokens_per_second) if result.tokens_per_second else "unknown",
            "Run time": format_seconds(result.run_seconds),
            "Run cost": format_usd(result.run_usd),
        }
    cost = result.usd_per_million_tokens
    return shared | {
        "Sequences that a replica holds": f"{result.max_concurrency:,.1f}",
        "Tokens a second, one user": format_count(result.decode_tokens_per_second.expected),
        "Tokens a second, one replica": format_count(result.batch_tokens_per_second.expected),
        "Per million tokens": format_usd(cost and cost.expected),
    }
