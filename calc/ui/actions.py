"""The buttons above the verdict, and the panel that one of them opens below it."""

from importlib import import_module
from typing import Any, NamedTuple

import streamlit as st

from calc.access import current_access
from calc.errors import InputError
from calc.ui.state.view import MOST_PINS, View
from calc.ui.text import show_error


class _Action(NamedTuple):
    label: str
    icon: str
    panel: str  # its module


# By the name that a link gives it. The first bring something in, and the others take the scenario somewhere.
_BRINGING = {
    "Import": _Action("Import a config or script", "upload_file", "importing"),
    "Diagnose": _Action("Diagnose an error", "troubleshoot", "diagnose"),
    "This machine": _Action("This machine", "computer", "machine"),
}
_TAKING = {
    "Export": _Action("Export", "download", "export"),
    "Add to plan": _Action("Add to the plan", "calendar_add_on", "add_to_plan"),
}


def _offered(actions: dict[str, _Action]) -> dict[str, _Action]:
    return {name: action for name, action in actions.items() if name != "This machine" or current_access().owner}


def action_bar(view: View) -> None:
    with st.container(horizontal=True, horizontal_alignment="distribute", gap="xsmall"):
        with st.container(horizontal=True, width="content", gap="xsmall"):
            _buttons(view, _BRINGING)
        with st.container(horizontal=True, width="content", gap="xsmall"):
            _pin_button(view)
            _buttons(view, _TAKING)


def _buttons(view: View, actions: dict[str, _Action]) -> None:
    for name, action in _offered(actions).items():
        is_open = view.choices.get("action") == name
        st.button(
            action.label,
            f"action_{action.panel}",
            on_click=view.choices.update,
            kwargs={"action": None if is_open else name},
            type="primary" if is_open else "secondary",
            icon=f":material/{action.icon}:",
            size="small",
        )


def _pin_button(view: View) -> None:
    def pin() -> None:
        if fields := view.as_pin():
            view.pin(fields)
            view.choices["tab"] = "Compare"

    fields = view.as_pin()
    is_pinned, is_full = fields in view.pins, len(view.pins) >= MOST_PINS
    st.button(
        "Pinned" if is_pinned else f"{MOST_PINS} of {MOST_PINS} pinned" if is_full else "Pin to compare",
        "action_pin",
        on_click=pin,
        disabled=not fields or is_pinned or is_full,
        icon=":material/keep:",
        size="small",
    )


def open_panel(view: View, result: Any) -> None:
    action = _offered(_BRINGING | _TAKING).get(str(view.choices.get("action")))
    if action is None:
        return
    with st.container(border=True, key="panel"):
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.markdown(f"**{action.label}**", width="stretch")
            st.button("Close", on_click=view.choices.update, kwargs={"action": None}, type="tertiary", size="small")
        try:
            import_module(f"calc.ui.panels.{action.panel}").render(view, result)
        except InputError as error:
            show_error(error)
