"""The buttons above the verdict, and the panel that one of them opens below it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import streamlit as st

from calc.access import current_access
from calc.errors import InputError
from calc.ui.panels import add_to_plan, diagnose, export, importing, machine
from calc.ui.state.view import MOST_PINS, View
from calc.ui.text import show_error


class _Action(NamedTuple):
    label: str
    icon: str
    key: str
    render: Callable[[View, Any], None]  # draws its panel


# By the name that a link gives it. The first bring something in, and the others take the scenario somewhere.
_BRINGING = {
    "Import": _Action("Import a config or script", "upload_file", "action_importing", importing.render),
    "Diagnose": _Action("Diagnose an error", "troubleshoot", "action_diagnose", diagnose.render),
    "This machine": _Action("This machine", "computer", "action_machine", machine.render),
}
_TAKING = {
    "Export": _Action("Export", "download", "action_export", export.render),
    "Add to plan": _Action("Add to the plan", "calendar_add_on", "action_add_to_plan", add_to_plan.render),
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


def import_button(view: View) -> None:
    _buttons(view, {"Import": _BRINGING["Import"]})


def _buttons(view: View, actions: dict[str, _Action]) -> None:
    for name, action in _offered(actions).items():
        is_open = view.choices.get("action") == name
        st.button(
            action.label,
            action.key,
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
    label = "Pin to compare"
    if is_pinned:
        label = "Pinned"
    elif is_full:
        label = f"{MOST_PINS} of {MOST_PINS} pinned"
    st.button(
        label,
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
            action.render(view, result)
        except InputError as error:
            show_error(error)
