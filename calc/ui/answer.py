"""What the training and serving pages share: getting the result, the verdict, and the tabs below it."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import streamlit as st

from calc.access import current_access
from calc.errors import InputError
from calc.estimation import estimate
from calc.ui.navigation import PAGE_OF_KIND, page, parameters_of
from calc.ui.state import View
from calc.ui.text import escaped, show_error, show_verdict, show_warning

_PANELS = {
    "Make it fit": "advice",
    "Import": "importing",
    "Export": "export",
    "Compare": "compare",
    "Add to plan": "add_to_plan",
}
_WAITING = "Tracing the model. The first new one takes longer, while PyTorch loads."
_PAINT_SECONDS = 0.12


def show_answer(view: View, draw_result: Callable[[Any], None], draw_controls: Callable[[View, bool], None]) -> Any:
    """The result or the error, then the sidebar, which is told whether the defaults could be worked out."""
    summary = st.container()
    with summary:
        error = _resolve(view)
        if result := _estimate(view, error):
            draw_result(result)
    # The browser draws all that arrives together at once. A gap lets the figures show before the slow charts.
    time.sleep(_PAINT_SECONDS)
    with summary:
        view.publish(result.scenario if result else None)
    with st.sidebar:
        draw_controls(view, error is None)
    return result


def _resolve(view: View) -> InputError | None:
    try:
        scenario = view.scenario()
        if scenario.kind != view.kind:  # a link or a file for the other page
            view.given = {"model": view.given["model"]}
            st.switch_page(page(PAGE_OF_KIND[scenario.kind]), query_params=parameters_of(scenario.to_dict()))
        with st.spinner(_WAITING):
            view.resolve()
    except InputError as error:
        return error
    return None


def _estimate(view: View, error: InputError | None) -> Any:
    """The result; or None, with the error shown."""
    result = None
    try:
        with st.spinner(_WAITING):
            result = None if error else estimate(view.scenario())
    except InputError as refusal:
        error = refusal
    if error:
        show_error(error)
        st.button("Reset all but the model", on_click=view.replace, args=({"model": view.given.get("model")},))
    return result


def show_headline(view: View, result: Any, warnings: Iterable[str] = (), unchecked: Iterable[str] = ()) -> None:
    with st.container():  # one slot, however many warnings, so that what follows keeps its place
        show_verdict(result.verdict, result.headline)
        for warning in (*view.warnings, *warnings):
            show_warning(warning)
        if named := ", ".join(unchecked):
            st.caption(escaped(f"Never checked on a GPU: {named}."))


def show_tabs(view: View, result: Any, own: Mapping[str, Callable[[Any], None]]) -> None:
    """The page's own tabs, which need a result, then the shared panels. Only the open tab runs."""
    panels = _PANELS | ({"This machine": "machine"} if current_access().owner else {})
    tabs = dict(own) | {label: partial(_show_panel, module, view) for label, module in panels.items()}
    key, linked = f"{view.kind}.tab", st.query_params.get("tab")
    if key not in st.session_state and linked in tabs:
        st.session_state[key] = linked
    for (label, draw), tab in zip(tabs.items(), st.tabs(list(tabs), key=key, on_change="rerun"), strict=True):
        if not tab.open:
            continue
        if label != (linked or next(iter(tabs))):
            st.query_params["tab"] = label
        with tab:
            try:
                if result is not None or label not in own:
                    draw(result)
            except InputError as error:
                show_error(error)


def _show_panel(module: str, view: View, result: Any) -> None:
    import_module(f"calc.ui.panels.{module}").render(view, result)
