"""The Compare tab: pinned scenarios side by side."""

from string import ascii_uppercase
from typing import Any

import streamlit as st

from calc.configs.comparing import in_effect
from calc.errors import InputError
from calc.estimation import estimate
from calc.hardware.gpus import find_gpu
from calc.models.source import load_model
from calc.report import palette
from calc.results.records import verdict_word
from calc.scenario import field_specs
from calc.serving import wording
from calc.store import digest
from calc.training.wording import HOST_TITLES, IF_IT_FITTED, TITLES, card_parts
from calc.ui import charts
from calc.ui.state.view import MOST_PINS, View, plain_text
from calc.ui.text import escaped, show_table, show_warning
from calc.units import GIB, format_bytes, format_count, format_seconds, format_usd

_MOST_CONFIG_ROWS = 12


def render(view: View, result: Any) -> None:
    pins = dict(zip(ascii_uppercase, view.pins, strict=False))
    current, results = view.as_pin(), {}
    st.caption(f"{len(pins)} of {MOST_PINS} pinned. Change the controls, and the new run shows beside them.")
    for letter, pin in pins.items():
        try:
            results[letter] = estimate(pin)
        except InputError as error:
            show_warning(f"{letter}: {error}")
    if results:
        results |= {"Now": result} if result and current not in view.pins else {}
        _bars(results)
        _differences(results)
    with st.container(horizontal=True):
        for letter, pin in pins.items():
            # Keyed by the pin, since its letter passes to the next one when it is removed.
            key, sentence = f"compare.{digest(pin)}", f"Pin {letter} took the place of the sidebar's settings."
            st.button(f"Open {letter}", f"{key}.open", on_click=view.replace, args=(pin, sentence))
            st.button(f"Remove {letter}", f"{key}.remove", on_click=view.unpin, args=(pin,), type="tertiary")


def _series(result: Any) -> list[charts.Series]:
    if result.scenario.kind == "training":
        return charts.in_unit(card_parts(result), GIB, TITLES, palette.COLOURS)
    return charts.in_unit(result.breakdown, GIB, wording.COMPONENTS, palette.COLOURS)


def _bars(results: dict[str, Any]) -> None:
    each = list(map(_series, results.values()))
    labels = [f"{label}: {verdict_word(result)}" for label, result in results.items()]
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
    marker = {"symbol": "line-ew", "size": 60, "line": {"width": 3, "color": palette.RED}}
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
        [spec.label, *(_setting(name, fields[name]) if name in fields else "-" for fields in settings)]
        for name, spec in field_specs().items()
        if len({plain_text(fields[name]) for fields in settings if name in fields}) > 1
    ]
    rows += _config_rows([fields["model"] for fields in settings])
    if rows:
        show_table(rows, ["What differs", *results])
    elif len(results) > 1:
        st.caption(escaped("These scenarios differ in no setting that has an effect."))
    figures = [_figures(result) for result in results.values()]
    known = [label for label in figures[0] if any(each[label] not in ("unknown", "-") for each in figures)]
    show_table([[label, *(each[label] for each in figures)] for label in known], ["Result", *results])


def _setting(name: str, value: Any) -> str:
    if name == "model" and not isinstance(value, str):
        model = load_model(value)
        return f"{model.name} ({format_count(model.inventory.parameters)})"
    return plain_text(value)[:80]


def _config_rows(models: list[Any]) -> list[list[str]]:
    """What tells uploaded or typed models apart, since their names may not."""
    configs = [model if isinstance(model, dict) else {} for model in models]
    rows = []
    for key in dict.fromkeys(key for config in configs for key in config):
        values = [config.get(key) for config in configs]
        is_plain = not any(isinstance(value, dict | list) for value in values)
        if is_plain and len({str(config.get(key)) for config in configs if config}) > 1:
            rows.append([f"Model: {key}"[:80], *("-" if value is None else str(value)[:80] for value in values)])
    return rows[:_MOST_CONFIG_ROWS]


def _figures(result: Any) -> dict[str, str]:
    verdict = {"Verdict": verdict_word(result) + " (rough)" * result.rough}
    needed = {"Smallest card that it fits": format_bytes(result.needed_bytes)}
    if result.scenario.kind == "training":
        times = {
            "Step time": format_seconds(result.step_seconds),
            "Tokens a second": format_count(result.tokens_per_second) if result.tokens_per_second else "unknown",
            "Run time": format_seconds(result.run_seconds),
            "Run cost": format_usd(result.run_usd),
        }
        if result.verdict == "oom":
            times |= {title: f"{text}, {IF_IT_FITTED}" for title, text in times.items() if text != "unknown"}
        return verdict | {
            "GPU total": format_bytes(result.device_bytes.expected),
            **needed,
            **{
                f"Host RAM {title.lower()}": format_bytes(result.phases[phase].host_bytes)
                if phase in result.phases
                else "-"
                for phase, title in HOST_TITLES.items()
            },
            **times,
        }
    cost = result.usd_per_million_tokens
    speeds = {
        "Tokens a second, one user": wording.format_rate(result.decode_tokens_per_second.expected),
        "Tokens a second, one replica": wording.format_rate(result.batch_tokens_per_second.expected),
        "Per million tokens": format_usd(cost and cost.expected),
    }
    return verdict | {
        "In use on each GPU": format_bytes(sum(result.breakdown.values())),
        **needed,
        "Host RAM": format_bytes(result.host_bytes),
        "Users that fit": " ".join(wording.users_that_fit(result)),
        **(speeds if wording.runs(result) else dict.fromkeys(speeds, "does not run")),
    }
